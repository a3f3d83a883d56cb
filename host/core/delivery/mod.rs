//! The delivery protocol of one route, as a state machine: events in, actions out, one next deadline.
//!
//! Start at [`Machine`]. `docs/architecture.md` follows one failing record through these files.

mod action;
mod adaptive_concurrency;
mod adaptive_rate;
mod backoff;
mod backpressure;
mod call_batch;
mod calls;
mod checkpoints;
mod circuit_breaker;
mod commits;
mod control_sync;
mod copy_cache;
mod copy_reads;
mod deploy_guard;
mod fetch;
mod flood_guard;
mod inbox;
mod key_order;
mod key_queues;
mod moves;
mod offset_tracker;
mod outage;
mod partition;
mod pending_record;
mod policy;
mod rate_limiter;
mod rebalance;
mod retry_decision;
mod retry_progress;
mod scheduler;
#[cfg(test)]
mod simulator;
mod stall;
mod status;
mod takeover;
#[cfg(test)]
mod tests;
mod unsettled_offsets;
mod waiting_index;
mod writes;

use std::collections::VecDeque;

use slab::Slab;

pub use action::{
    Action, CheckpointHandle, CopiesRead, CopyRequest, Job, RecordHandle, RefusedOutput, Write, WriteResult,
};
pub use backoff::Backoff;
pub use call_batch::{CallBatch, MIN_BATCH};
pub use commits::COMMIT_INTERVAL;
pub use copy_reads::MissingCopy;
pub use flood_guard::FloodLimit;
pub use policy::{Ordering, Policy, Rule};
pub use status::{FailingInPlace, HoldReason, Limits, RetryProblem, StuckPartition, StuckReason, WaitingSummary};
pub use waiting_index::{MAX_WAITING, queue_key};

use crate::checkpoint::{RecoveryRequest, RouteNames};
use crate::record::{ClockReading, Millis, MonotonicTime, PartitionMap};
use adaptive_concurrency::AdaptiveConcurrency;
use adaptive_rate::AdaptiveRate;
use circuit_breaker::CircuitBreaker;
use commits::CommitTimer;
use control_sync::{ControlCursor, ParkAllowance};
use copy_cache::CopyCache;
use copy_reads::CopyReads;
use deploy_guard::DeployGuard;
use flood_guard::FloodGuard;
use inbox::InboxReader;
use outage::FailedInRun;
use partition::Partition;
use pending_record::{PendingRecord, Slot};
use rate_limiter::RateLimiter;
use rebalance::{Lifecycle, Revoke};
use scheduler::{Scheduler, Timer};
use stall::StallGuard;

/// What a machine needs to know besides its policy.
pub struct MachineOptions {
    /// The seed of the backoffs' jitter, and of the choice of probes.
    pub seed: u64,
    /// How long a revoke or a stop waits for the calls and writes in flight.
    pub drain_timeout: Millis,
    /// The fingerprint of the plugins that serve at the start.
    pub plugins: String,
    /// `None` if the route has no checkpoint topic. It then has no retry topics either.
    pub names: Option<RouteNames>,
    /// The shortest retention among the retry topics and the checkpoint topic.
    pub retention: Millis,
    /// A waiting record that Kafka no longer has is passed over. Otherwise it holds its key.
    pub passes_over_missing: bool,
    /// The limit on the records that wait on Kafka.
    pub max_waiting: usize,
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
/// All waits run on the monotonic clock. A stored timestamp is converted when a checkpoint is loaded or written, and
/// when a [`Write`] is made.
pub struct Machine {
    policy: Policy,
    options: MachineOptions,
    clock: ClockReading,
    random: fastrand::Rng,
    partitions: PartitionMap<Partition>,
    records: Slab<PendingRecord>,
    next_serial: u64,
    scheduler: Scheduler,
    /// Actions that are decided, and that the driver has not taken yet.
    outbox: VecDeque<Action>,
    /// The partitions that were just assigned, so that one [`Action::Recover`] serves them all.
    recovery_requests: Vec<RecoveryRequest>,
    inbox: InboxReader,
    copy_reads: CopyReads,
    copy_cache: CopyCache,
    breaker: CircuitBreaker,
    failed_in_run: FailedInRun,
    deploy: DeployGuard,
    flood: FloodGuard,
    rate_limiter: RateLimiter,
    rate: AdaptiveRate,
    concurrency: AdaptiveConcurrency,
    commit_timer: CommitTimer,
    stall: StallGuard,
    revoke: Option<Revoke>,
    lifecycle: Lifecycle,
    /// The fingerprint of the plugins that serve.
    plugins: String,
    /// `None` if the route has no control topic.
    control: Option<ControlCursor>,
    is_paused: bool,
    park_allowance: ParkAllowance,
    /// Each call gets the next number, which says whether it began before or after a failure.
    calls_begun: u64,
    calls_in_flight: usize,
    /// The memory that the sources' unsettled records take, and all writes.
    pending_bytes: usize,
    /// The writes' part of `pending_bytes`. They can outweigh their records many times.
    write_bytes: usize,
    /// The records that were read from copies. They have room of their own, so that they cannot keep a source paused.
    loaded_bytes: usize,
    /// More records are to be moved to Kafka as soon as the writes in flight have ended.
    has_more_to_move: bool,
    /// Some partition may be paused for want of memory.
    has_paused_partitions: bool,
    /// All partitions are paused for want of memory.
    is_memory_full: bool,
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
            recovery_requests: Vec::new(),
            inbox: InboxReader::default(),
            copy_reads: CopyReads::default(),
            copy_cache: CopyCache::new(policy.max_pending / 4),
            breaker: CircuitBreaker::new(policy.breaker_failures, policy.breaker_probe),
            failed_in_run: FailedInRun::default(),
            deploy: DeployGuard::new(policy.breaker_failures, policy.deploy_max_hold),
            flood: FloodGuard::new(policy.flood),
            rate_limiter: RateLimiter::new(policy.rate_limit),
            rate: AdaptiveRate::new(policy.rate_limit, clock.monotonic),
            concurrency: AdaptiveConcurrency::new(policy.concurrency),
            commit_timer: CommitTimer::new(clock.monotonic),
            stall: StallGuard::default(),
            revoke: None,
            lifecycle: Lifecycle::Running,
            plugins: options.plugins.clone(),
            control: None,
            is_paused: false,
            park_allowance: ParkAllowance::default(),
            calls_begun: 0,
            calls_in_flight: 0,
            pending_bytes: 0,
            write_bytes: 0,
            loaded_bytes: 0,
            has_more_to_move: false,
            has_paused_partitions: false,
            is_memory_full: false,
            options,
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

