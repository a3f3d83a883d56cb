//! The records of one partition that are in memory, by key. `key_order` decides whose turn it is.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::ops::{Index, IndexMut};

use foldhash::fast::FixedState;
use slab::Slab;

use super::pending_record::Slot;
use crate::checkpoint::Position;

/// Names a queue while it has records.
pub type KeyQueueId = usize;

#[derive(Default)]
pub struct KeyQueues {
    ids: HashMap<u64, KeyQueueId, FixedState>,
    queues: Slab<KeyQueue>,
}

/// The unsettled records of one key, in order.
pub struct KeyQueue {
    pub key: u64,
    /// The first record is kept apart, so that the usual queue of one allocates nothing.
    front: Slot,
    behind: VecDeque<Slot>,
    /// How many records have had their turn.
    started: usize,
    /// How many records keep the next from starting.
    pub blockers: usize,
    /// The key's entries in the index are all loaded up to here, so the search for the next need not pass them again.
    pub loaded_until: Position,
}

impl KeyQueue {
    pub fn front(&self) -> Slot {
        self.front
    }

    /// Returns the first record that has not had its turn.
    #[inline]
    pub fn next(&self) -> Option<Slot> {
        self.get(self.started)
    }

    pub fn last_started(&self) -> Option<Slot> {
        self.get(self.started.checked_sub(1)?)
    }

    /// Lists the records that have not had their turn.
    pub fn unstarted(&self) -> impl ExactSizeIterator<Item = Slot> {
        (self.started..1 + self.behind.len()).map(|index| self.get(index).expect("the index is below the length"))
    }

    /// A record blocks its queue from the start of its turn.
    pub fn start_next(&mut self) {
        self.started += 1;
        self.blockers += 1;
    }

    #[inline]
    fn get(&self, index: usize) -> Option<Slot> {
        index.checked_sub(1).map_or(Some(self.front), |index| self.behind.get(index).copied())
    }
}

impl KeyQueues {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    #[inline]
    pub fn find(&self, key: u64) -> Option<KeyQueueId> {
        self.ids.get(&key).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &KeyQueue> {
        self.queues.iter().map(|(_, queue)| queue)
    }

    #[inline]
    pub fn push_back(&mut self, key: u64, slot: Slot) -> KeyQueueId {
        match self.ids.entry(key) {
            Entry::Occupied(id) => {
                self.queues[*id.get()].behind.push_back(slot);
                *id.get()
            }
            Entry::Vacant(id) => {
                let queue = KeyQueue {
                    key,
                    front: slot,
                    behind: VecDeque::new(),
                    started: 0,
                    blockers: 0,
                    loaded_until: Position::FIRST,
                };
                *id.insert(self.queues.insert(queue))
            }
        }
    }

    /// Puts a record ahead of all those that have not had their turn.
    pub fn push_next(&mut self, key: u64, slot: Slot) -> KeyQueueId {
        let Some(id) = self.find(key) else { return self.push_back(key, slot) };
        let queue = &mut self.queues[id];
        match queue.started.checked_sub(1) {
            Some(index) => queue.behind.insert(index, slot),
            None => queue.behind.push_front(std::mem::replace(&mut queue.front, slot)),
        }
        id
    }

    /// The queue ends with its last record. This returns whether it is still there.
    #[inline]
    pub fn remove(&mut self, id: KeyQueueId, slot: Slot) -> bool {
        let queue = &mut self.queues[id];
        if queue.front != slot {
            let index = queue.behind.iter().position(|other| *other == slot).expect("the record is in its queue");
            queue.behind.remove(index);
            queue.started -= usize::from(index + 1 < queue.started);
        } else if let Some(next) = queue.behind.pop_front() {
            queue.front = next;
            queue.started = queue.started.saturating_sub(1);
        } else {
            self.ids.remove(&self.queues.remove(id).key);
            return false;
        }
        true
    }
}

impl Index<KeyQueueId> for KeyQueues {
    type Output = KeyQueue;

    fn index(&self, id: KeyQueueId) -> &KeyQueue {
        &self.queues[id]
    }
}

impl IndexMut<KeyQueueId> for KeyQueues {
    fn index_mut(&mut self, id: KeyQueueId) -> &mut KeyQueue {
        &mut self.queues[id]
    }
}
