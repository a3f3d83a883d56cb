//! When offsets are committed. `offset_tracker` works out which.

use super::{Action, Machine};
use crate::record::{Checkpoints, Millis, MonotonicTime};

/// Offsets that have changed are committed this often.
pub const COMMIT_INTERVAL: Millis = 200;
/// All offsets are committed this often, since a broker that has stalled may take an old commit after a newer one.
const RECOMMIT_INTERVAL: Millis = 30_000;

pub(super) struct CommitTimer {
    next_at: MonotonicTime,
    recommit_at: MonotonicTime,
}

impl CommitTimer {
    pub fn new(now: MonotonicTime) -> Self {
        Self { next_at: next_tick(now), recommit_at: now + RECOMMIT_INTERVAL }
    }

    pub fn next_at(&self) -> MonotonicTime {
        self.next_at
    }
}

/// All routes of a process commit on the same ticks, so that an idle process wakes once for all of them.
fn next_tick(now: MonotonicTime) -> MonotonicTime {
    now + (COMMIT_INTERVAL - now.0.rem_euclid(COMMIT_INTERVAL))
}

impl Machine {
    pub(super) fn commit_if_due(&mut self) -> Option<Action> {
        let now = self.now();
        if now < self.commit_timer.next_at {
            return None;
        }
        self.commit_timer.next_at = next_tick(now);
        let mut checkpoints = self.take_changed_checkpoints();
        if now >= self.commit_timer.recommit_at {
            self.commit_timer.recommit_at = now + RECOMMIT_INTERVAL;
            checkpoints = self.all_checkpoints();
        }
        (!checkpoints.is_empty()).then_some(Action::Commit(checkpoints))
    }

    pub(super) fn all_checkpoints(&self) -> Checkpoints {
        self.partitions.iter().filter_map(|(id, partition)| Some((id, partition.offsets.checkpoint()?))).collect()
    }

    fn take_changed_checkpoints(&mut self) -> Checkpoints {
        let mut checkpoints = Checkpoints::new();
        for (id, partition) in self.partitions.iter_mut() {
            if partition.offsets.take_changed() {
                checkpoints.extend(partition.offsets.checkpoint().map(|checkpoint| (id, checkpoint)));
            }
        }
        checkpoints
    }
}
