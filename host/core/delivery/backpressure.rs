//! Partitions are paused when their records fill `max_pending`.

use super::Machine;
use super::partition::Partition;
use crate::record::PartitionId;

/// With this many records ready to run, fetching more gains nothing.
const ENOUGH_READY_RECORDS: usize = 2048;
/// A few fetches arrive after a pause. Below this they would be enough to pause every partition.
const MIN_TOTAL_LIMIT: usize = 16 << 20;

impl Machine {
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
        let share = self.memory_share();
        self.is_memory_full = self.is_over_total_limit();
        self.has_paused_partitions = false;
        for (id, partition) in self.partitions.iter_mut() {
            // Resuming costs a fetch, so wait until there is room for one.
            let slack = if partition.is_paused { 2 } else { 1 };
            let is_over_share = self.pending_bytes * slack >= common && partition.pending_bytes * slack >= share;
            let is_full = is_over_share || self.is_memory_full;
            if is_full != std::mem::replace(&mut partition.is_paused, is_full) {
                changes.push((id, is_full));
            }
            self.has_paused_partitions |= is_full;
        }
        changes
    }

    pub(super) fn memory_share(&self) -> usize {
        (self.policy.max_pending / 2 / self.partitions.iter().count().max(1)).max(1)
    }

    /// One large record is more than a partition's share, so the shares alone would let in one for each partition.
    fn is_over_total_limit(&self) -> bool {
        let limit = self.policy.max_pending.max(MIN_TOTAL_LIMIT);
        let is_stuck =
            |it: &&Partition| !it.failing.is_empty() || !it.failed_writes.is_empty() || it.takeover.is_some();
        let stuck_bytes: usize =
            self.partitions.iter().map(|(_, it)| it).filter(is_stuck).map(|it| it.pending_bytes).sum();
        // Stuck partitions do not count in full, or they would stop the others.
        let counted = self.pending_bytes + self.loaded_bytes - stuck_bytes.min(limit / 2);
        counted >= if self.is_memory_full { limit / 4 * 3 } else { limit }
    }
}
