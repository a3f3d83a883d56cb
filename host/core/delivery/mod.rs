//! The delivery protocol of one route, as a state machine: events in, actions out, one next deadline.
//!
//! Start at [`Machine`]. `docs/architecture.md` follows one failing record through these files.

mod action;
mod backoff;
mod call_batch;
mod calls;
mod circuit_breaker;
mod commits;
mod control_sync;
mod fetch;
mod flood_guard;
mod key_queues;
mod offset_tracker;
mod partition;
mod pending_record;
mod policy;
mod rate_limiter;
mod rebalance;
mod retry_decision;
mod scheduler;
#[cfg(test)]
mod simulator;
mod stall;
mod status;
#[cfg(test)]
mod tests;
mod unsettled_offsets;
mod writes;

use std::collections::VecDeque;

use slab::Slab;

pub use action::{Action, Job, RecordHandle, RefusedOutput, Write, WriteResult};
pub use backoff::Backoff;
pub use commits::COMMIT_INTERVAL;
pub use flood_guard::FloodLimit;
pub use policy::{Ordering, Policy, Rule};
pub use status::{HoldReason, StuckPartition, StuckReason};

use crate::record::{ClockReading, Millis, MonotonicTime, PartitionMap};
use circuit_breaker::CircuitBreaker;
use commits::CommitTimer;
use control_sync::{ControlCursor, ParkAllowance};
use flood_guard::FloodGuard;
use partition::Partition;
use pending_record::{PendingRecord, Slot};
use rate_limiter::RateLimiter;
use rebalance::{Lifecycle, Revoke};
use scheduler::{Scheduler, Timer};
use stall::StallGuard;

/// What a machine needs to know besides its policy.
pub struct MachineOptions {
    /// The seed of the backoffs' jitter.
    pub seed: u64,
    /// How long a revoke or a stop waits for the calls and writes in flight.
    pub drain_timeout: Millis,
    /// The fingerprint of the plugins that serve at the start.
    pub plugins: String,
}

/// Decides every call, retry, dead letter and commit of one route in one process. It does no I/O.
///
/// Its driver repeats these steps:
///
/// 1. It tells the time with [`Self::set_clock`]. Every other method works at the time that was last told.
/// 2. It tells what has happened: [`Self::assign`], [`Self::fetched`], [`Self::revoke`], [`Self::stop`],
///    [`Self::sync_control`], [`Self::plugins_swapped`], or the result of an [`Action`].
/// 3. It carries out each [`Self::next_action`] before it tells the machine anything else, and applies
///    [`Self::take_pause_changes`].
/// 4. It waits for the next event, but not beyond [`Self::next_deadline`].
///
/// All waits run on the monotonic clock. A stored timestamp is converted when its record is fetched, and when a
/// [`Write`] is made.
pub struct Machine {
    policy: Policy,
    clock: ClockReading,
    random: fastrand::Rng,
    partitions: PartitionMap<Partition>,
    records: Slab<PendingRecord>,
    next_serial: u64,
    scheduler: Scheduler,
    /// Actions that are decided, and that the driver has not taken yet.
    outbox: VecDeque<Action>,
    breaker: CircuitBreaker,
    flood: FloodGuard,
    rate_limiter: RateLimiter,
    commit_timer: CommitTimer,
    stall: StallGuard,
    drain_timeout: Millis,
    revokes: Vec<Revoke>,
    lifecycle: Lifecycle,
    /// The fingerprint of the plugins that serve.
    plugins: String,
    /// `None` if the route has no control topic.
    control: Option<ControlCursor>,
    is_paused: bool,
    park_allowance: ParkAllowance,
    calls_in_flight: usize,
    /// The memory that unsettled records and their writes take.
    pending_bytes: usize,
    /// The writes' part of `pending_bytes`. They can outweigh their records many times.
    write_bytes: usize,
    /// Some partition may be paused for want of memory.
    has_paused_partitions: bool,
}

impl Machine {
    pub fn new(policy: Policy, options: MachineOptions, clock: ClockReading) -> Self {
        Self {
            clock,
            random: fastrand::Rng::with_seed(options.seed),
            partitions: PartitionMap::default(),
            records: Slab::new(),
            next_serial: 0,
            scheduler: Scheduler::default(),
            outbox: VecDeque::new(),
            breaker: CircuitBreaker::new(policy.breaker_failures, policy.breaker_probe),
            flood: FloodGuard::new(policy.flood),
            rate_limiter: RateLimiter::new(policy.rate_limit),
            commit_timer: CommitTimer::new(clock.monotonic),
            stall: StallGuard::default(),
            drain_timeout: options.drain_timeout,
            revokes: Vec::new(),
            lifecycle: Lifecycle::Running,
            plugins: options.plugins,
            control: None,
            is_paused: false,
            park_allowance: ParkAllowance::default(),
            calls_in_flight: 0,
            pending_bytes: 0,
            write_bytes: 0,
            has_paused_partitions: false,
            policy,
        }
    }

    /// Tells the time. If the process has stood still since it was last told, this returns for how long.
    #[inline]
    pub fn set_clock(&mut self, clock: ClockReading) -> Option<Millis> {
        let before = std::mem::replace(&mut self.clock, clock);
        let stalled_for = stall::between(before, clock)?;
        self.hold_after_stall();
        Some(stalled_for)
    }

    pub fn next_action(&mut self) -> Option<Action> {
        while let Some(timer) = self.scheduler.pop_expired(self.now()) {
            match timer {
                Timer::Due(slot) => self.make_ready(slot),
                Timer::Resend(partition) => self.resend_first_failed_write(partition),
            }
        }
        // Only with an empty outbox, so that no result can come between the end of a drain and its first action.
        if self.outbox.is_empty() && self.is_draining() {
            self.end_finished_drain();
        }
        self.outbox.pop_front().or_else(|| self.commit_if_due()).or_else(|| self.start_call())
    }

    /// When there will be an action even if nothing happens.
    pub fn next_deadline(&self) -> MonotonicTime {
        let at_once = self.outbox.front().map(|_| self.now());
        let others = [at_once, self.scheduler.next_timer(), self.next_call_at(), self.next_drain_end()];
        others.into_iter().flatten().fold(self.commit_timer.next_at(), Ord::min)
    }

    fn now(&self) -> MonotonicTime {
        self.clock.monotonic
    }

    /// `None` if the record's partition has gone.
    fn slot_of(&self, handle: RecordHandle) -> Option<Slot> {
        self.records.get(handle.slot).filter(|pending| pending.serial == handle.serial).map(|_| handle.slot)
    }

    fn record_and_partition(&mut self, slot: Slot) -> (&mut PendingRecord, &mut Partition) {
        let pending = &mut self.records[slot];
        let partition = self.partitions.get_mut(pending.partition).expect("records go with their partition");
        (pending, partition)
    }
}
