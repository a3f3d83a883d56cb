//! Starting attempts, and acting on how they end.

use super::entry::{Slot, State};
use super::policy::{Standing, Step};
use super::schedule::Timer;
use super::{Action, Job, Machine, Ticket, Write};
use crate::record::Evidence;
use crate::record::{ClassifiedFailure, Millis, Output};

/// The attempt whose failure is being acted on.
pub(super) struct FailedAttempt {
    pub should_step_aside: bool,
    /// When it began, the service had worked since the record's first failure. An attempt that began
    /// during an outage may fail only after the recovery.
    pub follows_success: bool,
    pub classified: Box<ClassifiedFailure>,
}

impl Machine {
    /// `None` while no call can start until something else happens.
    pub(super) fn next_call_at(&self) -> Option<Millis> {
        let limit = if self.breaker.is_open() { 1 } else { self.policy.concurrency };
        let may_call = self.calls_in_flight < limit
            && self.schedule.ready_count() > 0
            && self.write_bytes < self.policy.max_pending
            && !self.is_paused
            && !self.is_in_doubt
            && !self.flood.is_holding();
        may_call.then(|| self.pace.next_at().max(self.breaker.next_probe_at().unwrap_or(0)))
    }

    pub(super) fn start_call(&mut self, now: Millis) -> Option<Action> {
        self.next_call_at().filter(|at| *at <= now)?;
        let job = self.take_ready(now)?;
        self.calls_in_flight += 1;
        self.pace.spend(now);
        Some(Action::Call(job))
    }

    pub(super) fn take_ready(&mut self, now: Millis) -> Option<Job> {
        let is_probe = self.breaker.is_open();
        loop {
            let slot = if is_probe { self.schedule.pop_probe() } else { self.schedule.pop_in_turn() }?;
            let follows_success =
                self.entries[slot].progress.first_failure_at.is_some_and(|at| self.breaker.has_worked_since(at));
            let (entry, partition) = self.entry_and_partition(slot);
            if partition.is_draining {
                continue;
            }
            partition.in_flight += 1;
            entry.state = State::Calling { since: now, is_probe, follows_success };
            return Some(entry.job(slot, entry.progress.attempts.saturating_add(1)));
        }
    }

    /// Must follow every [`Action::Call`], once, also if its partition has gone.
    pub fn call_finished(&mut self, now: Millis, ticket: Ticket, result: Result<Vec<Output>, Box<ClassifiedFailure>>) {
        self.calls_in_flight -= 1;
        let Some(slot) = self.slot_of(ticket) else { return };
        let (entry, partition) = self.entry_and_partition(slot);
        let State::Calling { since, is_probe, follows_success } = entry.state else { return };
        entry.state = State::Waiting;
        partition.in_flight -= 1;

        match result {
            Ok(outputs) => {
                self.breaker.succeeded(since);
                self.allowance.end();
                self.count_outcome(slot, false);
                if outputs.is_empty() {
                    self.finish(slot);
                } else {
                    // Also while draining: without its outputs the finished work would be repeated.
                    self.start_write(now, slot, Write::Outputs(outputs));
                }
            }
            // Its time ran out while the process stood still, which is no fault of the record.
            Err(_) if (since + 1..=now).contains(&self.woke_at) => self.make_ready(slot),
            Err(classified) => {
                let should_step_aside = is_probe && classified.class().may_be_outage();
                self.failed(now, slot, FailedAttempt { should_step_aside, follows_success, classified });
            }
        }
    }

    pub(super) fn failed(&mut self, now: Millis, slot: Slot, attempt: FailedAttempt) {
        let FailedAttempt { should_step_aside, follows_success, classified } = attempt;
        let (entry, partition) = self.entry_and_partition(slot);
        if partition.is_draining {
            return;
        }
        let mut progress = entry.progress;
        progress.attempts = progress.attempts.saturating_add(1);
        let first_failure_at = *progress.first_failure_at.get_or_insert(now);

        self.breaker.failed(now, classified.class(), progress.attempts == 1);
        let is_at_fault = now.saturating_sub(first_failure_at) >= self.policy.give_up_after
            && follows_success
            && self.breaker.is_clear();
        let standing = Standing { progress, should_step_aside, is_at_fault };
        let mut step = self.policy.next_step(&classified, &standing);
        if step == Step::Strand && (self.entries[slot].may_be_parked || self.allowance.spend(now)) {
            self.entries[slot].may_be_parked = true;
            step = self.policy.next_step(&classified, &Standing { is_at_fault: true, ..standing });
        }

        if matches!(step, Step::Park(_) | Step::Skip) {
            // Calls that were in flight when the flood limit was reached must not add to it.
            if self.flood.is_holding() {
                return self.make_ready(slot);
            }
            self.count_outcome(slot, true);
        }
        self.entries[slot].progress = progress;
        self.entries[slot].is_stranded = step == Step::Strand;
        let evidence = |classified| Evidence { classified, attempts: progress.attempts, first_failure_at };
        match step {
            Step::Wait | Step::Strand => self.wait_in_place(now, slot, &classified),
            Step::RetryTopic { retry_tier } => {
                let due_at = now + self.policy.delays[retry_tier - 1];
                self.start_write(now, slot, Write::Retry { retry_tier, due_at, evidence: evidence(classified) });
            }
            Step::Park(place) => self.start_write(now, slot, Write::Park(place, evidence(classified))),
            Step::Skip => self.start_write(now, slot, Write::Skip(evidence(classified))),
        }
    }

    fn wait_in_place(&mut self, now: Millis, slot: Slot, classified: &ClassifiedFailure) {
        let backoff = &self.policy.backoff;
        let wait = match classified.retry_after() {
            Some(asked) => asked.min(backoff.max),
            None => backoff.after(self.entries[slot].progress.attempts, &mut self.random),
        };
        // Never 0, or a held record would spin.
        self.schedule.set_timer(now + wait.max(1), Timer::Due(slot));
    }

    fn count_outcome(&mut self, slot: Slot, was_given_up: bool) {
        if self.entries[slot].record.redrive.is_none() {
            self.flood.count(was_given_up);
        }
    }
}
