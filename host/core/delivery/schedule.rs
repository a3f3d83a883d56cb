//! Which record runs next, and which ones wait for a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::entry::Slot;
use super::partition_map::PartitionMap;
use crate::record::{Millis, PartitionId};

/// In the order in which they are probed: an untried record is the likeliest to succeed.
#[derive(Clone, Copy)]
pub enum Queue {
    Fresh { partition: PartitionId, offset: i64 },
    InPlace,
    FromRetryTopic,
}

const QUEUES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Due(Slot),
    Resend(PartitionId),
}

#[derive(Default)]
pub struct Schedule {
    fresh: Fresh,
    in_place: VecDeque<Slot>,
    from_retry_topic: VecDeque<Slot>,
    next_queue: usize,
    /// With a count, so that timers of one instant fire in the order they were set.
    timers: BinaryHeap<Reverse<(Millis, u64, Timer)>>,
    timers_set: u64,
}

/// Partitions take turns, and each gives its oldest record. If keys took turns, the rare ones would run far ahead
/// in a backlog, and leave more gaps than a commit's metadata can hold.
#[derive(Default)]
struct Fresh {
    /// One for each record.
    turns: VecDeque<PartitionId>,
    by_offset: PartitionMap<VecDeque<(i64, Slot)>>,
}

impl Fresh {
    fn push(&mut self, partition: PartitionId, offset: i64, slot: Slot) {
        self.turns.push_back(partition);
        let records = self.by_offset.get_or_default(partition);
        if records.back().is_none_or(|(newest, _)| *newest < offset) {
            records.push_back((offset, slot));
        } else {
            records.insert(records.partition_point(|(other, _)| *other < offset), (offset, slot));
        }
    }

    fn pop(&mut self) -> Option<Slot> {
        self.by_offset.get_mut(self.turns.pop_front()?)?.pop_front().map(|(_, slot)| slot)
    }

    fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool) {
        self.turns.retain(|partition| !is_gone(*partition));
        self.by_offset.iter_mut().filter(|(partition, _)| is_gone(*partition)).for_each(|(_, it)| it.clear());
    }
}

impl Schedule {
    pub fn push_ready(&mut self, queue: Queue, slot: Slot) {
        match queue {
            Queue::Fresh { partition, offset } => self.fresh.push(partition, offset, slot),
            Queue::InPlace => self.in_place.push_back(slot),
            Queue::FromRetryTopic => self.from_retry_topic.push_back(slot),
        }
    }

    pub fn ready_count(&self) -> usize {
        self.fresh.turns.len() + self.in_place.len() + self.from_retry_topic.len()
    }

    /// Takes from the queues in turn, so that a backlog delays no retry and retries starve no backlog.
    pub fn pop_in_turn(&mut self) -> Option<Slot> {
        (0..QUEUES).find_map(|_| {
            self.next_queue = (self.next_queue + 1) % QUEUES;
            self.pop(self.next_queue)
        })
    }

    pub fn pop_probe(&mut self) -> Option<Slot> {
        (0..QUEUES).find_map(|queue| self.pop(queue))
    }

    fn pop(&mut self, queue: usize) -> Option<Slot> {
        match queue {
            0 => self.fresh.pop(),
            1 => self.in_place.pop_front(),
            _ => self.from_retry_topic.pop_front(),
        }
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
        self.fresh.cancel(&is_gone);
        for queue in [&mut self.in_place, &mut self.from_retry_topic] {
            queue.retain(|slot| !is_gone(partition_of(*slot)));
        }
        self.timers.retain(|Reverse((.., timer))| match *timer {
            Timer::Due(slot) => !is_gone(partition_of(slot)),
            Timer::Resend(partition) => !is_gone(partition),
        });
    }
}
