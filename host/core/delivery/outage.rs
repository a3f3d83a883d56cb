//! Feeds each call's result to the breaker, the deploy guard and the adaptive limits, and acts when an outage ends.

use super::Machine;
use super::adaptive_concurrency::Timeout;
use super::circuit_breaker::{CountedFailure, EndedRun};
use super::deploy_guard::DeployGuard;
use super::pending_record::{Call, PendingRecord, RecordState, Slot};
use super::retry_progress::RetryProgress;
use super::waiting_index::{Entry, EntryId};
use crate::record::{Class, ClassifiedFailure, Millis, MonotonicTime, Overload, PartitionId};

/// A run of failures is this long only if `breaker.failures` is set very high.
const MAX_REMEMBERED_FAILURES: usize = 10_000;

/// What a failure says of its record.
#[derive(Clone, Copy)]
pub(super) struct Blame {
    /// A good record may fail this way.
    pub may_be_outage: bool,
    /// The failure looks like the record's own, but too many others fail likewise.
    pub is_held_for_deploy: bool,
    /// The breaker was open before this failure.
    pub is_in_outage: bool,
    pub spends_attempt: bool,
}

/// The records that were told to wait during the present run of failures.
#[derive(Default)]
pub(super) struct FailedInRun(Vec<(PartitionId, EntryId)>);

impl Machine {
    #[inline]
    pub(super) fn note_success(&mut self, slot: Slot, call: Call) {
        let progress = self.records[slot].progress.as_deref();
        let was_suspect = progress.is_some_and(RetryProgress::is_suspect);
        self.rate.count(progress.is_none(), true, false);
        if progress.is_none_or(|progress| !progress.has_failed() || progress.counted_for_deploy_at.is_some()) {
            self.deploy.count_other_result(call.number);
        }
        self.note_answer(call.number, self.now() - call.began_at, was_suspect);
    }

    /// Counts the success of a record that has no history, and so needs no slot.
    #[inline]
    pub(super) fn note_first_success(&mut self, call_number: u64) {
        self.rate.count(true, true, false);
        self.deploy.count_other_result(call_number);
        self.note_answer(call_number, 0, false);
    }

    #[inline]
    fn note_answer(&mut self, call_number: u64, latency: Millis, was_suspect: bool) {
        if let Some(ended) = self.breaker.succeeded(self.now(), call_number) {
            self.run_of_failures_ended(ended, was_suspect);
        }
        self.concurrency.answered(latency);
    }

    /// Counts a failure everywhere, and notes in the record's progress whether its key has become suspect.
    pub(super) fn note_failure(&mut self, slot: Slot, classified: &ClassifiedFailure, call: Call) -> Blame {
        let now = self.now();
        let is_held_for_deploy = self.is_held_for_deploy(slot, classified, call);
        let may_be_outage = classified.class().may_be_outage() || is_held_for_deploy;
        let is_in_outage = may_be_outage && self.breaker.is_open();
        let overload = classified.overload();

        let progress = self.records[slot].progress.get_or_insert_default();
        let was_suspect = progress.is_suspect();
        let is_first = !progress.has_failed() && !was_suspect;
        self.rate.count(is_first, false, overload == Some(Overload::Throttled));
        if !may_be_outage {
            self.concurrency.answered(now - call.began_at);
            return Blame { may_be_outage, is_held_for_deploy, is_in_outage, spends_attempt: true };
        }
        if call.follows_success && !is_in_outage {
            progress.suspect_since.get_or_insert(self.breaker.closed_time(now));
        }
        if overload == Some(Overload::TimedOut) && !was_suspect && !is_in_outage {
            self.concurrency.timed_out(Timeout {
                call_number: call.number,
                took: now - call.began_at,
                calls_in_flight: self.calls_in_flight + 1,
                calls_begun: self.calls_begun,
                successes_have_stopped: !self.breaker.has_worked_since(call.number),
            });
        }
        let run = self.breaker.run();
        let is_new_key = std::mem::replace(&mut progress.counted_in_run, run) != run;
        let opens_at_once = is_first && classified.class() == Class::Systemic;
        self.breaker.failed(now, call.began_at, CountedFailure { is_suspect: was_suspect, is_new_key, opens_at_once });

        let spends_attempt = !is_in_outage && !is_held_for_deploy && (overload.is_none() || progress.is_suspect());
        if is_new_key && !is_in_outage && self.failed_in_run.0.len() < MAX_REMEMBERED_FAILURES {
            self.failed_in_run.0.push((self.records[slot].partition, self.entry_id(slot)));
        }
        Blame { may_be_outage, is_held_for_deploy, is_in_outage, spends_attempt }
    }

