//! Order within one partition: the records of a lane take turns.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};

use foldhash::fast::FixedState;

use super::entry::Slot;

/// A key's hash. Keys that collide share a lane, which costs speed and never order.
pub type LaneId = u64;

#[derive(Default)]
pub struct Lanes(HashMap<LaneId, Lane, FixedState>);

#[derive(Default)]
struct Lane {
    /// Unsettled, in offset order.
    members: VecDeque<Slot>,
    /// How many members have had their turn.
    started: usize,
    /// How many members keep the next from starting.
    holds: usize,
}

impl Lane {
    fn next_turn(&mut self) -> Option<Slot> {
        let next = *self.members.get(self.started).filter(|_| self.holds == 0)?;
        self.started += 1;
        self.holds += 1;
        Some(next)
    }
}

impl Lanes {
    /// Whether it is the newcomer's turn at once. A turn comes with a hold on the lane.
    pub fn join(&mut self, lane: LaneId, slot: Slot) -> bool {
        let lane = self.0.entry(lane).or_default();
        lane.members.push_back(slot);
        lane.next_turn().is_some()
    }

    pub fn hold(&mut self, lane: LaneId) {
        self.0.entry(lane).and_modify(|lane| lane.holds += 1);
    }

    /// Gives up one hold, and says whose turn it now is.
    pub fn release(&mut self, lane: LaneId) -> Option<Slot> {
        let lane = self.0.get_mut(&lane)?;
        lane.holds -= 1;
        lane.next_turn()
    }

    /// A later member has had its turn.
    pub fn has_overtaken(&self, lane: LaneId, slot: Slot) -> bool {
        self.0.get(&lane).is_some_and(|lane| lane.members.get(lane.started.wrapping_sub(1)) != Some(&slot))
    }

    pub fn pop_front_if(&mut self, lane: LaneId, is_done: impl FnOnce(Slot) -> bool) -> Option<Slot> {
        let Entry::Occupied(mut lane) = self.0.entry(lane) else { return None };
        let front = lane.get_mut().members.pop_front_if(|front| is_done(*front))?;
        lane.get_mut().started -= 1;
        if lane.get().members.is_empty() {
            lane.remove();
        }
        Some(front)
    }
}
