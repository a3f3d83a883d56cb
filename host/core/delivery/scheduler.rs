//! Which record runs next, and which ones wait for a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::RecordHandle;
use super::pending_record::Slot;
use crate::record::{MonotonicTime, PartitionId, PartitionMap};

#[derive(Clone, Copy)]
pub enum ReadyQueue {
    /// Records that come straight from their source, and have never failed.
    Untried {
        partition: PartitionId,
        offset: i64,
    },
    /// Records that have failed or waited on Kafka, and whose key is not suspect.
    Retries,
    Suspects,
}

const QUEUES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Due(RecordHandle),
    /// The next record of this key is in the index, and is due.
    EntryDue(PartitionId, u64),
    Resend(PartitionId),
}

#[derive(Default)]
pub struct Scheduler {
    untried: Untried,
    retries: VecDeque<Slot>,
    suspects: VecDeque<Slot>,
    next_queue: usize,
    /// These records wait for the classifier alone.
    refused_outputs: VecDeque<Slot>,
    timers: BinaryHeap<Reverse<(MonotonicTime, Timer)>>,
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
    #[inline]
    fn push(&mut self, partition: PartitionId, offset: i64, slot: Slot) {
        self.turns.push_back(partition);
        let records = self.by_offset.get_or_default(partition);
        if records.back().is_none_or(|(newest, _)| *newest < offset) {
            records.push_back((offset, slot));
        } else {
            records.insert(records.partition_point(|(other, _)| *other < offset), (offset, slot));
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Slot> {
        self.by_offset.get_mut(self.turns.pop_front()?)?.pop_front().map(|(_, slot)| slot)
    }

    fn pop_any(&mut self, random: &mut fastrand::Rng) -> Option<Slot> {
        let partition = self.turns.remove(random.usize(..self.turns.len().max(1)))?;
        let records = self.by_offset.get_mut(partition)?;
        records.remove(random.usize(..records.len())).map(|(_, slot)| slot)
    }

    fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool) {
        self.turns.retain(|partition| !is_gone(*partition));
        self.by_offset.iter_mut().filter(|(partition, _)| is_gone(*partition)).for_each(|(_, it)| it.clear());
    }
}

impl Scheduler {
    #[inline]
    pub fn push_ready(&mut self, queue: ReadyQueue, slot: Slot) {
        match queue {
            ReadyQueue::Untried { partition, offset } => self.untried.push(partition, offset, slot),
            ReadyQueue::Retries => self.retries.push_back(slot),
            ReadyQueue::Suspects => self.suspects.push_back(slot),
        }
    }

    /// Takes the record out of its queue, if it is the one that was pushed last.
    pub fn take_newest_untried(&mut self, partition: PartitionId, slot: Slot) -> bool {
        let Untried { turns, by_offset } = &mut self.untried;
        let is_taken = turns.back() == Some(&partition)
            && by_offset.get_or_default(partition).pop_back_if(|(_, newest)| *newest == slot).is_some();
        turns.truncate(turns.len() - usize::from(is_taken));
        is_taken
    }

    /// This leaves out the suspects, which may have to wait.
    #[inline]
    pub fn ready_count(&self) -> usize {
        self.untried.turns.len() + self.retries.len()
    }

    pub fn has_untried(&self) -> bool {
        !self.untried.turns.is_empty()
    }

    pub fn retry_count(&self) -> usize {
        self.retries.len()
    }

    #[inline]
    pub fn suspect_count(&self) -> usize {
        self.suspects.len()
    }

    /// Takes from the queues in turn, so that a backlog delays no retry and retries starve no backlog.
    #[inline]
    pub fn pop_in_turn(&mut self, also_suspects: bool) -> Option<Slot> {
        (0..QUEUES).find_map(|_| {
            self.next_queue = (self.next_queue + 1) % QUEUES;
            match self.next_queue {
                0 => self.untried.pop(),
                1 => self.retries.pop_front(),
                _ => self.suspects.pop_front_if(|_| also_suspects),
            }
        })
    }

    /// An untried record is the likeliest to succeed. It is picked at random, so that a run of bad records does not
    /// hide the good ones behind it.
    pub fn pop_probe(&mut self, random: &mut fastrand::Rng) -> Option<Slot> {
        self.untried.pop_any(random).or_else(|| self.pop_in_turn(true))
    }

    pub fn retain_retries(&mut self, is_ready: impl Fn(Slot) -> bool) {
        self.retries.retain(|slot| is_ready(*slot));
        self.suspects.retain(|slot| is_ready(*slot));
    }

    pub fn push_refused_output(&mut self, slot: Slot) {
        self.refused_outputs.push_back(slot);
    }

    pub fn has_refused_outputs(&self) -> bool {
        !self.refused_outputs.is_empty()
    }

    #[inline]
    pub fn pop_refused_output(&mut self) -> Option<Slot> {
        self.refused_outputs.pop_front()
    }

    pub fn set_timer(&mut self, at: MonotonicTime, timer: Timer) {
        self.timers.push(Reverse((at, timer)));
    }

    #[inline]
    pub fn next_timer(&self) -> Option<MonotonicTime> {
        self.timers.peek().map(|Reverse((at, ..))| *at)
    }

    #[inline]
    pub fn pop_expired(&mut self, now: MonotonicTime) -> Option<Timer> {
        self.next_timer().filter(|at| *at <= now)?;
        self.timers.pop().map(|Reverse((.., timer))| timer)
    }

    pub fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool, partition_of: impl Fn(Slot) -> PartitionId) {
        self.untried.cancel(&is_gone);
        for queue in [&mut self.retries, &mut self.suspects, &mut self.refused_outputs] {
            queue.retain(|slot| !is_gone(partition_of(*slot)));
        }
        self.timers.retain(|Reverse((.., timer))| match *timer {
            // Its handle no longer names a record.
            Timer::Due(_) => true,
            Timer::EntryDue(partition, _) | Timer::Resend(partition) => !is_gone(partition),
        });
    }
}
