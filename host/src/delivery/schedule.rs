//! Which record runs next, and which ones wait for a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::PartitionId;
use super::entry::Slot;
use crate::record::Millis;

/// In the order in which they are probed: an untried record is the likeliest to succeed.
#[derive(Clone, Copy)]
pub enum Queue {
    Fresh,
    InPlace,
    FromRetryTopic,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Due(Slot),
    Resend(PartitionId),
}

#[derive(Default)]
pub struct Schedule {
    ready: [VecDeque<Slot>; 3],
    next_queue: usize,
    /// With a count, so that timers of one instant fire in the order they were set.
    timers: BinaryHeap<Reverse<(Millis, u64, Timer)>>,
    timers_set: u64,
}

impl Schedule {
    pub fn push_ready(&mut self, queue: Queue, slot: Slot) {
        self.ready[queue as usize].push_back(slot);
    }

    pub fn ready_count(&self) -> usize {
        self.ready.iter().map(VecDeque::len).sum()
    }

    /// Takes from the queues in turn, so that a backlog delays no retry and retries starve no backlog.
    pub fn pop_in_turn(&mut self) -> Option<Slot> {
        (0..self.ready.len()).find_map(|_| {
            self.next_queue = (self.next_queue + 1) % self.ready.len();
            self.ready[self.next_queue].pop_front()
        })
    }

    pub fn pop_probe(&mut self) -> Option<Slot> {
        self.ready.iter_mut().find_map(VecDeque::pop_front)
    }

    pub fn set_timer(&mut self, at: Millis, timer: Timer) {
        self.timers_set += 1;
        self.timers.push(Reverse((at, self.timers_set, timer)));
    }

    pub fn next_timer(&self) -> Option<Millis> {
        self.timers.peek().map(|Reverse((at, ..))| *at)
    }

    pub fn pop_expired(&mut self, now: Millis) -> Option<Timer> {
        self.next_timer().filter(|at| *at <= now)?;
        self.timers.pop().map(|Reverse((.., timer))| timer)
    }

    pub fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool, partition_of: impl Fn(Slot) -> PartitionId) {
        for queue in &mut self.ready {
            queue.retain(|slot| !is_gone(partition_of(*slot)));
        }
        self.timers.retain(|Reverse((.., timer))| match *timer {
            Timer::Due(slot) => !is_gone(partition_of(slot)),
            Timer::Resend(partition) => !is_gone(partition),
        });
    }
}
