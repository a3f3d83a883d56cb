//! What follows a failed attempt: a retry in place, a retry topic, a dead letter or a skip.

use super::outage::Blame;
use super::pending_record::{Call, Slot};
use super::retry_progress::{RetryProgress, error_type_hash};
use super::{Backoff, Machine, Policy, Write};
use crate::record::{ClassifiedFailure, Evidence, FinalAction, Millis, Overload, ParkTarget};

#[derive(Clone, Copy)]
struct FailureContext {
    blame: Blame,
    /// These two include the failure itself.
    attempts: u32,
    failures: u32,
    delays_used: usize,
    /// A later record of its key has run, so it may not be retried in place.
    is_overtaken: bool,
    /// The record has failed for long enough while other keys succeeded.
    is_at_fault: bool,
    /// It is given up whatever attempts and delays it has left.
    is_hopeless: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum RetryDecision {
    /// It is ready to be a probe, and to run as soon as the breaker closes.
    AwaitRecovery,
    RetryInPlace {
        wait: Millis,
    },
    RetryTopic {
        wait: Millis,
        delays_used: usize,
    },
    Park(ParkTarget),
    Skip,
}

fn decide_retry(
    policy: &Policy,
    classified: &ClassifiedFailure,
    context: FailureContext,
    random: &mut fastrand::Rng,
) -> RetryDecision {
    let FailureContext { blame, attempts, failures, delays_used, .. } = context;
    let has_retry_topics = policy.uses_retry_topics(classified);
    // A wait of 0 would make the record spin.
    let asked =
        classified.retry_after().map(|wait| wait.clamp(policy.backoff.initial.max(1), policy.max_retry_after().max(1)));
    let is_long = has_retry_topics && asked.is_some_and(|wait| wait > policy.backoff.max);
    let mut in_place = |failures| RetryDecision::RetryInPlace {
        wait: asked.unwrap_or_else(|| policy.backoff.after(failures, random).max(1)),
    };

    let has_attempts_left = attempts < policy.rule(classified.class()).attempts
        && !context.is_overtaken
        && (delays_used == 0 || !has_retry_topics);
    let has_delays_left = has_retry_topics && !has_used_delays(policy, context);
    let is_spent = blame.spends_attempt && !has_attempts_left && !has_delays_left;
    if (context.is_hopeless || (is_spent && (context.is_at_fault || !blame.may_be_outage)))
        && let Some(decision) = give_up(policy, classified)
    {
        return decision;
    }
    match asked {
        None if blame.is_in_outage => return RetryDecision::AwaitRecovery,
        Some(wait) if is_long && !blame.is_in_outage && !blame.spends_attempt => {
            return RetryDecision::RetryTopic { wait, delays_used };
        }
        _ if !blame.spends_attempt => return in_place(failures),
        _ if !has_retry_topics || (has_attempts_left && !is_long) => return in_place(attempts),
        _ => {}
    }
    if policy.doubles_waits {
        let backoff = Backoff { max: policy.longest_delay().max(policy.backoff.max), ..policy.backoff };
        let wait = asked.unwrap_or_else(|| backoff.after(attempts, random).max(1));
        return RetryDecision::RetryTopic { wait, delays_used: retry_tier_for(policy, 1, wait).max(delays_used) };
    }
    let next = (delays_used + 1).min(policy.delays.len());
    match asked {
        Some(wait) => RetryDecision::RetryTopic { wait, delays_used: retry_tier_for(policy, next, wait) },
        None => RetryDecision::RetryTopic { wait: policy.delays[next - 1], delays_used: next },
    }
}

fn has_used_delays(policy: &Policy, FailureContext { blame, attempts, delays_used, .. }: FailureContext) -> bool {
    if !policy.doubles_waits {
        return delays_used >= policy.delays.len();
    }
    // `give_up_after` ends the doubling for an outage's classes. For the others it ends with about the longest delay.
    let waited = policy.backoff.initial.max(1).saturating_mul(1 << attempts.saturating_sub(1).min(40));
    delays_used > 0 && (blame.may_be_outage || waited >= policy.longest_delay())
}

/// Returns the first retry topic from number `from` on whose delay is long enough, or else the last.
pub(super) fn retry_tier_for(policy: &Policy, from: usize, wait: Millis) -> usize {
    (from..=policy.delays.len()).find(|tier| policy.delays[tier - 1] >= wait).unwrap_or(policy.delays.len())
}

/// `None` for a record that is held.
fn give_up(policy: &Policy, classified: &ClassifiedFailure) -> Option<RetryDecision> {
    match policy.final_action(classified) {
        FinalAction::Park(target) => Some(RetryDecision::Park(target.clone())),
        // A skip cannot be taken back, and a canary is not trusted yet.
        FinalAction::Skip if classified.is_canary => Some(RetryDecision::Park(ParkTarget::DeadLetter)),
        FinalAction::Skip => Some(RetryDecision::Skip),
        FinalAction::Hold => None,
    }
}

impl Machine {
    pub(super) fn attempt_failed(
        &mut self,
        slot: Slot,
        classified: Box<ClassifiedFailure>,
        call: Call,
        is_overtaken: bool,
    ) {
        // The partition's next owner makes the attempt again.
        if self.record_and_partition(slot).1.is_draining {
            return;
        }
        let now = self.now();
        let mut blame = self.note_failure(slot, &classified, call);
        if is_overtaken && blame.is_held_for_deploy {
            // Another attempt would leave its output behind those of later records.
            blame =
                Blame { may_be_outage: false, is_held_for_deploy: false, is_in_outage: false, spends_attempt: true };
        }
        let progress = self.records[slot].progress.as_ref().expect("the failure was just noted");
        let usual_type = progress.failure(&self.records[slot].record).map(error_type_hash);
        let mut context = FailureContext {
            blame,
            attempts: progress.attempts.saturating_add(blame.spends_attempt.into()),
            failures: progress.failures.saturating_add(1),
            delays_used: progress.delays_used.into(),
            is_overtaken,
            is_at_fault: self.is_at_fault(progress, &classified, call),
            is_hopeless: self.follows_given_up_record(slot, &classified, blame),
        };
        let mut decision = decide_retry(&self.policy, &classified, context, &mut self.random);
        let is_stranded = matches!(decision, RetryDecision::RetryInPlace { .. } | RetryDecision::AwaitRecovery)
            && !blame.is_held_for_deploy
            && !self.policy.uses_retry_topics(&classified)
            && context.failures >= self.policy.rule(classified.class()).attempts;
        let may_be_parked = is_stranded && (progress.may_be_parked || self.park_allowance.spend(now));
        if may_be_parked {
            context.is_hopeless = true;
            decision = decide_retry(&self.policy, &classified, context, &mut self.random);
        }

        let is_given_up = matches!(decision, RetryDecision::Park(_) | RetryDecision::Skip);
        // Calls that were in flight when the flood limit was reached must not add to it.
        if is_given_up && self.flood.is_holding() {
            return self.make_ready(slot);
        }
        let progress = self.records[slot].progress.as_mut().expect("the failure was just noted");
        if !progress.has_failed() {
            progress.first_failure_at = self.clock.wall;
        }
        progress.attempts = context.attempts.max(is_given_up.into());
        progress.failures = context.failures;
        progress.calls_before_failure = self.calls_begun;
        if classified.failure.is_outcome_unknown {
            progress.unanswered_at = now;
        }
        progress.has_retry_after = classified.retry_after().is_some();
        progress.is_stranded = is_stranded && !is_given_up;
        progress.may_be_parked = may_be_parked;

        let (attempts, first_failure_at) = (progress.attempts, progress.first_failure_at);
        let evidence = |classified| Evidence { classified, attempts, first_failure_at };
        if is_given_up {
            self.count_for_flood_limit(slot, true);
            // A last failure of a new type may be the beginning of an outage.
            if blame.may_be_outage && usual_type.is_none_or(|it| it == error_type_hash(&classified)) {
                self.pass_on_give_up(slot, error_type_hash(&classified));
            }
        }
        match decision {
            RetryDecision::Park(target) => self.start_write(slot, Write::Park(target, evidence(classified))),
            RetryDecision::Skip => self.start_write(slot, Write::Skip(evidence(classified))),
            RetryDecision::AwaitRecovery => {
                self.keep_failing(slot, classified, 0);
                self.await_recovery(slot);
            }
            RetryDecision::RetryInPlace { wait } => {
                self.keep_failing(slot, classified, wait);
                self.make_ready_when_due(slot);
            }
            RetryDecision::RetryTopic { wait, delays_used } => {
                self.keep_failing(slot, classified, wait).delays_used = delays_used as u8;
                if !self.move_failing_record(slot) {
                    self.make_ready_when_due(slot);
                }
            }
        }
    }

