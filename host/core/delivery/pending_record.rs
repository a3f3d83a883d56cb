//! One record in memory, from its fetch or its load until it is settled or goes to wait on Kafka.

use std::sync::Arc;

use super::key_queues::KeyQueueId;
use super::retry_progress::RetryProgress;
use super::scheduler::{ReadyQueue, Timer};
use super::waiting_index::{EntryId, queue_key};
use super::writes::PendingWrite;
use super::{Job, Machine, RecordHandle, RefusedOutput};
use crate::checkpoint::{CopyLocation, Position, key_hash};
use crate::record::{MonotonicTime, PartitionId, Record};

/// The index of a [`PendingRecord`] in the machine's slab.
pub type Slot = usize;

/// What a record costs besides its bytes: in the slab, the offset tracker and its key's queue.
pub const OVERHEAD_BYTES: usize = 450;

/// What the failure that a copy carries usually costs, besides its message and its backtrace.
const FAILURE_BYTES: usize = 600;

pub struct PendingRecord {
    pub serial: u64,
    pub partition: PartitionId,
    pub sequence: u64,
    pub position: Position,
    pub record: Arc<Record>,
    /// This is set if the record was loaded from the index, which keeps its entry until the record is settled.
    pub copy: Option<Box<CopyLocation>>,
    pub joined_at: MonotonicTime,
    /// `None` for a record that has no order.
    pub key_queue: Option<KeyQueueId>,
    /// The later records of its key may not start.
    pub blocks_key: bool,
    /// The retry topic has refused it, so it waits in memory.
    pub is_too_large: bool,
    pub progress: Option<Box<RetryProgress>>,
    pub state: RecordState,
}

pub enum RecordState {
    /// It has not had its turn, or the result of its call or its write is just being taken in.
    Queued,
    /// It waits for its due time.
    Backoff,
    /// It waits for a free call.
    Ready,
    Calling(Call),
    Writing(Box<PendingWrite>),
    /// It waits for the classifier's verdict on the refusal.
    OutputRefused {
        refusal: Box<RefusedOutput>,
        classifying_since: Option<MonotonicTime>,
    },
    /// It has finished, but an earlier record of its key is not settled.
    Finished,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub began_at: MonotonicTime,
    pub number: u64,
    /// When it began, a call had succeeded that began after the record's last failure. That it succeeds only later is
    /// not enough, since a call that began during an outage may fail after the recovery.
    pub follows_success: bool,
}

#[inline]
pub fn weight(record: &Record) -> usize {
    let failure = record.hop.as_ref().and_then(|hop| hop.failure.as_ref()).map(|classified| &classified.failure);
    let failure_bytes =
        failure.map_or(0, |it| FAILURE_BYTES + it.message.len() + it.backtrace.as_ref().map_or(0, String::len));
    record.content.size() + OVERHEAD_BYTES + failure_bytes
}

impl PendingRecord {
    pub fn attempts(&self) -> u32 {
        self.progress.as_ref().map_or(0, |progress| progress.attempts)
    }

    pub fn has_failed(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.has_failed())
    }

    pub fn handle(&self, slot: Slot) -> RecordHandle {
        RecordHandle { serial: self.serial, slot }
    }

    #[inline]
    pub fn job(&self, slot: Slot, attempt: u32) -> Job {
        let Self { partition, sequence, .. } = *self;
        Job {
            handle: self.handle(slot),
            partition,
            sequence,
            record: self.record.clone(),
            copy: self.copy.clone(),
            attempt,
            may_be_in_progress: false,
        }
    }
}

impl Machine {
    /// This is the id that the record has in the index, or would have there.
    pub(super) fn entry_id(&self, slot: Slot) -> EntryId {
        let PendingRecord { position, record, .. } = &self.records[slot];
        EntryId { key: queue_key(self.policy.ordering, key_hash(record.content.key()), *position), position: *position }
    }

    pub(super) fn make_ready(&mut self, slot: Slot) {
        let pending = &mut self.records[slot];
        pending.state = RecordState::Ready;
        let queue = match &pending.progress {
            Some(progress) if progress.must_give_up => return self.give_up_by_command(slot),
            Some(progress) if progress.is_suspect() => ReadyQueue::Suspects,
            None if pending.copy.is_none() => {
                ReadyQueue::Untried { partition: pending.partition, offset: pending.record.offset }
            }
            _ => ReadyQueue::Retries,
        };
        self.scheduler.push_ready(queue, slot);
    }

    pub(super) fn make_ready_when_due(&mut self, slot: Slot) {
        let pending = &mut self.records[slot];
        match &pending.progress {
            Some(progress) if progress.due_at > self.clock.monotonic && !progress.must_give_up => {
                pending.state = RecordState::Backoff;
                self.scheduler.set_timer(progress.due_at, Timer::Due(pending.handle(slot)));
            }
            _ => self.make_ready(slot),
        }
    }

    /// The timer may be stale: the record may have been moved, or been made due sooner.
    pub(super) fn end_backoff(&mut self, handle: RecordHandle) {
        let Some(slot) = self.slot_of(handle) else { return };
        let pending = &self.records[slot];
        if matches!(pending.state, RecordState::Backoff)
            && pending.progress.as_ref().is_none_or(|progress| progress.due_at <= self.now())
        {
            self.make_ready(slot);
        }
    }

    /// Call this after taking records out of the state [`RecordState::Ready`] other than by a call.
    pub(super) fn prune_ready_queues(&mut self) {
        self.scheduler.retain_retries(|slot| matches!(self.records[slot].state, RecordState::Ready));
    }

    /// Takes a record out of memory. One that was read from its source then counts as settled there.
    #[inline]
    pub(super) fn remove_record(&mut self, slot: Slot) -> PendingRecord {
        let pending = self.records.remove(slot);
        let partition = self.partitions.get_mut(pending.partition).expect("records go with their partition");
        let weight = weight(&pending.record);
        if pending.progress.is_some() {
            partition.failing.remove(&slot);
        }
        if pending.copy.is_some() {
            partition.loaded.remove(&slot);
            self.loaded_bytes -= weight;
        } else {
            partition.pending_bytes -= weight;
            self.pending_bytes -= weight;
            partition.offsets.settle(pending.record.offset, slot);
        }
        pending
    }
}
