//! Order within one partition: the records of a key take turns.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};

use foldhash::fast::FixedState;
use slab::Slab;

use super::pending_record::Slot;

/// Names a queue while it has records.
pub type KeyQueueId = usize;

#[derive(Default)]
pub struct KeyQueues {
    /// The map's key is the hash of a record's key. Keys that collide share a queue, which costs speed and never order.
    ids: HashMap<u64, KeyQueueId, FixedState>,
    queues: Slab<KeyQueue>,
}

/// The unsettled records of one key, in offset order.
struct KeyQueue {
    key: u64,
    /// The first record is kept apart, so that the usual queue of one allocates nothing.
    front: Slot,
    behind: VecDeque<Slot>,
    /// How many records have had their turn.
    started: usize,
    /// How many records keep the next from starting.
    blockers: usize,
}

impl KeyQueue {
    fn get(&self, index: usize) -> Option<Slot> {
        index.checked_sub(1).map_or(Some(self.front), |index| self.behind.get(index).copied())
    }

    fn next_turn(&mut self) -> Option<Slot> {
        let next = self.get(self.started).filter(|_| self.blockers == 0)?;
        self.started += 1;
        self.blockers += 1;
        Some(next)
    }
}

impl KeyQueues {
    /// Also says whether it is the new record's turn at once. A record blocks its queue from the start of its turn.
    pub fn join(&mut self, key: u64, slot: Slot) -> (KeyQueueId, bool) {
        match self.ids.entry(key) {
            Entry::Occupied(id) => {
                let queue = &mut self.queues[*id.get()];
                queue.behind.push_back(slot);
                (*id.get(), queue.next_turn().is_some())
            }
            Entry::Vacant(id) => {
                let queue = KeyQueue { key, front: slot, behind: VecDeque::new(), started: 1, blockers: 1 };
                (*id.insert(self.queues.insert(queue)), true)
            }
        }
    }

    pub fn block(&mut self, queue: KeyQueueId) {
        self.queues[queue].blockers += 1;
    }

    /// One record stops blocking the queue. This returns the record whose turn it now is.
    pub fn unblock(&mut self, queue: KeyQueueId) -> Option<Slot> {
        let queue = &mut self.queues[queue];
        queue.blockers -= 1;
        queue.next_turn()
    }

    /// Whether a later record has had its turn.
    pub fn is_overtaken(&self, queue: KeyQueueId, slot: Slot) -> bool {
        let queue = &self.queues[queue];
        queue.started.checked_sub(1).and_then(|last| queue.get(last)) != Some(slot)
    }

    /// The queue ends with its last record.
    pub fn pop_front_if(&mut self, id: KeyQueueId, is_done: impl FnOnce(Slot) -> bool) -> Option<Slot> {
        let queue = self.queues.get_mut(id).filter(|queue| is_done(queue.front))?;
        let front = queue.front;
        match queue.behind.pop_front() {
            Some(next) => {
                queue.front = next;
                queue.started -= 1;
            }
            None => _ = self.ids.remove(&self.queues.remove(id).key),
        }
        Some(front)
    }
}
