//! Fetched records come in, and partitions are paused when they fill `max_pending`.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::pending_record::{PendingRecord, RecordState};
use super::{Machine, Ordering};
use crate::record::{PartitionId, Record};

/// With this many records ready to run, fetching more gains nothing.
const ENOUGH_READY_RECORDS: usize = 2048;

impl Machine {
    pub fn fetched(&mut self, id: PartitionId, record: Record) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        partition.records_read += 1;
        if partition.offsets.read(record.offset) {
            return;
        }
        let order_key = match self.policy.ordering {
            Ordering::Key => record.content.key().map(|key| FixedState::default().hash_one(key)),
            Ordering::Partition => Some(0),
            Ordering::None => None,
        };
        let slot = self.records.vacant_key();
        let joined = order_key.map(|key| partition.key_queues.join(key, slot));
        partition.offsets.add_unsettled(record.offset, slot);
        self.next_serial += 1;
        let pending = PendingRecord {
            serial: self.next_serial,
            partition: id,
            sequence: partition.records_read,
            attempts: record.retry_state.attempts,
            retry_tier: record.retry_state.retry_tier,
            first_failure_at: record.retry_state.first_failure_at.map(|at| self.clock.to_monotonic(at)),
            due_at: record.due_at.map(|at| self.clock.to_monotonic(at)),
            record: Arc::new(record),
            key_queue: joined.map(|(queue, _)| queue),
            blocks_key: false,
            is_stranded: false,
            may_be_parked: false,
            state: RecordState::Waiting,
        };
        partition.pending_bytes += pending.weight();
        self.pending_bytes += pending.weight();
        self.records.insert(pending);
        if joined.is_none_or(|(_, has_turn)| has_turn) {
            self.begin_turn(slot);
        }
    }

    /// There is nothing more for this route below `next`: only another group's record, or transaction markers.
    pub fn advance(&mut self, id: PartitionId, next: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.offsets.advance(next);
        }
    }

    /// The position was no longer in the log, and reading starts again at `next`.
    pub fn repositioned(&mut self, id: PartitionId, next: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.offsets.forget_inherited();
            partition.offsets.advance(next);
        }
    }

    pub fn has_enough_ready_records(&self) -> bool {
        self.scheduler.ready_count() >= ENOUGH_READY_RECORDS.max(2 * self.policy.concurrency)
    }

    /// The partitions to pause (`true`) or resume, to keep within `max_pending`.
    ///
    /// Half of it is open to all, and the other half is shared evenly. So a stuck partition cannot take
    /// the room that the others need.
    pub fn take_pause_changes(&mut self) -> Vec<(PartitionId, bool)> {
        let common = self.policy.max_pending / 2;
        let mut changes = Vec::new();
        if self.pending_bytes < common && !self.has_paused_partitions {
            return changes;
        }
        let share = (common / self.partitions.iter().count().max(1)).max(1);
        self.has_paused_partitions = false;
        for (id, partition) in self.partitions.iter_mut() {
            // Resuming costs a fetch, so wait until there is room for one.
            let slack = if partition.is_paused { 2 } else { 1 };
            let is_full = self.pending_bytes * slack >= common && partition.pending_bytes * slack >= share;
            if is_full != std::mem::replace(&mut partition.is_paused, is_full) {
                changes.push((id, is_full));
            }
            self.has_paused_partitions |= is_full;
        }
        changes
    }
}