    /// An operator has given the record up, so it is dead-lettered with its last failure, and not called again.
    pub(super) fn give_up_by_command(&mut self, slot: Slot) {
        let pending = &self.records[slot];
        let evidence = pending.progress.as_ref().expect("only a failing record is given up").evidence(&pending.record);
        self.start_write(slot, Write::Park(ParkTarget::DeadLetter, evidence));
    }

    fn keep_failing(&mut self, slot: Slot, classified: Box<ClassifiedFailure>, wait: Millis) -> &mut RetryProgress {
        let due_at = self.now() + wait;
        let (pending, partition) = self.record_and_partition(slot);
        partition.failing.insert(slot);
        let progress = pending.progress.as_mut().expect("the failure was just noted");
        progress.due_at = due_at;
        progress.last_failure = Some(classified);
        progress
    }

    fn is_at_fault(&self, progress: &RetryProgress, classified: &ClassifiedFailure, call: Call) -> bool {
        let closed_time = self.breaker.closed_time(self.now());
        // While nixie itself is finding the service's limit, a 429 is its own doing.
        let is_overload = classified.overload() == Some(Overload::Throttled) && self.rate.is_reduced();
        progress.suspect_since.is_some_and(|since| closed_time.saturating_sub(since) >= self.policy.give_up_after)
            && call.follows_success
            && !self.breaker.is_open()
            && !is_overload
    }

    /// A key that always fails would build an endless backlog if each of its records took `give_up_after` in turn.
    fn follows_given_up_record(&self, slot: Slot, classified: &ClassifiedFailure, blame: Blame) -> bool {
        let pending = &self.records[slot];
        let all_delays = if self.policy.doubles_waits {
            0
        } else {
            self.policy.delays.iter().fold(0, |sum, it| it.saturating_add(sum))
        };
        blame.may_be_outage
            && blame.spends_attempt
            && pending.progress.as_ref().is_some_and(|it| it.given_up_type == Some(error_type_hash(classified)))
            && self.now() - pending.joined_at >= self.policy.give_up_after.max(all_delays)
            && self.breaker.do_other_keys_succeed()
    }
}
