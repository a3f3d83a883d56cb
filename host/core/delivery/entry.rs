//! One unsettled record, and its way through its lane to settlement.

use std::sync::Arc;

use super::lanes::LaneId;
use super::schedule::{Queue, Timer};
use super::writes::PendingWrite;
use super::{Job, Machine, Ticket};
use crate::record::PartitionId;
use crate::record::{Millis, Record, RetryState};

pub type Slot = usize;

/// What an entry costs besides its record's bytes, in the slab, the ledger and its lane.
const OVERHEAD_BYTES: usize = 450;

pub struct Entry {
    pub serial: u64,
    pub partition: PartitionId,
    pub place: u64,
    pub record: Arc<Record>,
    pub progress: RetryState,
    pub lane: Option<LaneId>,
    /// The records behind it in its lane may not start.
    pub holds_lane: bool,
    /// Out of attempts, with no retry topic to go to, and not to be parked yet.
    pub is_stranded: bool,
    /// An operator has said that it is at fault.
    pub may_be_parked: bool,
    pub state: State,
}

pub enum State {
    /// For its turn, its time or a free call.
    Waiting,
    Calling {
        since: Millis,
        is_probe: bool,
        follows_success: bool,
    },
    Writing(Box<PendingWrite>),
    /// Finished, behind an unsettled record of its lane.
    Done,
}

impl Entry {
    pub fn weight(&self) -> usize {
        self.record.content.size() + OVERHEAD_BYTES
    }

    pub fn job(&self, slot: Slot, attempt: u32) -> Job {
        let ticket = Ticket { serial: self.serial, slot };
        Job { ticket, partition: self.partition, place: self.place, record: self.record.clone(), attempt }
    }
}

impl Machine {
    /// Nothing in the record's lane is before it any more.
    pub(super) fn begin_turn(&mut self, slot: Slot) {
        let entry = &mut self.entries[slot];
        entry.holds_lane = true;
        match entry.record.due_at {
            Some(due_at) => self.schedule.set_timer(due_at, Timer::Due(slot)),
            None => self.make_ready(slot),
        }
    }

    pub(super) fn make_ready(&mut self, slot: Slot) {
        let entry = &self.entries[slot];
        let queue = match entry.progress {
            RetryState { retry_tier: 1.., .. } => Queue::FromRetryTopic,
            RetryState { attempts: 1.., .. } => Queue::InPlace,
            _ => Queue::Fresh { partition: entry.partition, offset: entry.record.offset },
        };
        self.schedule.push_ready(queue, slot);
    }

    pub(super) fn hold_lane(&mut self, slot: Slot) {
        let (entry, partition) = self.entry_and_partition(slot);
        if let (Some(lane), false) = (entry.lane, entry.holds_lane) {
            entry.holds_lane = true;
            partition.lanes.hold(lane);
        }
    }

    pub(super) fn release_lane(&mut self, slot: Slot) {
        let (entry, partition) = self.entry_and_partition(slot);
        if let (Some(lane), true) = (entry.lane, std::mem::take(&mut entry.holds_lane))
            && let Some(next) = partition.lanes.release(lane)
        {
            self.begin_turn(next);
        }
    }

    /// A record settles only after those before it in its lane. Otherwise a restart could repeat an
    /// older record of a key and not the newer one, and the older would have the last word.
    pub(super) fn finish(&mut self, slot: Slot) {
        self.release_lane(slot);
        let entry = &mut self.entries[slot];
        entry.state = State::Done;
        let (id, lane) = (entry.partition, entry.lane);
        let partition = self.partitions.get_mut(id).expect("entries go with their partition");

        let mut unlaned = lane.is_none().then_some(slot);
        while let Some(slot) = unlaned
            .take()
            .or_else(|| partition.lanes.pop_front_if(lane?, |front| matches!(self.entries[front].state, State::Done)))
        {
            let entry = self.entries.remove(slot);
            partition.ledger.settle(entry.record.offset, slot);
            partition.pending_bytes -= entry.weight();
            self.pending_bytes -= entry.weight();
        }
    }
}
