//! Which record runs next, and which ones wait for a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::pending_record::Slot;
use crate::record::{MonotonicTime, PartitionId, PartitionMap};

/// The queues are probed in this order, because an untried record is the likeliest to succeed.
#[derive(Clone, Copy)]
pub enum ReadyQueue {
    Untried { partition: PartitionId, offset: i64 },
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
pub struct Scheduler {
    untried: Untried,
    in_place: VecDeque<Slot>,
    from_retry_topic: VecDeque<Slot>,
    next_queue: usize,
    /// These records wait for the classifier alone.
    refused_outputs: VecDeque<Slot>,
    /// Each timer has a number, so that those of one instant fire in the order in which they were set.
    timers: BinaryHeap<Reverse<(MonotonicTime, u64, Timer)>>,
    timers_set: u64,
}

/// Partitions take turns, and each gives its oldest record. If keys took turns, the rare ones would run far ahead
/// in a backlog, and leave more gaps than a commit's metadata can hold.
#[derive(Default)]
struct Untried {
    /// A partition has one turn for each of its records.
    turns: VecDeque<PartitionId>,
    by_offset: PartitionMap<VecDeque<(i64, Slot)>>,
}

impl Untried {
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

impl Scheduler {
    pub fn push_ready(&mut self, queue: ReadyQueue, slot: Slot) {
        match queue {
            ReadyQueue::Untried { partition, offset } => self.untried.push(partition, offset, slot),
            ReadyQueue::InPlace => self.in_place.push_back(slot),
            ReadyQueue::FromRetryTopic => self.from_retry_topic.push_back(slot),
        }
    }

    pub fn ready_count(&self) -> usize {
        self.untried.turns.len() + self.in_place.len() + self.from_retry_topic.len()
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
            0 => self.untried.pop(),
            1 => self.in_place.pop_front(),
            _ => self.from_retry_topic.pop_front(),
        }
    }

    pub fn push_refused_output(&mut self, slot: Slot) {
        self.refused_outputs.push_back(slot);
    }

    pub fn has_refused_outputs(&self) -> bool {
        !self.refused_outputs.is_empty()
    }

    pub fn pop_refused_output(&mut self) -> Option<Slot> {
        self.refused_outputs.pop_front()
    }

    pub fn set_timer(&mut self, at: MonotonicTime, timer: Timer) {
        self.timers_set += 1;
        self.timers.push(Reverse((at, self.timers_set, timer)));
    }

    pub fn next_timer(&self) -> Option<MonotonicTime> {
        self.timers.peek().map(|Reverse((at, ..))| *at)
    }

    pub fn pop_expired(&mut self, now: MonotonicTime) -> Option<Timer> {
        self.next_timer().filter(|at| *at <= now)?;
        self.timers.pop().map(|Reverse((.., timer))| timer)
    }

    pub fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool, partition_of: impl Fn(Slot) -> PartitionId) {
        self.untried.cancel(&is_gone);
        for queue in [&mut self.in_place, &mut self.from_retry_topic, &mut self.refused_outputs] {
            queue.retain(|slot| !is_gone(partition_of(*slot)));
        }
        self.timers.retain(|Reverse((.., timer))| match *timer {
            Timer::Due(slot) => !is_gone(partition_of(slot)),
            Timer::Resend(partition) => !is_gone(partition),
        });
    }
}
