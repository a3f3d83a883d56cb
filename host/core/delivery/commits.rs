//! When offsets are committed. `offset_tracker` and `checkpoints` work out which.

use super::{Action, Machine};
use crate::record::{Millis, MonotonicTime, OffsetCommits};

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
    pub(super) fn commit_what_has_changed(&mut self) {
        let now = self.now();
        self.commit_timer.next_at = next_tick(now);
        let is_recommit_due = now >= self.commit_timer.recommit_at;
        if is_recommit_due {
            self.commit_timer.recommit_at = now + RECOMMIT_INTERVAL;
        }
        let commits = self.take_commits(is_recommit_due);
        if !commits.is_empty() {
            self.outbox.push_back(Action::Commit(commits));
        }
    }

    /// Returns what may be committed for every partition, also where it has not changed.
    pub(super) fn current_commits(&mut self) -> OffsetCommits {
        self.take_commits(true)
    }

    fn take_commits(&mut self, also_unchanged: bool) -> OffsetCommits {
        let mut commits = OffsetCommits::new();
        for id in Vec::from_iter(self.assigned()) {
            self.advance_checkpoints(id);
            let writer = &mut self.partitions.get_mut(id).expect("the partition is assigned").checkpoints;
            if std::mem::take(&mut writer.is_unsent) || also_unchanged {
                commits.extend(writer.committable.clone().map(|commit| (id, commit)));
            }
        }
        commits
    }
}
