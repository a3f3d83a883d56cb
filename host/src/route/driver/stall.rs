//! A process that has stood still, as under SIGSTOP or in a paused virtual machine.
//!
//! Its partitions may have new owners by now. A commit tells: the broker takes one only from a member.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Driver;
use crate::clock::now;
use crate::kafka::CommitNews;
use crate::record::{Millis, PartitionId};

/// Ten ticks, and less than any session timeout leaves after a heartbeat.
const STALL: Millis = 2_000;

#[derive(Default)]
pub struct Doubt {
    last_seen_at: Option<Millis>,
    woke_at: Option<Instant>,
    /// Partitions that have read nothing yet cannot be committed, so any commit speaks for them.
    awaits_any_commit: bool,
    partitions: BTreeSet<PartitionId>,
}

impl Driver {
    /// The time. Each start and end of a call takes it from here, so that a stall is noticed first.
    pub(super) fn now(&mut self) -> Millis {
        let now = now();
        if let Some(gap) = self.doubt.last_seen_at.replace(now).map(|before| now - before).filter(|gap| *gap >= STALL) {
            self.stalled(now, gap);
        }
        now
    }

    #[cold]
    fn stalled(&mut self, now: Millis, gap: Millis) {
        tracing::warn!(
            route = self.route.name,
            for_ms = gap,
            "the process stood still, so calls wait for the next commit"
        );
        let checkpoints = self.machine.stalled(now);
        (self.doubt.woke_at, self.doubt.awaits_any_commit) = (Some(Instant::now()), true);
        self.doubt.partitions = checkpoints.iter().map(|(id, _)| *id).collect();
        self.machine.set_in_doubt(true);
        self.consumer.commit(checkpoints);
    }

    pub(super) fn settle_doubt(&mut self, news: &CommitNews) {
        let Doubt { woke_at, awaits_any_commit, partitions: doubted, .. } = &mut self.doubt;
        match news {
            // One that was sent before the stall says nothing.
            CommitNews::Made { checkpoints, sent_at, .. } if Some(*sent_at) >= *woke_at => {
                *awaits_any_commit = false;
                checkpoints.iter().for_each(|(id, _)| _ = doubted.remove(id))
            }
            CommitNews::Ended(partitions) => doubted.retain(|id| !partitions.contains(id)),
            _ => {}
        }
        self.machine.set_in_doubt(*awaits_any_commit || !doubted.is_empty());
    }
}
