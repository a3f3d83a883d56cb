//! Writes to Kafka, and their resends. A record is not settled until its write is acknowledged.

use std::sync::Arc;

use super::partition::Resend;
use super::pending_record::{RecordState, Slot};
use super::scheduler::Timer;
use super::{Action, Backoff, Machine, RecordHandle, RefusedOutput, Write, WriteResult};
use crate::record::{Content, MonotonicTime, Output, PartitionId};

const RESEND_BACKOFF: Backoff = Backoff { initial: 100, max: 5_000, jitter: 0.2 };
/// This covers a usual block of headers, and what the producer keeps for each record.
const EVIDENCE_BYTES: usize = 2048;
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
            _ => original.size() + EVIDENCE_BYTES,
        }
    }
}

impl Machine {
    /// The key's next record does not wait for the acknowledgement, because the producer keeps writes in order.
    ///
    /// It does wait for a move to a retry topic. After a crash before that lands, the record would run on its source
    /// again, behind the later ones.
    pub(super) fn start_write(&mut self, slot: Slot, write: Write) {
        let began_at = self.now();
        let is_move = matches!(write, Write::Retry { .. });
        let (pending, partition) = self.record_and_partition(slot);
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
        let RecordState::Writing(mut write) = std::mem::replace(&mut pending.state, RecordState::Waiting) else {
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
            (WriteResult::Acknowledged, _) => self.finish(slot),
            (WriteResult::TooLargeToRetry, Write::Retry { retry_tier, .. }) => {
                // The record waits here as it would have there, and its key goes on likewise.
                self.records[slot].retry_tier = *retry_tier;
                self.unblock_key(slot);
                self.make_ready_when_due(slot);
            }
            (WriteResult::OutputRefused(reason), Write::Outputs(outputs)) => {
                let processor = outputs.iter().find_map(|output| output.label.clone());
                let refusal = Box::new(RefusedOutput { reason, processor });
                self.records[slot].state = RecordState::OutputRefused { refusal, classifying_since: None };
                self.block_key(slot);
                self.scheduler.push_refused_output(slot);
            }
            (result, write) => unreachable!("{result:?} is no answer to {write:?}"),
        }
    }

    /// The partitions that stay share the producer, so they send their writes again: in order, and before any new one.
    pub(super) fn resend_abandoned_writes(&mut self) {
        for slot in Vec::from_iter(self.assigned().flat_map(|id| self.writes_in_flight(id))) {
            self.push_write_action(slot);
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

    pub(super) fn writes_in_flight(&self, id: PartitionId) -> impl Iterator<Item = Slot> {
        self.partitions.get(id).into_iter().flat_map(move |partition| {
            partition.offsets.unsettled().filter(move |slot| {
                let pending = &self.records[*slot];
                matches!(pending.state, RecordState::Writing(_))
                    && !partition.failed_writes.contains(&(pending.record.offset, *slot))
            })
        })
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
        let job = pending.job(slot, pending.attempts.saturating_add(succeeded.into()));
        self.outbox.push_back(Action::Write(job, write.write.clone()));
    }

    fn write_failed(&mut self, slot: Slot, failures: u32) {
        // Later writes of this key would pass it.
        self.block_key(slot);
        let (pending, partition) = self.record_and_partition(slot);
        partition.failed_writes.insert((pending.record.offset, slot));
        if partition.resend == Resend::Idle {
            partition.resend = Resend::Scheduled;
            let timer = Timer::Resend(pending.partition);
            let resend_at = self.now() + RESEND_BACKOFF.after(failures, &mut self.random);
            self.scheduler.set_timer(resend_at, timer);
        }
    }
}
