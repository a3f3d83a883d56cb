//! When a plugin call may start, and what follows from its result. `retry_decision` takes over after a failure.

use super::pending_record::{RecordState, Slot};
use super::retry_decision::FailedAttempt;
use super::{Action, Job, Machine, RecordHandle, Write};
use crate::record::{ClassifiedFailure, MonotonicTime, Output};

impl Machine {
    /// `None` while no call can start until something else happens.
    pub(super) fn next_call_at(&self) -> Option<MonotonicTime> {
        if !self.may_call_plugins() {
            None
        } else if self.scheduler.has_refused_outputs() {
            // A classification finishes an attempt, which has paid the rate limit and waited for its probe.
            Some(self.now())
        } else if self.scheduler.ready_count() > 0 && self.write_bytes < self.policy.max_pending {
            Some(self.rate_limiter.next_at().max(self.breaker.next_probe_at().unwrap_or(MonotonicTime::LONG_AGO)))
        } else {
            None
        }
    }

    fn may_call_plugins(&self) -> bool {
        let limit = if self.breaker.is_open() { 1 } else { self.policy.concurrency };
        self.calls_in_flight < limit && !self.is_paused && !self.stall.is_holding() && !self.flood.is_holding()
    }

    pub(super) fn start_call(&mut self) -> Option<Action> {
        while self.next_call_at()? <= self.now() {
            let action = match self.scheduler.pop_refused_output() {
                Some(slot) => self.start_classification(slot),
                None => self.take_ready().inspect(|_| self.rate_limiter.spend(self.clock.monotonic)).map(Action::Call),
            };
            if action.is_some() {
                self.calls_in_flight += 1;
                return action;
            }
        }
        None
    }

    pub(super) fn take_ready(&mut self) -> Option<Job> {
        let began_at = self.now();
        let is_probe = self.breaker.is_open();
        loop {
            let slot = if is_probe { self.scheduler.pop_probe() } else { self.scheduler.pop_in_turn() }?;
            let follows_success =
                self.records[slot].first_failure_at.is_some_and(|at| self.breaker.has_worked_since(at));
            let (pending, partition) = self.record_and_partition(slot);
            if partition.is_draining {
                continue;
            }
            partition.in_flight += 1;
            pending.state = RecordState::Calling { began_at, is_probe, follows_success };
            return Some(pending.job(slot, pending.attempts.saturating_add(1)));
        }
    }

    /// Must follow every [`Action::Call`], once, also if its partition has gone.
    pub fn call_finished(&mut self, handle: RecordHandle, result: Result<Vec<Output>, Box<ClassifiedFailure>>) {
        self.calls_in_flight -= 1;
        let Some(slot) = self.slot_of(handle) else { return };
        let (pending, partition) = self.record_and_partition(slot);
        let RecordState::Calling { began_at, is_probe, follows_success } = pending.state else { return };
        pending.state = RecordState::Waiting;
        partition.in_flight -= 1;

        match result {
            Ok(outputs) => {
                self.breaker.succeeded(began_at);
                self.park_allowance.end();
                self.count_for_flood_limit(slot, false);
                if outputs.is_empty() {
                    self.finish(slot);
                } else {
                    // This starts during a drain too, or the finished work would be repeated.
                    self.start_write(slot, Write::Outputs(outputs));
                }
            }
            // Its time ran out while the process stood still, which is no fault of the record.
            Err(_) if self.stall.has_stalled_since(began_at) => self.make_ready(slot),
            Err(classified) => {
                let must_leave_its_place = is_probe && classified.class().may_be_outage();
                self.attempt_failed(slot, FailedAttempt { classified, must_leave_its_place, follows_success });
            }
        }
    }

    fn start_classification(&mut self, slot: Slot) -> Option<Action> {
        let now = self.now();
        let (pending, partition) = self.record_and_partition(slot);
        let job = pending.job(slot, pending.attempts.saturating_add(1));
        let RecordState::OutputRefused { refusal, classifying_since } = &mut pending.state else { return None };
        if partition.is_draining {
            return None;
        }
        partition.in_flight += 1;
        *classifying_since = Some(now);
        Some(Action::Classify(job, refusal.clone()))
    }

    /// Must follow every [`Action::Classify`], once, also if its partition has gone.
    pub fn classification_finished(&mut self, handle: RecordHandle, classified: Box<ClassifiedFailure>) {
        self.calls_in_flight -= 1;
        let Some(slot) = self.slot_of(handle) else { return };
        let (pending, partition) = self.record_and_partition(slot);
        let RecordState::OutputRefused { classifying_since, .. } = &mut pending.state else { return };
        let Some(began_at) = classifying_since.take() else { return };
        partition.in_flight -= 1;
        // Later records of its key may have run, so only the classifier is asked again, and not the processor.
        if self.stall.has_stalled_since(began_at) || self.flood.is_holding() {
            return self.scheduler.push_refused_output(slot);
        }
        let (pending, partition) = self.record_and_partition(slot);
        pending.state = RecordState::Waiting;
        let must_leave_its_place =
            pending.key_queue.is_some_and(|queue| partition.key_queues.is_overtaken(queue, slot));
        self.attempt_failed(slot, FailedAttempt { classified, must_leave_its_place, follows_success: true });
    }

    /// A redriven record is an operator's choice, so it does not count.
    pub(super) fn count_for_flood_limit(&mut self, slot: Slot, was_given_up: bool) {
        if self.records[slot].record.redrive.is_none() {
            self.flood.count(was_given_up);
        }
    }
}
