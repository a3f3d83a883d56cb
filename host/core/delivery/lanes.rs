//! Order within one partition: the records of a lane take turns.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};

use foldhash::fast::FixedState;
use slab::Slab;

use super::entry::Slot;

/// Names a lane while it has members.
pub type LaneId = usize;

#[derive(Default)]
pub struct Lanes {
    /// By a key's hash. Keys that collide share a lane, which costs speed and never order.
    ids: HashMap<u64, LaneId, FixedState>,
    lanes: Slab<Lane>,
}

/// Its members are unsettled, and in offset order.
struct Lane {
    key: u64,
    /// Apart, since most lanes never have a second member, and then allocate nothing.
    front: Slot,
    behind: VecDeque<Slot>,
    /// How many members have had their turn.
    started: usize,
    /// How many members keep the next from starting.
    holds: usize,
}

impl Lane {
    fn member(&self, place: usize) -> Option<Slot> {
        place.checked_sub(1).map_or(Some(self.front), |place| self.behind.get(place).copied())
    }

    fn next_turn(&mut self) -> Option<Slot> {
        let next = self.member(self.started).filter(|_| self.holds == 0)?;
        self.started += 1;
        self.holds += 1;
        Some(next)
    }
}

impl Lanes {
    /// Also says whether it is the newcomer's turn at once. A turn comes with a hold on the lane.
    pub fn join(&mut self, key: u64, slot: Slot) -> (LaneId, bool) {
        match self.ids.entry(key) {
            Entry::Occupied(id) => {
                let lane = &mut self.lanes[*id.get()];
                lane.behind.push_back(slot);
                (*id.get(), lane.next_turn().is_some())
            }
            Entry::Vacant(id) => {
                let lane = Lane { key, front: slot, behind: VecDeque::new(), started: 1, holds: 1 };
                (*id.insert(self.lanes.insert(lane)), true)
            }
        }
    }

    pub fn hold(&mut self, lane: LaneId) {
        self.lanes[lane].holds += 1;
    }

    /// Gives up one hold, and says whose turn it now is.
    pub fn release(&mut self, lane: LaneId) -> Option<Slot> {
        let lane = &mut self.lanes[lane];
        lane.holds -= 1;
        lane.next_turn()
    }

    /// A later member has had its turn.
    pub fn has_overtaken(&self, lane: LaneId, slot: Slot) -> bool {
        let lane = &self.lanes[lane];
        lane.started.checked_sub(1).and_then(|last| lane.member(last)) != Some(slot)
    }

    /// The lane ends with its last member.
    pub fn pop_front_if(&mut self, id: LaneId, is_done: impl FnOnce(Slot) -> bool) -> Option<Slot> {
        let lane = self.lanes.get_mut(id).filter(|lane| is_done(lane.front))?;
        let front = lane.front;
        match lane.behind.pop_front() {
            Some(next) => (lane.front, lane.started) = (next, lane.started - 1),
            None => _ = self.ids.remove(&self.lanes.remove(id).key),
        }
        Some(front)
    }
}
