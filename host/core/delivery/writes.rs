//! Writes to Kafka, and their resends. A record is not settled until its write is acknowledged.

use std::sync::Arc;

use super::partition::Resend;
use super::pending_record::{RecordState, Slot};
use super::scheduler::Timer;
use super::{Action, Backoff, Machine, RecordHandle, RefusedOutput, Write, WriteResult};
use crate::record::{Content, MonotonicTime, Output, PartitionId};

pub(super) const RESEND_BACKOFF: Backoff = Backoff { initial: 100, max: 5_000, jitter: 0.2 };
/// This covers a usual block of headers, and what the producer keeps for each record.
const EVIDENCE_BYTES: usize = 2048;
const FOLLOWER_HEADER_BYTES: usize = 700;
const OUTPUT_OVERHEAD_BYTES: usize = 400;

pub(super) struct PendingWrite {
    pub write: Arc<Write>,
    pub began_at: MonotonicTime,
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
            Self::Copy { evidence: None, .. } => original.size() + FOLLOWER_HEADER_BYTES,
            _ => original.size() + EVIDENCE_BYTES,
        }
    }

    /// The record is not finished by it, but goes on to wait.
    fn is_move(&self) -> bool {
        matches!(self, Self::Retry { .. } | Self::Copy { .. })
    }
}

impl Machine {
    /// The key's next record does not wait for the acknowledgement, because the producer keeps writes in order.
    pub(super) fn start_write(&mut self, slot: Slot, write: Write) {
        let began_at = self.now();
        let is_move = write.is_move();
        let (pending, partition) = self.record_and_partition(slot);
        if !is_move && pending.progress.is_some() {
            partition.failing.remove(&slot);
        }
        let weight = write.weight(&pending.record.content);
        let write = PendingWrite { write: Arc::new(write), began_at, failures: 0, last_error: None, weight };
        pending.state = RecordState::Writing(Box::new(write));
        partition.pending_bytes += weight;
        self.pending_bytes += weight;
        self.write_bytes += weight;
        self.send(slot);
        if !is_move {
            self.unblock_key(slot);
        }
    }

    /// Must follow every [`Action::Write`], once, unless an [`Action::AbandonWrites`] comes first.
    pub fn write_finished(&mut self, handle: RecordHandle, result: WriteResult) {
        let Some(slot) = self.slot_of(handle) else { return };
        let (pending, partition) = self.record_and_partition(slot);
        let RecordState::Writing(mut write) = std::mem::replace(&mut pending.state, RecordState::Queued) else {
            unreachable!("each write finishes once");
        };
        partition.in_flight -= 1;
        let was_resend = partition.resend == Resend::InFlight(slot);
        if was_resend {
            partition.resend = Resend::Idle;
        }

        if let WriteResult::Failed(cause) = result {
            write.failures = write.failures.saturating_add(1);
            write.last_error = Some(cause);
            let failures = write.failures;
            pending.state = RecordState::Writing(write);
            return self.write_failed(slot, failures);
        }

        partition.pending_bytes -= write.weight;
        if was_resend && !partition.is_draining {
            for (_, waiting) in std::mem::take(&mut partition.failed_writes) {
                self.send(waiting);
            }
        }
        self.pending_bytes -= write.weight;
        self.write_bytes -= write.weight;

        match (result, &*write.write) {
            (WriteResult::Acknowledged, write) if !write.is_move() => self.finish(slot),
            (WriteResult::Copied(copy, read_back), write) => self.copied(slot, write, copy, read_back),
            (WriteResult::TooLargeToRetry, write) => self.too_large_to_copy(slot, write),
            (WriteResult::OutputRefused(reason), Write::Outputs(outputs)) => {
                let processor = outputs.iter().find_map(|output| output.label.clone());
                let refusal = Box::new(RefusedOutput { reason, processor });
                self.records[slot].state = RecordState::OutputRefused { refusal, classifying_since: None };
                self.block_key(slot);
                self.scheduler.push_refused_output(slot);
            }
            (result, write) => unreachable!("{result:?} is no answer to {write:?}"),
        }
        if self.has_more_to_move && self.write_bytes == 0 {
            self.move_waiting_records();
        }
    }

    /// The partitions that stay share the producer, so they send their writes again: in order, and before any new one.
    pub(super) fn resend_abandoned_writes(&mut self) {
        for id in Vec::from_iter(self.assigned()) {
            for slot in self.writes_in_flight(id) {
                self.push_write_action(slot);
            }
            if self.partitions.get(id).is_some_and(|partition| partition.checkpoints.is_in_flight()) {
                self.send_checkpoint(id);
            }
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

    /// The records are in the order of their positions.
    pub(super) fn writes_in_flight(&self, id: PartitionId) -> Vec<Slot> {
        let Some(partition) = self.partitions.get(id) else { return Vec::new() };
        let mut slots = Vec::from_iter(partition.slots().filter(|slot| {
            let pending = &self.records[*slot];
            matches!(pending.state, RecordState::Writing(_))
                && !partition.failed_writes.contains(&(pending.position, *slot))
        }));
        slots.sort_by_key(|slot| self.records[*slot].position);
        slots
    }

    fn send(&mut self, slot: Slot) {
        let (_, partition) = self.record_and_partition(slot);
        partition.in_flight += 1;
        self.push_write_action(slot);
    }

    fn push_write_action(&mut self, slot: Slot) {
        let pending = &self.records[slot];
        let RecordState::Writing(write) = &pending.state else { unreachable!("only writes are sent") };
        let succeeded = matches!(*write.write, Write::Outputs(_));
        let job = pending.job(slot, pending.attempts().saturating_add(succeeded.into()));
        self.outbox.push_back(Action::Write(job, write.write.clone()));
    }

    fn write_failed(&mut self, slot: Slot, failures: u32) {
        // Later writes of this key would pass it. A record that is being moved has not let them start.
        if !matches!(&self.records[slot].state, RecordState::Writing(write) if write.write.is_move()) {
            self.block_key(slot);
        }
        let (pending, partition) = self.record_and_partition(slot);
        partition.failed_writes.insert((pending.position, slot));
        if partition.resend == Resend::Idle {
            partition.resend = Resend::Scheduled;
            let timer = Timer::Resend(pending.partition);
            let resend_at = self.now() + RESEND_BACKOFF.after(failures, &mut self.random);
            self.scheduler.set_timer(resend_at, timer);
        }
    }
}
