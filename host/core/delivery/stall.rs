//! The hold after the process has stood still, as under SIGSTOP or in a paused virtual machine.
//!
//! Its partitions may have new owners by now, and its calls must not run beside theirs. A commit settles the
//! question, because the broker takes one only from a member of the group.

use std::collections::BTreeSet;

use super::{Action, Machine};
use crate::record::{ClockReading, Millis, MonotonicTime, OffsetCommits, PartitionId};

/// This is ten commit intervals, and less than any session timeout leaves after a heartbeat.
const MIN_STALL: Millis = 2_000;

/// The length of the stall between two readings, if there was one.
///
/// The monotonic clock may stop with a suspended machine, so a jump of the wall clock counts too. If the clock was
/// only set forward, the mistake costs one commit.
#[inline]
pub(super) fn between(before: ClockReading, after: ClockReading) -> Option<Millis> {
    let gap = (after.monotonic - before.monotonic).max(after.wall.saturating_sub(before.wall));
    (gap >= MIN_STALL).then_some(gap)
}

#[derive(Default)]
pub(super) struct StallGuard {
    woke_at: Option<MonotonicTime>,
    /// A partition that has read nothing yet cannot be committed, so any commit speaks for it.
    awaits_any_commit: bool,
    unconfirmed: BTreeSet<PartitionId>,
}

impl StallGuard {
    pub fn is_holding(&self) -> bool {
        self.awaits_any_commit || !self.unconfirmed.is_empty()
    }

    /// A call that began then was in flight during a stall, so its failure may be no fault of the record.
    pub fn has_stalled_since(&self, began_at: MonotonicTime) -> bool {
        self.woke_at > Some(began_at)
    }

    pub fn forget(&mut self, partition: PartitionId) {
        self.unconfirmed.remove(&partition);
    }
}

impl Machine {
    #[cold]
    pub(super) fn hold_after_stall(&mut self) {
        let commits = self.current_commits();
        let unconfirmed = commits.iter().map(|(id, _)| *id).collect();
        self.stall = StallGuard { woke_at: Some(self.now()), awaits_any_commit: true, unconfirmed };
        if !commits.is_empty() {
            self.outbox.push_back(Action::Commit(commits));
        }
    }

    /// The broker has taken these commits, whose request left at `sent_at`.
    pub fn commit_acknowledged(&mut self, sent_at: MonotonicTime, commits: &OffsetCommits) {
        for (id, commit) in commits {
            self.confirm_claim(*id, commit);
        }
        // A commit that was sent before the stall says nothing.
        if Some(sent_at) >= self.stall.woke_at {
            self.stall.awaits_any_commit = false;
            commits.iter().for_each(|(id, _)| self.stall.forget(*id));
        }
    }
}
