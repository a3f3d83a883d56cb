//! What follows a failed attempt: a retry in place, a retry topic, a dead letter or a skip.

use super::pending_record::Slot;
use super::scheduler::Timer;
use super::{Machine, Policy, Write};
use crate::record::{ClassifiedFailure, Evidence, FinalAction, ParkTarget};

pub(super) struct FailedAttempt {
    pub classified: Box<ClassifiedFailure>,
    /// The record may not be retried in place: it was a probe, or a later record of its key has run.
    pub must_leave_its_place: bool,
    /// When the attempt began, the service had worked since the record's first failure. An attempt that began
    /// during an outage may fail only after the recovery.
    pub follows_success: bool,
}

#[derive(Clone, Copy)]
struct FailureContext {
    /// This includes the attempt that has just failed.
    attempts: u32,
    retry_tier: usize,
    must_leave_its_place: bool,
    /// The record has failed for long enough, and the service has worked meanwhile.
    is_at_fault: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum RetryDecision {
    RetryInPlace,
    /// The record is out of attempts, has no retry topic to go to, and may not be given up. It retries in place.
    Stranded,
    RetryTopic {
        retry_tier: usize,
    },
    Park(ParkTarget),
    Skip,
}

fn decide_retry(policy: &Policy, classified: &ClassifiedFailure, context: FailureContext) -> RetryDecision {
    let FailureContext { attempts, retry_tier, must_leave_its_place, is_at_fault } = context;
    let class = classified.class();
    let rule = policy.rule(class);
    let last_tier = if rule.retry_topics { policy.delays.len() } else { 0 };

    if retry_tier < last_tier
        && let Some(wait) = classified.retry_after().filter(|wait| *wait > policy.backoff.max)
    {
        let long_enough = (retry_tier + 1..=last_tier).find(|tier| policy.delays[tier - 1] >= wait);
        return RetryDecision::RetryTopic { retry_tier: long_enough.unwrap_or(last_tier) };
    }
    // A retry topic gives one attempt, unless the class has no retry topics to go on to.
    let may_stay = !must_leave_its_place && (retry_tier == 0 || last_tier == 0);
    if may_stay && attempts < rule.attempts {
        return RetryDecision::RetryInPlace;
    }
    if retry_tier < last_tier {
        return RetryDecision::RetryTopic { retry_tier: retry_tier + 1 };
    }
    let may_give_up = is_at_fault || !class.may_be_outage();
    match policy.final_action(classified) {
        FinalAction::Park(target) if may_give_up => RetryDecision::Park(target.clone()),
        // A skip cannot be taken back, and a canary is not trusted yet.
        FinalAction::Skip if may_give_up && classified.is_canary => RetryDecision::Park(ParkTarget::DeadLetter),
        FinalAction::Skip if may_give_up => RetryDecision::Skip,
        _ if last_tier > 0 => RetryDecision::RetryTopic { retry_tier: last_tier },
        _ => RetryDecision::Stranded,
    }
}

impl Machine {
    pub(super) fn attempt_failed(&mut self, slot: Slot, attempt: FailedAttempt) {
        let FailedAttempt { classified, must_leave_its_place, follows_success } = attempt;
        let now = self.now();
        let (pending, partition) = self.record_and_partition(slot);
        // The partition's next owner makes the attempt again.
        if partition.is_draining {
            return;
        }
        let attempts = pending.attempts.saturating_add(1);
        let retry_tier = pending.retry_tier;
        let first_failure_at = pending.first_failure_at.unwrap_or(now);

        self.breaker.failed(now, classified.class(), attempts == 1);
        let is_at_fault =
            now - first_failure_at >= self.policy.give_up_after && follows_success && self.breaker.is_clear();
        let context = FailureContext { attempts, retry_tier, must_leave_its_place, is_at_fault };
        let mut decision = decide_retry(&self.policy, &classified, context);
        if decision == RetryDecision::Stranded && (self.records[slot].may_be_parked || self.park_allowance.spend(now)) {
            self.records[slot].may_be_parked = true;
            decision = decide_retry(&self.policy, &classified, FailureContext { is_at_fault: true, ..context });
        }

        if matches!(decision, RetryDecision::Park(_) | RetryDecision::Skip) {
            // Calls that were in flight when the flood limit was reached must not add to it.
            if self.flood.is_holding() {
                return self.make_ready(slot);
            }
            self.count_for_flood_limit(slot, true);
        }
        let pending = &mut self.records[slot];
        pending.attempts = attempts;
        pending.first_failure_at = Some(first_failure_at);
        pending.is_stranded = decision == RetryDecision::Stranded;

        // A stored timestamp is passed on as it was read.
        let first_failure_at =
            pending.record.retry_state.first_failure_at.unwrap_or(self.clock.to_wall(first_failure_at));
        let evidence = |classified| Evidence { classified, attempts, first_failure_at };
        match decision {
            RetryDecision::RetryInPlace | RetryDecision::Stranded => self.retry_in_place(slot, &classified),
            RetryDecision::RetryTopic { retry_tier } => {
                let due_at = now + self.policy.delays[retry_tier - 1];
                pending.due_at = Some(due_at);
                let due_at = self.clock.to_wall(due_at);
                self.start_write(slot, Write::Retry { retry_tier, due_at, evidence: evidence(classified) });
            }
            RetryDecision::Park(target) => self.start_write(slot, Write::Park(target, evidence(classified))),
            RetryDecision::Skip => self.start_write(slot, Write::Skip(evidence(classified))),
        }
    }

    fn retry_in_place(&mut self, slot: Slot, classified: &ClassifiedFailure) {
        let backoff = &self.policy.backoff;
        let wait = match classified.retry_after() {
            Some(asked) => asked.min(backoff.max),
            None => backoff.after(self.records[slot].attempts, &mut self.random),
        };
        // A wait of 0 would make a held record spin.
        self.scheduler.set_timer(self.now() + wait.max(1), Timer::Due(slot));
    }
}
