//! Partitions are assigned, and are given up at a revoke or a stop.
//!
//! A partition first drains: its calls and writes in flight may finish, and nothing else starts. It is released when
//! they have finished, or at the deadline.

use super::offset_tracker::OffsetTracker;
use super::pending_record::RecordState;
use super::{Action, Machine};
use crate::record::{Checkpoint, Checkpoints, MemberRole, MonotonicTime, PartitionId};

/// Partitions that the group wants back from one member.
pub(super) struct Revoke {
    member: MemberRole,
    partitions: Vec<PartitionId>,
    deadline: MonotonicTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifecycle {
    Running,
    Stopping { deadline: MonotonicTime },
    Closed,
}

impl Machine {
    pub fn assign(&mut self, id: PartitionId, committed: Option<Checkpoint>) {
        self.remove_partitions(&[id]);
        let partition = self.partitions.get_or_default(id);
        partition.offsets = OffsetTracker::new(committed.map(|checkpoint| checkpoint.settled).unwrap_or_default());
        partition.is_draining = self.lifecycle != Lifecycle::Running;
        self.breaker.rebalanced();
    }

    pub fn assigned(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.iter().map(|(id, _)| id)
    }

    pub fn is_assigned(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some()
    }

    /// An [`Action::Release`] follows. Lost partitions may have a new owner already, so they get no time to drain.
    pub fn revoke(&mut self, member: MemberRole, partitions: Vec<PartitionId>, are_lost: bool) {
        for id in &partitions {
            if let Some(partition) = self.partitions.get_mut(*id) {
                partition.is_draining = true;
            }
        }
        let deadline = self.now() + if are_lost { 0 } else { self.drain_timeout };
        self.revokes.push(Revoke { member, partitions, deadline });
    }

    /// An [`Action::Close`] follows, once every partition has drained.
    pub fn stop(&mut self) {
        if self.lifecycle == Lifecycle::Running {
            self.lifecycle = Lifecycle::Stopping { deadline: self.now() + self.drain_timeout };
            self.partitions.iter_mut().for_each(|(_, partition)| partition.is_draining = true);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.lifecycle != Lifecycle::Running
    }

    pub(super) fn is_draining(&self) -> bool {
        !self.revokes.is_empty() || self.is_stopping()
    }

    pub(super) fn next_drain_end(&self) -> Option<MonotonicTime> {
        self.revokes.iter().map(|revoke| self.revoke_ends_at(revoke)).chain(self.stop_ends_at()).min()
    }

    /// Ends at most one revoke, or the stop.
    pub(super) fn end_finished_drain(&mut self) {
        if let Some(index) = self.revokes.iter().position(|revoke| self.revoke_ends_at(revoke) <= self.now()) {
            let revoke = self.revokes.remove(index);
            self.release(revoke);
        } else if self.stop_ends_at().is_some_and(|at| at <= self.now()) {
            self.close();
        }
    }

    fn revoke_ends_at(&self, revoke: &Revoke) -> MonotonicTime {
        if self.is_drained(revoke.partitions.iter().copied()) { self.now() } else { revoke.deadline }
    }

    fn stop_ends_at(&self) -> Option<MonotonicTime> {
        let Lifecycle::Stopping { deadline } = self.lifecycle else { return None };
        Some(if self.is_drained(self.assigned()) { self.now() } else { deadline })
    }

    fn is_drained(&self, ids: impl Iterator<Item = PartitionId>) -> bool {
        ids.filter_map(|id| self.partitions.get(id)).all(|partition| partition.in_flight == 0)
    }

    fn release(&mut self, Revoke { member, partitions, .. }: Revoke) {
        let has_writes_in_flight = partitions.iter().any(|id| self.writes_in_flight(*id).next().is_some());
        let checkpoints = self.remove_partitions(&partitions);
        // Writes that are held up would land after those of the partitions' new owners.
        if has_writes_in_flight {
            self.outbox.push_back(Action::AbandonWrites);
        }
        self.outbox.push_back(Action::Release { member, partitions, checkpoints });
        if has_writes_in_flight {
            self.resend_abandoned_writes();
        }
    }

    fn close(&mut self) {
        let checkpoints = self.remove_partitions(&Vec::from_iter(self.assigned()));
        self.lifecycle = Lifecycle::Closed;
        self.revokes.clear();
        self.outbox.push_back(Action::AbandonWrites);
        self.publish_new_flood_hold();
        self.outbox.push_back(Action::Close(checkpoints));
    }

    /// Forgets these partitions, drained or not, and returns their last commits.
    fn remove_partitions(&mut self, ids: &[PartitionId]) -> Checkpoints {
        let gone: Vec<_> = ids.iter().filter_map(|id| Some((*id, self.partitions.remove(*id)?))).collect();
        if gone.is_empty() {
            return Vec::new();
        }
        let is_gone = |id| self.partitions.get(id).is_none();
        self.scheduler.cancel(is_gone, |slot| self.records[slot].partition);
        self.outbox.retain(|action| !matches!(action, Action::Write(job, _) if is_gone(job.partition)));
        for (id, partition) in &gone {
            self.stall.forget(*id);
            self.pending_bytes -= partition.pending_bytes;
            for slot in partition.offsets.unsettled() {
                if let RecordState::Writing(write) = self.records.remove(slot).state {
                    self.write_bytes -= write.weight;
                }
            }
        }
        self.breaker.rebalanced();
        gone.iter().filter_map(|(id, partition)| Some((*id, partition.offsets.checkpoint()?))).collect()
    }
}
