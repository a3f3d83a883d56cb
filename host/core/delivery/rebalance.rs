//! Partitions are given up at a revoke or a stop.
//!
//! A partition first drains: its calls and writes in flight may finish, nothing else starts, and its last checkpoint is
//! written. It is released when all that has finished, or at the deadline.

use super::pending_record::{RecordState, weight};
use super::{Action, Machine};
use crate::record::{MonotonicTime, OffsetCommits, PartitionId};

/// Partitions that the group wants back.
pub(super) struct Revoke {
    partitions: Vec<PartitionId>,
    deadline: MonotonicTime,
    are_lost: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifecycle {
    Running,
    Stopping { deadline: MonotonicTime },
    Closed,
}

impl Machine {
    pub fn assigned(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.iter().map(|(id, _)| id)
    }

    pub fn is_assigned(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some()
    }

    /// An [`Action::Release`] follows, and no other revoke may come before it. Lost partitions may have a new owner
    /// already, so they get no time to drain.
    pub fn revoke(&mut self, partitions: Vec<PartitionId>, are_lost: bool) {
        for id in &partitions {
            if let Some(partition) = self.partitions.get_mut(*id) {
                partition.is_draining = true;
            }
        }
        let deadline = self.now() + if are_lost { 0 } else { self.options.drain_timeout };
        self.revoke = Some(Revoke { partitions, deadline, are_lost });
    }

    /// An [`Action::Close`] follows, once every partition has drained.
    pub fn stop(&mut self) {
        if self.lifecycle == Lifecycle::Running {
            self.lifecycle = Lifecycle::Stopping { deadline: self.now() + self.options.drain_timeout };
            self.partitions.iter_mut().for_each(|(_, partition)| partition.is_draining = true);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.lifecycle != Lifecycle::Running
    }

    #[inline]
    pub(super) fn is_draining(&self) -> bool {
        self.revoke.is_some() || self.is_stopping()
    }

    pub(super) fn next_drain_end(&self) -> Option<MonotonicTime> {
        self.revoke_ends_at().into_iter().chain(self.stop_ends_at()).min()
    }

    /// Begins the last checkpoints, and ends the revoke or the stop once they are written.
    pub(super) fn advance_drain(&mut self) {
        let now = Some(self.now());
        if !self.revoke.as_ref().is_some_and(|revoke| revoke.are_lost) {
            let is_idle = self.revoke_ends_at().into_iter().chain(self.stop_ends_at()).any(|at| Some(at) <= now);
            let draining = self.partitions.iter().filter(|(_, partition)| is_idle && partition.is_draining);
            for id in Vec::from_iter(draining.map(|(id, _)| id)) {
                self.advance_checkpoints(id);
            }
        }
        if self.revoke_ends_at().is_some_and(|at| Some(at) <= now) {
            let revoke = self.revoke.take().expect("it has an end");
            self.release(revoke.partitions);
        } else if self.stop_ends_at().is_some_and(|at| Some(at) <= now) {
            self.close();
        }
    }

    fn revoke_ends_at(&self) -> Option<MonotonicTime> {
        let revoke = self.revoke.as_ref()?;
        Some(if self.is_drained(revoke.partitions.iter().copied()) { self.now() } else { revoke.deadline })
    }

    fn stop_ends_at(&self) -> Option<MonotonicTime> {
        let Lifecycle::Stopping { deadline } = self.lifecycle else { return None };
        Some(if self.is_drained(self.assigned()) { self.now() } else { deadline })
    }

    fn is_drained(&self, ids: impl Iterator<Item = PartitionId>) -> bool {
        ids.filter_map(|id| self.partitions.get(id)).all(|it| it.in_flight == 0 && !it.checkpoints.is_busy())
    }

    fn release(&mut self, partitions: Vec<PartitionId>) {
        // A late checkpoint does no harm, since no commit will point to it.
        let has_writes_in_flight = partitions.iter().any(|id| !self.writes_in_flight(*id).is_empty());
        let commits = self.remove_partitions(&partitions);
        // Writes that are held up would land after those of the partitions' new owners.
        if has_writes_in_flight {
            self.outbox.push_back(Action::AbandonWrites);
        }
        self.outbox.push_back(Action::Release { partitions, commits });
        if has_writes_in_flight {
            self.resend_abandoned_writes();
        }
    }

    fn close(&mut self) {
        let commits = self.remove_partitions(&Vec::from_iter(self.assigned()));
        self.lifecycle = Lifecycle::Closed;
        self.revoke = None;
        self.outbox.push_back(Action::AbandonWrites);
        self.publish_new_flood_hold();
        self.outbox.push_back(Action::Close(commits));
    }

    /// Forgets these partitions, drained or not, and returns their last commits.
    pub(super) fn remove_partitions(&mut self, ids: &[PartitionId]) -> OffsetCommits {
        let gone: Vec<_> = ids.iter().filter_map(|id| Some((*id, self.partitions.remove(*id)?))).collect();
        if gone.is_empty() {
            return Vec::new();
        }
        let is_gone = |id| self.partitions.get(id).is_none();
        self.scheduler.cancel(is_gone, |slot| self.records[slot].partition);
        self.copy_reads.cancel(is_gone);
        self.copy_cache.cancel(is_gone);
        self.recovery_requests.retain(|request| !is_gone(request.partition));
        self.outbox.retain(|action| match action {
            Action::Write(job, _) => !is_gone(job.partition),
            Action::WriteCheckpoint(handle, _) => !is_gone(handle.partition),
            _ => true,
        });
        for (id, partition) in &gone {
            self.stall.forget(*id);
            self.pending_bytes -= partition.pending_bytes;
            for slot in partition.slots() {
                let pending = self.records.remove(slot);
                self.loaded_bytes -= pending.copy.as_ref().map_or(0, |_| weight(&pending.record));
                if let RecordState::Writing(write) = pending.state {
                    self.write_bytes -= write.weight;
                }
            }
        }
        gone.into_iter().filter_map(|(id, partition)| Some((id, partition.checkpoints.committable?))).collect()
    }
}