    fn is_held_for_deploy(&mut self, slot: Slot, classified: &ClassifiedFailure, call: Call) -> bool {
        let PendingRecord { record, progress, .. } = &mut self.records[slot];
        let progress = progress.get_or_insert_default();
        let may_be_deploy = classified.verdict.is_none()
            && match classified.class() {
                Class::Defect => true,
                Class::Rejected | Class::Corrupt => {
                    self.policy.deploy_error_types.contains(&classified.failure.error_type)
                }
                Class::Transient | Class::Systemic | Class::Harmless => false,
            };
        if !may_be_deploy {
            // An outage's failures say nothing of the deploy, and must not push its failures out of the count.
            if !progress.has_failed() && !classified.class().may_be_outage() {
                self.deploy.count_other_result(call.number);
            }
            return false;
        }
        // A redriven record is an operator's choice, so it does not count.
        let now = self.clock.monotonic;
        let counts = record.redrive.is_none()
            && progress.counted_for_deploy_at.is_none_or(|at| self.deploy.has_forgotten(now, at));
        if counts {
            progress.counted_for_deploy_at = Some(now);
        }
        let calls_begun = self.calls_begun;
        self.with_deploy_guard(|guard, now| guard.holds_failure(now, counts.then_some(call.number), calls_begun))
    }

    pub(super) fn review_deploy_hold(&mut self) {
        // No record is tried, so nothing says that the deploy is fixed.
        if self.is_paused || self.flood.is_holding() {
            self.deploy.keep_holding(self.now());
        }
        self.with_deploy_guard(DeployGuard::review);
    }

    pub(super) fn believe_deploy_failures(&mut self) {
        self.with_deploy_guard(DeployGuard::believe);
    }

    /// Once the failures are believed, the breaker that they opened closes, and the route goes on at full speed.
    fn with_deploy_guard<T>(&mut self, act: impl FnOnce(&mut DeployGuard, MonotonicTime) -> T) -> T {
        let was_holding = self.deploy.is_holding();
        let result = act(&mut self.deploy, self.clock.monotonic);
        if was_holding && self.deploy.is_believing() {
            self.breaker.end_run(self.now());
            self.concurrency.restore();
            self.make_failed_in_run_due();
        }
        result
    }

    pub(super) fn adapt_rate(&mut self) {
        if !self.breaker.is_open() {
            self.rate.adapt(self.now());
            self.rate_limiter.set_rate(self.rate.current());
        }
    }

    #[cold]
    fn run_of_failures_ended(&mut self, ended: EndedRun, has_suspect_succeeded: bool) {
        match ended {
            // Only suspects were failing, and now one has succeeded. So that was an outage too.
            EndedRun::SlowedSuspects if has_suspect_succeeded => {}
            EndedRun::Failures | EndedRun::SlowedSuspects => return self.failed_in_run.0.clear(),
            EndedRun::BriefOpening => self.concurrency.ramp_up(false),
            EndedRun::Outage => {
                self.concurrency.ramp_up(true);
                self.rate.forget_window(self.now());
            }
        }
        self.make_failed_in_run_due();
    }

    /// A record that failed while the breaker was open is ready already. These failed just before.
    fn make_failed_in_run_due(&mut self) {
        let mut failed = std::mem::take(&mut self.failed_in_run.0);
        failed.sort_unstable();
        for records in failed.chunk_by(|one, next| one.0 == next.0) {
            let entries = Vec::from_iter(records.iter().map(|(_, entry)| *entry));
            self.change_failing(records[0].0, &entries, |progress| {
                if !progress.has_retry_after {
                    progress.due_at = MonotonicTime::LONG_AGO;
                }
            });
        }
    }

    /// Changes the progress of those of these records that are still failing, and starts each that is then due.
    /// `entries` must be sorted.
    pub(super) fn change_failing(&mut self, id: PartitionId, entries: &[EntryId], change: impl Fn(&mut RetryProgress)) {
        let Some(partition) = self.partitions.get(id).filter(|partition| partition.is_active()) else { return };
        let in_memory =
            partition.failing.iter().copied().filter(|slot| entries.binary_search(&self.entry_id(*slot)).is_ok());
        let mut has_taken_ready = false;
        for slot in Vec::from_iter(in_memory) {
            let pending = &mut self.records[slot];
            let progress = pending.progress.as_mut().expect("a failing record has progress");
            change(progress);
            match pending.state {
                RecordState::Backoff => self.make_ready_when_due(slot),
                RecordState::Ready if progress.must_give_up => {
                    has_taken_ready = true;
                    self.give_up_by_command(slot);
                }
                _ => {}
            }
        }
        if has_taken_ready {
            self.prune_ready_queues();
        }
        for entry_id in entries {
            let index = &mut self.partitions.get_mut(id).expect("it was just found").index;
            if index.get(*entry_id).is_some_and(Entry::has_failed) {
                index.update(*entry_id, |entry| change(entry.progress.as_mut().expect("it has failed")));
                self.give_next_turn(id, entry_id.key);
            }
        }
    }
}
