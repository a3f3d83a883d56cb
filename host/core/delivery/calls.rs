//! When a plugin call may start, and what follows from its result. `retry_decision` takes over after a failure.

use super::partition::Partition;
use super::pending_record::{Call, PendingRecord, RecordState, Slot};
use super::{Action, Job, Machine, RecordHandle, Write};
use crate::record::{ClassifiedFailure, MonotonicTime, Output};

impl Machine {
    /// `None` while no call can start until something else happens.
    #[inline]
    pub(super) fn next_call_at(&self) -> Option<MonotonicTime> {
        if !self.may_call_plugins() {
            return None;
        }
        // A classification finishes an attempt, which has paid the rate limit and waited for its probe.
        if self.scheduler.has_refused_outputs() {
            return Some(self.now());
        }
        if self.are_writes_behind() {
            return None;
        }
        let allowed_at = match (self.scheduler.ready_count(), self.scheduler.suspect_count()) {
            (0, 0) => return None,
            (0, _) if !self.breaker.is_open() => self.breaker.next_suspect_call_at(),
            _ => self.breaker.next_probe_at().unwrap_or(MonotonicTime::LONG_AGO),
        };
        Some(allowed_at.max(self.rate_limiter.next_at()))
    }

    #[inline]
    fn may_call_plugins(&self) -> bool {
        let limit = if self.breaker.is_open() { 1 } else { self.concurrency.limit() };
        self.calls_in_flight < limit && !self.are_calls_held()
    }

    #[inline]
    pub(super) fn are_calls_held(&self) -> bool {
        self.is_paused || self.stall.is_holding() || self.flood.is_holding()
    }

    #[inline]
    pub(super) fn are_writes_behind(&self) -> bool {
        self.write_bytes >= self.policy.max_pending / 2
    }

    #[inline]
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

    fn take_ready(&mut self) -> Option<Job> {
        loop {
            let slot = if self.breaker.is_open() {
                self.scheduler.pop_probe(&mut self.random)?
            } else {
                self.scheduler.pop_in_turn(self.breaker.next_suspect_call_at() <= self.now())?
            };
            if !self.record_and_partition(slot).1.is_draining {
                return Some(self.begin_call(slot));
            }
        }
    }

    #[inline]
    pub(super) fn begin_call(&mut self, slot: Slot) -> Job {
        let began_at = self.now();
        let pending = &mut self.records[slot];
        let partition = self.partitions.get_mut(pending.partition).expect("records go with their partition");
        partition.in_flight += 1;
        let mut follows_success = false;
        if let Some(progress) = &pending.progress {
            follows_success = progress.has_failed() && self.breaker.has_worked_since(progress.calls_before_failure);
            if progress.is_suspect() {
                self.breaker.suspect_called(began_at);
            }
        }
        self.calls_begun += 1;
        pending.state = RecordState::Calling(Call { began_at, number: self.calls_begun, follows_success });
        let since = began_at + -self.policy.in_progress_timeout;
        let may_be_in_progress = self.stall.has_stalled_since(since) || was_unanswered_after(pending, partition, since);
        Job { may_be_in_progress, ..pending.job(slot, pending.attempts().saturating_add(1)) }
    }

    /// Must follow every [`Action::Call`], once, also if its partition has gone.
    pub fn call_finished(&mut self, handle: RecordHandle, result: Result<Vec<Output>, Box<ClassifiedFailure>>) {
        self.calls_in_flight -= 1;
        let Some(slot) = self.slot_of(handle) else { return };
        let (pending, partition) = self.record_and_partition(slot);
        let RecordState::Calling(call) = pending.state else { return };
        pending.state = RecordState::Queued;
        partition.in_flight -= 1;

        match result {
            Ok(outputs) => {
                self.note_success(slot, call);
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
            Err(_) if self.stall.has_stalled_since(call.began_at) => self.make_ready(slot),
            Err(classified) => self.attempt_failed(slot, classified, call, false),
        }
    }

    fn start_classification(&mut self, slot: Slot) -> Option<Action> {
        let now = self.now();
        let (pending, partition) = self.record_and_partition(slot);
        let job = pending.job(slot, pending.attempts().saturating_add(1));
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
        let call = Call { began_at, number: self.calls_begun, follows_success: true };
        let (pending, partition) = self.record_and_partition(slot);
        pending.state = RecordState::Queued;
        let is_overtaken = pending.key_queue.map(|queue| &partition.key_queues[queue]).is_some_and(|queue| {
            queue.last_started() != Some(slot)
                || partition.index.next_of(queue.key).is_some_and(|(_, it)| it.has_failed())
        });
        self.attempt_failed(slot, classified, call, is_overtaken);
    }

    /// A redriven record is an operator's choice, so it does not count.
    #[inline]
    pub(super) fn count_for_flood_limit(&mut self, slot: Slot, was_given_up: bool) {
        if self.records[slot].record.redrive.is_none() {
            self.flood.count(was_given_up);
        }
    }
}

/// Whether an attempt may have ended with no answer after that time, here or at the partition's last owner.
#[inline]
fn was_unanswered_after(pending: &PendingRecord, partition: &Partition, time: MonotonicTime) -> bool {
    let record = &pending.record;
    let is_new = || record.redrive.is_none() && partition.first_end.is_some_and(|end| record.origin.offset >= end);
    pending.progress.as_ref().is_some_and(|progress| progress.unanswered_at > time)
        || (partition.taken_over_at > Some(time) && !is_new())
}
