//! Partitions come and go; their records come in, and their commits go out.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::entry::{Entry, State};
use super::ledger::Ledger;
use super::{Action, Machine, Ordering};
use crate::record::{Checkpoint, PartitionId};
use crate::record::{Millis, Record};

/// With this many records ready to run, reading more gains nothing.
const AMPLE_WORK: usize = 2048;

impl Machine {
    pub fn assign(&mut self, id: PartitionId, committed: Option<Checkpoint>) {
        self.release(&[id]);
        let ledger = Ledger::new(committed.map(|checkpoint| checkpoint.settled).unwrap_or_default());
        self.partitions.get_or_default(id).ledger = ledger;
        self.breaker.rebalanced();
    }

    pub fn assigned(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.iter().map(|(id, _)| id)
    }

    pub fn is_assigned(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some()
    }

    pub fn fetched(&mut self, id: PartitionId, record: Record) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        partition.records_read += 1;
        if partition.ledger.read(record.offset) {
            return;
        }
        let order_key = match self.policy.ordering {
            Ordering::Key => record.content.key().map(|key| FixedState::default().hash_one(key)),
            Ordering::Partition => Some(0),
            Ordering::None => None,
        };
        let slot = self.entries.vacant_key();
        let joined = order_key.map(|key| partition.lanes.join(key, slot));
        self.next_serial += 1;
        let (offset, progress) = (record.offset, record.progress);
        let entry = Entry {
            serial: self.next_serial,
            partition: id,
            place: partition.records_read,
            record: Arc::new(record),
            progress,
            lane: joined.map(|(lane, _)| lane),
            holds_lane: false,
            is_stranded: false,
            may_be_parked: false,
            state: State::Waiting,
        };
        partition.pending_bytes += entry.weight();
        self.pending_bytes += entry.weight();
        self.entries.insert(entry);
        partition.ledger.open(offset, slot);
        if joined.is_none_or(|(_, has_turn)| has_turn) {
            self.begin_turn(slot);
        }
    }

    /// There is nothing more for this route below `next`: another group's record, or transaction markers.
    pub fn advance(&mut self, id: PartitionId, next: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.ledger.advance(next);
        }
    }

    /// The position was no longer in the log, and reading starts again at `next`.
    pub fn repositioned(&mut self, id: PartitionId, next: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.ledger.forget_inherited();
            partition.ledger.advance(next);
        }
    }

    pub fn has_ample_work(&self) -> bool {
        self.schedule.ready_count() >= AMPLE_WORK.max(2 * self.policy.concurrency)
    }

    /// The partitions to pause (`true`) or resume, to keep within `max_pending`.
    ///
    /// Half of it is open to all, and the other half is shared evenly. So a stuck partition cannot take
    /// the room that the others need.
    pub fn take_flow_changes(&mut self) -> Vec<(PartitionId, bool)> {
        let common = self.policy.max_pending / 2;
        let mut changes = Vec::new();
        if self.pending_bytes < common && !self.has_paused {
            return changes;
        }
        let share = (common / self.partitions.iter().count().max(1)).max(1);
        self.has_paused = false;
        for (id, partition) in self.partitions.iter_mut() {
            // Resuming costs a fetch, so wait until there is room for one.
            let slack = if partition.is_paused { 2 } else { 1 };
            let is_full = self.pending_bytes * slack >= common && partition.pending_bytes * slack >= share;
            if is_full != std::mem::replace(&mut partition.is_paused, is_full) {
                changes.push((id, is_full));
            }
            self.has_paused |= is_full;
        }
        changes
    }

    /// The commits that have changed since they were last taken.
    pub fn take_checkpoints(&mut self) -> Vec<(PartitionId, Checkpoint)> {
        let ledgers = self.partitions.iter_mut().map(|(id, partition)| (id, &mut partition.ledger));
        ledgers.filter_map(|(id, ledger)| Some((id, ledger.take_changed().then(|| ledger.checkpoint())??))).collect()
    }

    pub fn all_checkpoints(&self) -> Vec<(PartitionId, Checkpoint)> {
        self.partitions.iter().filter_map(|(id, partition)| Some((id, partition.ledger.checkpoint()?))).collect()
    }

    /// The process has stood still until now. Calls in flight that fail spend no attempt. Gives every commit.
    pub fn stalled(&mut self, now: Millis) -> Vec<(PartitionId, Checkpoint)> {
        self.woke_at = now;
        self.all_checkpoints()
    }

    /// No call starts, since it could run beside those of a partition's new owner.
    pub fn set_in_doubt(&mut self, is_in_doubt: bool) {
        self.is_in_doubt = is_in_doubt;
    }

    /// Starts nothing more on these partitions. A call that fails from now on spends no attempt.
    pub fn drain(&mut self, ids: &[PartitionId]) {
        for id in ids {
            self.partitions.get_mut(*id).into_iter().for_each(|partition| partition.is_draining = true);
        }
    }

    pub fn is_drained(&self, ids: &[PartitionId]) -> bool {
        ids.iter().filter_map(|id| self.partitions.get(*id)).all(|partition| partition.in_flight == 0)
    }

    /// Forgets these partitions, drained or not, and gives their last commits.
    pub fn release(&mut self, ids: &[PartitionId]) -> Vec<(PartitionId, Checkpoint)> {
        let gone: Vec<_> = ids.iter().filter_map(|id| Some((*id, self.partitions.remove(*id)?))).collect();
        if gone.is_empty() {
            return Vec::new();
        }
        let is_gone = |id| self.partitions.get(id).is_none();
        self.schedule.cancel(is_gone, |slot| self.entries[slot].partition);
        self.unsent.retain(|(Action::Call(job) | Action::Write(job, _))| !is_gone(job.partition));
        for (_, partition) in &gone {
            self.pending_bytes -= partition.pending_bytes;
            for slot in partition.ledger.unsettled() {
                if let State::Writing(pending) = self.entries.remove(slot).state {
                    self.write_bytes -= pending.weight;
                }
            }
        }
        self.breaker.rebalanced();
        gone.iter().filter_map(|(id, partition)| Some((*id, partition.ledger.checkpoint()?))).collect()
    }
}
