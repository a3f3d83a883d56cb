//! What keeps a route from moving, for whoever reports it.

use std::sync::Arc;

use super::partition::Partition;
use super::pending_record::{RecordState, Slot};
use super::{Machine, Write};
use crate::record::PartitionId;
use crate::record::{Millis, Record};

/// A partition counts as blocked once a write has failed this often, or gone unanswered this long.
const BLOCKED_AFTER_FAILURES: u32 = 5;
const BLOCKED_AFTER: Millis = 10_000;

/// Why the whole route is held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HoldReason {
    Breaker,
    Flood,
    Paused,
}

impl HoldReason {
    pub const ALL: [Self; 3] = [Self::Breaker, Self::Flood, Self::Paused];

    pub fn name(self) -> &'static str {
        ["breaker", "flood", "paused"][self as usize]
    }
}

/// A partition whose commit cannot move, and the record that holds it.
#[derive(Debug)]
pub struct StuckPartition {
    pub partition: PartitionId,
    pub record: Arc<Record>,
    pub reason: StuckReason,
}

#[derive(Debug)]
pub enum StuckReason {
    /// The record's write does not get through. With no cause, Kafka has not answered.
    Blocked { write: Arc<Write>, cause: Option<String> },
    /// The record keeps failing, and can neither be parked nor move to a retry topic.
    Stranded,
    /// The record is failing, and the records behind it have filled `max_pending`.
    FillsMemory,
}

impl Machine {
    pub fn is_held(&self, reason: HoldReason) -> bool {
        match reason {
            HoldReason::Breaker => self.breaker.is_open(),
            HoldReason::Flood => self.flood.is_holding(),
            HoldReason::Paused => self.is_paused,
        }
    }

    /// This reads every unsettled record, so ask seldom.
    pub fn stranded_count(&self) -> usize {
        self.records.iter().filter(|(_, pending)| pending.is_stranded).count()
    }

    /// This reads every unsettled record, so ask seldom.
    pub fn stuck_partitions(&self) -> Vec<StuckPartition> {
        let stuck = |(id, partition): (PartitionId, &Partition)| {
            let unsettled = || partition.offsets.unsettled();
            let (slot, reason) = unsettled()
                .find_map(|slot| Some((slot, self.blocked_write(slot)?)))
                .or_else(|| unsettled().next().and_then(|head| Some((head, self.head_problem(partition, head)?))))?;
            Some(StuckPartition { partition: id, record: self.records[slot].record.clone(), reason })
        };
        self.partitions.iter().filter_map(stuck).collect()
    }

    fn blocked_write(&self, slot: Slot) -> Option<StuckReason> {
        let RecordState::Writing(pending_write) = &self.records[slot].state else { return None };
        (pending_write.failures >= BLOCKED_AFTER_FAILURES || self.now() - pending_write.began_at >= BLOCKED_AFTER).then(
            || StuckReason::Blocked { write: pending_write.write.clone(), cause: pending_write.last_error.clone() },
        )
    }

    fn head_problem(&self, partition: &Partition, head: Slot) -> Option<StuckReason> {
        let pending = &self.records[head];
        if partition.is_paused && pending.attempts > pending.record.retry_state.attempts {
            return Some(StuckReason::FillsMemory);
        }
        pending.is_stranded.then_some(StuckReason::Stranded)
    }
}
