//! What keeps a route from moving, for whoever reports it.

use std::sync::Arc;

use super::entry::{Slot, State};
use super::partition::Partition;
use super::{Machine, Write};
use crate::record::PartitionId;
use crate::record::{Millis, Record};

/// A partition counts as blocked once a write has failed this often, or gone unanswered this long.
const BLOCKED_AFTER_FAILURES: u32 = 5;
const BLOCKED_AFTER: Millis = 10_000;

/// Why the whole route is held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Breaker,
    Flood,
    Paused,
}

impl Hold {
    pub const ALL: [Self; 3] = [Self::Breaker, Self::Flood, Self::Paused];

    pub fn name(self) -> &'static str {
        ["breaker", "flood", "paused"][self as usize]
    }
}

#[derive(Debug)]
pub struct StuckPartition {
    pub partition: PartitionId,
    pub record: Arc<Record>,
    pub trouble: StuckReason,
}

#[derive(Debug)]
pub enum StuckReason {
    /// Its write does not get through. With no cause, Kafka has not answered.
    Blocked { write: Arc<Write>, cause: Option<String> },
    /// It keeps failing, and can neither be parked nor step aside.
    Stranded,
    /// It is failing, and the records behind it have filled `max_pending`.
    FillsMemory,
}

impl Machine {
    pub fn is_held(&self, by: Hold) -> bool {
        match by {
            Hold::Breaker => self.breaker.is_open(),
            Hold::Flood => self.flood.is_holding(),
            Hold::Paused => self.is_paused,
        }
    }

    /// This reads every unsettled record too.
    pub fn stranded_count(&self) -> usize {
        self.entries.iter().filter(|(_, entry)| entry.is_stranded).count()
    }

    /// At most one for each partition. This reads every unsettled record, so ask seldom.
    pub fn obstacles(&self, now: Millis) -> Vec<StuckPartition> {
        let obstacle = |(id, partition): (PartitionId, &Partition)| {
            let unsettled = || partition.ledger.unsettled();
            let (slot, trouble) = unsettled()
                .find_map(|slot| Some((slot, self.blockage(now, slot)?)))
                .or_else(|| unsettled().next().and_then(|head| Some((head, self.head_trouble(partition, head)?))))?;
            Some(StuckPartition { partition: id, record: self.entries[slot].record.clone(), trouble })
        };
        self.partitions.iter().filter_map(obstacle).collect()
    }

    fn blockage(&self, now: Millis, slot: Slot) -> Option<StuckReason> {
        let State::Writing(pending) = &self.entries[slot].state else { return None };
        (pending.failures >= BLOCKED_AFTER_FAILURES || now - pending.since >= BLOCKED_AFTER)
            .then(|| StuckReason::Blocked { write: pending.write.clone(), cause: pending.last_error.clone() })
    }

    fn head_trouble(&self, partition: &Partition, head: Slot) -> Option<StuckReason> {
        let entry = &self.entries[head];
        if partition.is_paused && entry.progress.attempts > entry.record.progress.attempts {
            return Some(StuckReason::FillsMemory);
        }
        entry.is_stranded.then_some(StuckReason::Stranded)
    }
}
