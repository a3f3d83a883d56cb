//! Writes to Kafka: a record is not settled until its write is acknowledged.

use std::sync::Arc;

use super::calls::FailedAttempt;
use super::entry::{Slot, State};
use super::partition::Resend;
use super::schedule::Timer;
use super::{Action, Backoff, Machine, Ticket};
use crate::record::PartitionId;
use crate::record::{ClassifiedFailure, Content, Evidence, Millis, Output, ParkTarget};

const RESEND_BACKOFF: Backoff = Backoff { initial: 100, max: 5_000, jitter: 0.2 };
/// A usual block of headers, and what the producer keeps for each record.
const EVIDENCE_BYTES: usize = 2048;
const OUTPUT_OVERHEAD_BYTES: usize = 400;

#[derive(Debug)]
pub enum Write {
    Outputs(Vec<Output>),
    Retry {
        retry_tier: usize,
        due_at: Millis,
        evidence: Evidence,
    },
    Park(ParkTarget, Evidence),
    /// The audit event of a skip.
    Skip(Evidence),
}

#[derive(Debug)]
pub enum Written {
    Acknowledged,
    /// It may work later. The text gives the cause and the mend.
    Failed(String),
    /// The retry topic will never take this record.
    TooLargeToRetry,
    /// Kafka will never take one of the outputs, so the attempt has failed after all.
    OutputRefused(Box<ClassifiedFailure>),
}

pub(super) struct PendingWrite {
    pub write: Arc<Write>,
    pub since: Millis,
    pub failures: u32,
    pub last_error: Option<String>,
    pub weight: usize,
}

impl Output {
    /// The memory that it takes until it is acknowledged. The producer keeps a copy of each record.
    pub fn weight(&self, original: &Content) -> usize {
        OUTPUT_OVERHEAD_BYTES + self.content.as_ref().map_or(original.size(), |content| 2 * content.size())
    }
}

impl Write {
    fn weight(&self, original: &Content) -> usize {
        match self {
            Self::Outputs(outputs) => outputs.iter().map(|output| output.weight(original)).sum(),
            _ => original.size() + EVIDENCE_BYTES,
        }
    }
}

impl Machine {
    /// The lane goes on without waiting: the producer keeps writes in order. But it waits for a move to a retry
    /// topic, since after a crash before that lands the record would run in its lane again, and have been passed.
    pub(super) fn start_write(&mut self, now: Millis, slot: Slot, write: Write) {
        let (entry, partition) = self.entry_and_partition(slot);
        let (weight, is_move) = (write.weight(&entry.record.content), matches!(write, Write::Retry { .. }));
        let pending = PendingWrite { write: Arc::new(write), since: now, failures: 0, last_error: None, weight };
        entry.state = State::Writing(Box::new(pending));
        partition.pending_bytes += weight;
        self.pending_bytes += weight;
        self.write_bytes += weight;
        self.send(slot);
        if !is_move {
            self.release_lane(slot);
        }
    }

    fn send(&mut self, slot: Slot) {
        self.entry_and_partition(slot).1.in_flight += 1;
        self.ask_to_send(slot);
    }

    pub fn has_writes_in_flight(&self, ids: &[PartitionId]) -> bool {
        ids.iter().any(|id| self.writes_in_flight(*id).next().is_some())
    }

    /// No write in flight will be answered. Each is asked for again, in order and before any new one.
    pub fn repeat_writes_in_flight(&mut self) {
        self.unsent.clear();
        for slot in Vec::from_iter(self.assigned().flat_map(|id| self.writes_in_flight(id))) {
            self.ask_to_send(slot);
        }
    }

    fn writes_in_flight(&self, id: PartitionId) -> impl Iterator<Item = Slot> {
        self.partitions.get(id).into_iter().flat_map(move |partition| {
            partition.ledger.unsettled().filter(move |slot| {
                let entry = &self.entries[*slot];
                matches!(entry.state, State::Writing(_))
                    && !partition.failed_writes.contains(&(entry.record.offset, *slot))
            })
        })
    }

    fn ask_to_send(&mut self, slot: Slot) {
        let entry = &self.entries[slot];
        let State::Writing(pending) = &entry.state else { unreachable!("only writes are sent") };
        let succeeded = matches!(*pending.write, Write::Outputs(_));
        let job = entry.job(slot, entry.progress.attempts.saturating_add(succeeded.into()));
        let action = Action::Write(job, pending.write.clone());
        self.unsent.push_back(action);
    }

    pub fn write_finished(&mut self, now: Millis, ticket: Ticket, written: Written) {
        let Some(slot) = self.slot_of(ticket) else { return };
        let (entry, partition) = self.entry_and_partition(slot);
        let State::Writing(mut pending) = std::mem::replace(&mut entry.state, State::Waiting) else {
            unreachable!("each write finishes once");
        };
        partition.in_flight -= 1;
        let was_resend = partition.resend == Resend::InFlight(slot);
        if was_resend {
            partition.resend = Resend::Idle;
        }

        if let Written::Failed(cause) = written {
            pending.failures = pending.failures.saturating_add(1);
            pending.last_error = Some(cause);
            let failures = pending.failures;
            entry.state = State::Writing(pending);
            return self.write_failed(now, slot, failures);
        }

        partition.pending_bytes -= pending.weight;
        let overtaken = entry.lane.is_some_and(|lane| partition.lanes.has_overtaken(lane, slot));
        if was_resend && !partition.is_draining {
            for (_, waiting) in std::mem::take(&mut partition.failed_writes) {
                self.send(waiting);
            }
        }
        self.pending_bytes -= pending.weight;
        self.write_bytes -= pending.weight;

        match (written, &*pending.write) {
            (Written::Acknowledged, _) => self.finish(slot),
            (Written::TooLargeToRetry, Write::Retry { retry_tier, due_at, .. }) => {
                // It waits here as it would have there, and its key goes on likewise.
                self.entries[slot].progress.retry_tier = *retry_tier;
                self.release_lane(slot);
                self.schedule.set_timer(*due_at, Timer::Due(slot));
            }
            (Written::OutputRefused(classified), Write::Outputs(_)) => {
                self.hold_lane(slot);

                self.failed(
                    now,
                    slot,
                    FailedAttempt { should_step_aside: overtaken, follows_success: true, classified },
                );
            }
            (written, write) => unreachable!("{written:?} is no answer to {write:?}"),
        }
    }

    fn write_failed(&mut self, now: Millis, slot: Slot, failures: u32) {
        // Later writes of this key would pass it.
        self.hold_lane(slot);
        let (entry, partition) = self.entry_and_partition(slot);
        partition.failed_writes.insert((entry.record.offset, slot));
        if partition.resend == Resend::Idle {
            partition.resend = Resend::Scheduled;
            let timer = Timer::Resend(entry.partition);
            self.schedule.set_timer(now + RESEND_BACKOFF.after(failures, &mut self.random), timer);
        }
    }

    pub(super) fn resend_first_failed_write(&mut self, id: PartitionId) {
        if let Some(partition) = self.partitions.get_mut(id).filter(|partition| !partition.is_draining)
            && let Some((_, slot)) = partition.failed_writes.pop_first()
        {
            partition.resend = Resend::InFlight(slot);
            self.send(slot);
        }
    }
}
