//! One unsettled record, from its turn in its key's queue until it is settled.

use std::sync::Arc;

use super::key_queues::KeyQueueId;
use super::scheduler::{ReadyQueue, Timer};
use super::writes::PendingWrite;
use super::{Job, Machine, RecordHandle, RefusedOutput};
use crate::record::{MonotonicTime, PartitionId, Record};

/// The index of a [`PendingRecord`] in the machine's slab.
pub type Slot = usize;

/// What a record costs besides its bytes: in the slab, the offset tracker and its key's queue.
const OVERHEAD_BYTES: usize = 450;

pub struct PendingRecord {
    pub serial: u64,
    pub partition: PartitionId,
    pub sequence: u64,
    pub record: Arc<Record>,
    /// How many attempts have failed, also before the record came to its retry topic.
    pub attempts: u32,
    pub retry_tier: usize,
    pub first_failure_at: Option<MonotonicTime>,
    /// When its retry topic's delay is over.
    pub due_at: Option<MonotonicTime>,
    pub key_queue: Option<KeyQueueId>,
    /// The later records of its key may not start.
    pub blocks_key: bool,
    /// It is out of attempts, has no retry topic to go to, and may not be parked yet.
    pub is_stranded: bool,
    /// An operator has said that it is at fault.
    pub may_be_parked: bool,
    pub state: RecordState,
}

pub enum RecordState {
    /// It waits for its turn, its due time or a free call.
    Waiting,
    Calling {
        began_at: MonotonicTime,
        is_probe: bool,
        follows_success: bool,
    },
    Writing(Box<PendingWrite>),
    /// It waits for the classifier's verdict on the refusal.
    OutputRefused {
        refusal: Box<RefusedOutput>,
        classifying_since: Option<MonotonicTime>,
    },
    /// It has finished, but an earlier record of its key is not settled.
    Finished,
}

impl PendingRecord {
    pub fn weight(&self) -> usize {
        self.record.content.size() + OVERHEAD_BYTES
    }

    pub fn job(&self, slot: Slot, attempt: u32) -> Job {
        let handle = RecordHandle { serial: self.serial, slot };
        Job { handle, partition: self.partition, sequence: self.sequence, record: self.record.clone(), attempt }
    }
}

impl Machine {
    /// No earlier record of its key blocks this one any more.
    pub(super) fn begin_turn(&mut self, slot: Slot) {
        self.records[slot].blocks_key = true;
        self.make_ready_when_due(slot);
    }

    pub(super) fn make_ready_when_due(&mut self, slot: Slot) {
        match self.records[slot].due_at {
            Some(due_at) => self.scheduler.set_timer(due_at, Timer::Due(slot)),
            None => self.make_ready(slot),
        }
    }

    pub(super) fn make_ready(&mut self, slot: Slot) {
        let queue = match &self.records[slot] {
            PendingRecord { retry_tier: 1.., .. } => ReadyQueue::FromRetryTopic,
            PendingRecord { attempts: 1.., .. } => ReadyQueue::InPlace,
            pending => ReadyQueue::Untried { partition: pending.partition, offset: pending.record.offset },
        };
        self.scheduler.push_ready(queue, slot);
    }

    pub(super) fn block_key(&mut self, slot: Slot) {
        let (pending, partition) = self.record_and_partition(slot);
        if let (Some(queue), false) = (pending.key_queue, pending.blocks_key) {
            pending.blocks_key = true;
            partition.key_queues.block(queue);
        }
    }

    pub(super) fn unblock_key(&mut self, slot: Slot) {
        let (pending, partition) = self.record_and_partition(slot);
        if let (Some(queue), true) = (pending.key_queue, std::mem::take(&mut pending.blocks_key))
            && let Some(next) = partition.key_queues.unblock(queue)
        {
            self.begin_turn(next);
        }
    }

    /// A record settles only after the earlier ones of its key. So if a record is processed again after a restart,
    /// the later records of its key are too, and the newest still runs last.
    pub(super) fn finish(&mut self, slot: Slot) {
        self.unblock_key(slot);
        let pending = &mut self.records[slot];
        pending.state = RecordState::Finished;
        let queue = pending.key_queue;
        let partition = self.partitions.get_mut(pending.partition).expect("records go with their partition");

        let mut unordered = queue.is_none().then_some(slot);
        while let Some(slot) = unordered.take().or_else(|| {
            partition
                .key_queues
                .pop_front_if(queue?, |front| matches!(self.records[front].state, RecordState::Finished))
        }) {
            let settled = self.records.remove(slot);
            partition.offsets.settle(settled.record.offset, slot);
            partition.pending_bytes -= settled.weight();
            self.pending_bytes -= settled.weight();
        }
    }
}
