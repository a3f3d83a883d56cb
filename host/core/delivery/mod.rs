//! The delivery state machine of one route: events in, actions out, one next deadline.
//!
//! It does no I/O and reads no clock. Each record is an `Entry` from when it is fetched until it is
//! settled. `assignment` lets partitions and records in, `calls` runs attempts, `writes` waits for
//! Kafka, `obstacles` says what is in the way, and `steering` takes an operator's orders.

mod assignment;
mod backoff;
mod breaker;
mod calls;
mod entry;
mod flood;
mod lanes;
mod ledger;
mod obstacles;
mod pace;
mod partition;
mod partition_map;
mod policy;
mod schedule;
mod series;
#[cfg(test)]
mod simulator;
mod steering;
#[cfg(test)]
mod tests;
mod unsettled;
mod writes;

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

pub use backoff::Backoff;
pub use flood::FloodLimit;
pub use obstacles::{Hold, StuckPartition, StuckReason};
pub use partition_map::PartitionMap;
pub use policy::{Ordering, Policy, Rule};
pub use writes::{Write, Written};

use crate::record::{Millis, PartitionId, Record};
use breaker::Breaker;
use entry::{Entry, Slot};
use flood::Flood;
use pace::Pace;
use partition::Partition;
use schedule::{Schedule, Timer};
use steering::Allowance;

/// Names one record in one assignment. Once its partition has gone, a result that bears it is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    serial: u64,
    slot: Slot,
}

#[derive(Debug)]
pub enum Action {
    /// Run the plugins, then tell [`Machine::call_finished`].
    Call(Job),
    /// Send it, in the order given, then tell [`Machine::write_finished`].
    Write(Job, Arc<Write>),
}

#[derive(Debug, Clone)]
pub struct Job {
    pub ticket: Ticket,
    pub partition: PartitionId,
    /// Counts the records read from the partition in this assignment. Unlike offsets, it has no gaps.
    pub place: u64,
    pub record: Arc<Record>,
    /// The attempt to make, or the one whose result is to be written.
    pub attempt: u32,
}

pub struct Machine {
    policy: Policy,
    random: fastrand::Rng,
    partitions: PartitionMap<Partition>,
    entries: Slab<Entry>,
    next_serial: u64,
    schedule: Schedule,
    unsent: VecDeque<Action>,
    breaker: Breaker,
    flood: Flood,
    pace: Pace,
    is_paused: bool,
    /// It has stood still, and may no longer own its partitions.
    is_in_doubt: bool,
    woke_at: Millis,
    allowance: Allowance,
    calls_in_flight: usize,
    /// Of unsettled records and their writes.
    pending_bytes: usize,
    /// Some partition may be paused.
    has_paused: bool,
    /// Of writes alone, which can outweigh their records many times.
    write_bytes: usize,
}

impl Machine {
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            partitions: PartitionMap::default(),
            entries: Slab::new(),
            next_serial: 0,
            schedule: Schedule::default(),
            unsent: VecDeque::new(),
            breaker: Breaker::new(policy.breaker_failures, policy.breaker_probe),
            flood: Flood::new(policy.flood),
            pace: Pace::new(policy.rate_limit),
            is_paused: false,
            is_in_doubt: false,
            woke_at: Millis::MIN,
            allowance: Allowance::default(),
            calls_in_flight: 0,
            pending_bytes: 0,
            has_paused: false,
            write_bytes: 0,
            policy,
        }
    }

    /// The next thing to do. Call it until `None` after every event, and at [`Self::next_deadline`].
    pub fn next_action(&mut self, now: Millis) -> Option<Action> {
        while let Some(timer) = self.schedule.pop_expired(now) {
            match timer {
                Timer::Due(slot) => self.make_ready(slot),
                Timer::Resend(partition) => self.resend_first_failed_write(partition),
            }
        }
        self.unsent.pop_front().or_else(|| self.start_call(now))
    }

    /// When there will be something to do even if nothing happens.
    pub fn next_deadline(&self) -> Option<Millis> {
        let at_once = self.unsent.front().map(|_| 0);
        [at_once, self.schedule.next_timer(), self.next_call_at()].into_iter().flatten().min()
    }

    fn slot_of(&self, ticket: Ticket) -> Option<Slot> {
        self.entries.get(ticket.slot).filter(|entry| entry.serial == ticket.serial).map(|_| ticket.slot)
    }

    fn entry_and_partition(&mut self, slot: Slot) -> (&mut Entry, &mut Partition) {
        let entry = &mut self.entries[slot];
        let partition = self.partitions.get_mut(entry.partition).expect("entries go with their partition");
        (entry, partition)
    }
}