    /// Takes the concurrency, the rate limit and the breaker's and flood's limits of a changed policy.
    pub fn change_limits(&mut self, changed: &Policy) {
        let policy = &mut self.policy;
        policy.concurrency = changed.concurrency;
        policy.rate_limit = changed.rate_limit;
        policy.breaker_failures = changed.breaker_failures;
        policy.breaker_probe = changed.breaker_probe;
        policy.deploy_error_types.clone_from(&changed.deploy_error_types);
        policy.deploy_max_hold = changed.deploy_max_hold;
        policy.flood = changed.flood;
        self.concurrency.set_ceiling(policy.concurrency);
        self.rate.set_ceiling(policy.rate_limit);
        self.rate_limiter.change_ceiling(self.rate.current(), self.clock.monotonic);
        self.breaker.set_limits(policy.breaker_failures, policy.breaker_probe, self.clock.monotonic);
        self.deploy.set_limits(policy.breaker_failures, policy.deploy_max_hold);
        let was_flooded = self.flood.is_holding();
        self.flood.set_limit(policy.flood);
        if was_flooded && !self.flood.is_holding() {
            self.erase_flood_hold();
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        while let Some(timer) = self.scheduler.pop_expired(self.now()) {
            match timer {
                Timer::Due(handle) => self.end_backoff(handle),
                Timer::EntryDue(partition, key) => self.give_next_turn(partition, key),
                Timer::Resend(partition) => self.resend_first_failed_write(partition),
            }
        }
        if self.now() >= self.commit_timer.next_at() {
            self.tick();
        }
        // Only with an empty outbox, so that no result can come between the end of a drain and its first action.
        if self.outbox.is_empty() && self.is_draining() {
            self.advance_drain();
        }
        if let Some(action) = self.outbox.pop_front() {
            return Some(action);
        }
        if !self.recovery_requests.is_empty() {
            return Some(Action::Recover(std::mem::take(&mut self.recovery_requests)));
        }
        self.follow_inbox().or_else(|| self.start_copy_read()).or_else(|| self.start_call())
    }

    /// When there will be an action even if nothing happens.
    pub fn next_deadline(&self) -> MonotonicTime {
        let at_once = self.outbox.front().map(|_| self.now());
        let others = [at_once, self.scheduler.next_timer(), self.next_call_at(), self.next_drain_end()];
        others.into_iter().flatten().fold(self.commit_timer.next_at(), Ord::min)
    }

    /// This runs once in each commit interval.
    #[cold]
    fn tick(&mut self) {
        self.review_deploy_hold();
        self.adapt_rate();
        self.move_waiting_records();
        self.unload_idle_records();
        self.find_aging_copies();
        self.commit_what_has_changed();
    }

    fn now(&self) -> MonotonicTime {
        self.clock.monotonic
    }

    fn take_serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    /// `None` if the record has left memory.
    #[inline]
    fn slot_of(&self, handle: RecordHandle) -> Option<Slot> {
        self.records.get(handle.slot).filter(|pending| pending.serial == handle.serial).map(|_| handle.slot)
    }

    #[inline]
    fn record_and_partition(&mut self, slot: Slot) -> (&mut PendingRecord, &mut Partition) {
        let pending = &mut self.records[slot];
        let partition = self.partitions.get_mut(pending.partition).expect("records go with their partition");
        (pending, partition)
    }
}
