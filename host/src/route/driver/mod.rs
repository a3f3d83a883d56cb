//! The route's one task. It owns the machine, so nothing is locked. It does the I/O, and decides nothing.

mod actions;
mod batches;
mod consumer_events;
mod reads;
mod status;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval_at, sleep_until, timeout};

use super::RouteContext;
use super::batch_sizer::BatchSizer;
use super::calls::Calls;
use super::control_sync::ControlSync;
use super::dlt_backlog::BacklogTask;
use super::observers::{self, Observer};
use super::problems::HoldDetails;
use super::readers::Readers;
use super::recent_outcomes::RecentOutcomes;
use super::source_monitor::SourceMonitor;
use super::writer::{FinishedCheckpoint, FinishedWrite, Writer};
use crate::clock;
use crate::config::{OutOfRange, Route};
use crate::delivery::{COMMIT_INTERVAL, MAX_WAITING, Machine, MachineOptions};
use crate::fleet::ControlTopic;
use crate::kafka::{Consumer, OffsetGap, Subscription};
use crate::record::{ClockReading, FetchedBatch, Millis, MonotonicTime, OffsetCommits, PartitionId};
use crate::releases::Version;
use crate::setup::Purpose;
use crate::telemetry::{Heartbeat, Telemetry};
use actions::TurnEnd;

/// The longest that calls and writes in flight are waited for, at a revoke or a shutdown.
const MAX_DRAIN: Duration = Duration::from_secs(10);
/// The last commit and leaving the group may take this long.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// Taking the instance's report off the control topic may take this long. One that stays expires soon enough.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// A route with enough ready records still takes a consumer event this often, so that polling never stops.
const EVENT_INTERVAL: Millis = 50;
/// Records that are let in to make way for an event run singly, and no batch starts before they have. So a route
/// that runs batches waits longer, or it would never get back to them.
const EVENT_INTERVAL_WITH_BATCHES: Millis = 1_000;

/// Copies are not renewed more often than a retention of this length calls for.
const MIN_RETENTION: Millis = 4_000;

pub struct Driver {
    route: Arc<Route>,
    sources: Vec<Arc<str>>,
    machine: Machine,
    /// The time that the machine was last told.
    clock: ClockReading,
    consumer: Consumer,
    fetched: Arc<FetchedBatch>,
    /// The part of `fetched` that the machine has not been given. No other consumer event is taken before it.
    unread: Range<usize>,
    took_event_at: MonotonicTime,
    writer: Arc<Writer>,
    versions: watch::Receiver<Arc<Version>>,
    version: Arc<Version>,
    control: Option<ControlSync>,
    calls: Calls,
    batch_sizer: BatchSizer,
    telemetry: Arc<Telemetry>,
    writes: FuturesUnordered<BoxFuture<'static, FinishedWrite>>,
    checkpoints: FuturesUnordered<BoxFuture<'static, FinishedCheckpoint>>,
    readers: Readers,
    observers: Vec<Box<dyn Observer>>,
    backlog: BacklogTask,
    source_monitor: SourceMonitor,
    hold_details: HoldDetails,
    recent_outcomes: RecentOutcomes,
    report_status_at: MonotonicTime,
    heartbeat: Heartbeat,
    /// The partitions that `out_of_range` holds.
    gaps: BTreeMap<PartitionId, OffsetGap>,
    failure: Option<anyhow::Error>,
}

impl Driver {
    pub fn new(
        context: &RouteContext,
        route: &Arc<Route>,
        mut versions: watch::Receiver<Arc<Version>>,
        control: Option<&Arc<ControlTopic>>,
        extra_observer: Option<Box<dyn Observer>>,
    ) -> Result<Self> {
        let settings = context.cluster.settings();
        let names = route.names();
        let heartbeat = |of| context.telemetry.health.watch(format!("the {of} of route `{}`", route.name));
        let writer = Arc::new(Writer::new(context, route));
        let observers = observers::usual(context, route).into_iter().chain(extra_observer).collect();
        let subscription = Subscription {
            route: route.name.clone(),
            group: route.group().into(),
            topics: names.sources.clone(),
            start: route.start,
            out_of_range: route.out_of_range,
        };
        let consumer = Consumer::start(settings, subscription, heartbeat("poll thread"))?;
        let version = versions.borrow_and_update().clone();
        let options = MachineOptions {
            seed: fastrand::u64(..),
            drain_timeout: MAX_DRAIN.min(settings.max_poll_interval() / 2).as_millis() as Millis,
            plugins: version.fingerprint.clone(),
            names: context.snapshot.facts(&names.checkpoint_topic).map(|_| names.clone()),
            retention: shortest_retention(context, route),
            passes_over_missing: route.out_of_range == OutOfRange::Earliest,
            max_waiting: MAX_WAITING,
        };
        let clock = clock::read();
        let mut machine = Machine::new(version.configured.route.policy(), options, clock);
        Ok(Self {
            route: route.clone(),
            control: control.map(|control| ControlSync::join(control, context, route, &mut machine)),
            machine,
            clock,
            consumer,
            fetched: Arc::default(),
            unread: 0..0,
            took_event_at: MonotonicTime::LONG_AGO,
            writer,
            sources: names.sources,
            versions,
            version,
            calls: Calls::default(),
            batch_sizer: BatchSizer::default(),
            telemetry: context.telemetry.clone(),
            writes: FuturesUnordered::new(),
            checkpoints: FuturesUnordered::new(),
            readers: Readers::new(context, route),
            observers,
            backlog: BacklogTask::new(route, &context.cluster, &context.telemetry),
            source_monitor: SourceMonitor::new(&context.cluster, route),
            hold_details: HoldDetails::default(),
            recent_outcomes: RecentOutcomes::default(),
            report_status_at: MonotonicTime::LONG_AGO,
            heartbeat: heartbeat("task"),
            gaps: BTreeMap::new(),
            failure: None,
        })
    }

    pub async fn run(mut self, mut stop: watch::Receiver<()>) -> Result<()> {
        // These are the machine's commit ticks too, so that an idle process wakes once for all.
        let period = Duration::from_millis(COMMIT_INTERVAL.unsigned_abs());
        let mut ticks = interval_at(clock::to_instant(MonotonicTime(0)).into(), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let has_more_to_do = match self.carry_out_actions()? {
                TurnEnd::Idle => false,
                TurnEnd::TimeIsUp => true,
                TurnEnd::Batches => self.run_batches().await.map(|()| true)?,
                TurnEnd::Close(commits) => return self.close(commits).await,
            };
            let interval = if self.runs_batches() { EVENT_INTERVAL_WITH_BATCHES } else { EVENT_INTERVAL };
            let event_due_at = self.took_event_at + interval;
            let is_event_due = self.read_clock() >= event_due_at;
            if is_event_due {
                self.admit_records(usize::MAX);
            }
            self.consumer.pause(self.machine.take_pause_changes());
            if has_more_to_do {
                tokio::task::yield_now().await;
            }

            let defers_events = !is_event_due && (!self.unread.is_empty() || self.machine.has_enough_ready_records());
            let deadline = self.machine.next_deadline();
            let wake_at = if defers_events { deadline.min(event_due_at) } else { deadline };
            // A timer would round the wait up to the next millisecond.
            let has_more_to_do = has_more_to_do || wake_at <= self.clock.monotonic;
            let wants_inbox = self.machine.wants_inbox();
            tokio::select! {
                event = self.consumer.next(), if !defers_events => {
                    self.take_event(event.ok_or_else(|| anyhow!("its consumer has ended; report this as a bug"))?);
                }
                Some(finished) = self.calls.next() => self.task_finished(finished?),
                Some(finished) = self.writes.next() => self.write_finished(finished),
                Some(finished) = self.checkpoints.next() => self.checkpoint_written(finished),
                event = self.readers.next(wants_inbox) => self.take_read(event),
                _ = ticks.tick() => self.tick(),
                Ok(()) = self.versions.changed() => self.take_version(),
                _ = stop.changed(), if !self.machine.is_stopping() => {
                    self.read_clock();
                    self.machine.stop();
                }
                () = async { sleep_until(clock::to_instant(wake_at).into()).await }, if !has_more_to_do => {}
                () = std::future::ready(()), if has_more_to_do => {}
            }
            while let Some(finished) = self.calls.next().now_or_never().flatten() {
                self.task_finished(finished?);
            }
            while let Some(finished) = self.writes.next().now_or_never().flatten() {
                self.write_finished(finished);
            }
        }
    }

    /// Tells the machine the time. It comes before each event, so that a stall is noticed first.
    fn read_clock(&mut self) -> MonotonicTime {
        self.clock = clock::read();
        if let Some(for_ms) = self.machine.set_clock(self.clock) {
            let route = &self.route.name;
            tracing::warn!(route, for_ms, "the process stood still, so calls wait for the next commit");
        }
        self.clock.monotonic
    }

    fn tick(&mut self) {
        let now = self.read_clock();
        self.take_commit_events();
        self.heartbeat.beat();
        let has_news = self.control.as_mut().is_some_and(|control| control.sync(&mut self.machine));
        if has_news || now >= self.report_status_at {
            self.report_status();
        }
    }

    fn take_version(&mut self) {
        let old = std::mem::replace(&mut self.version, self.versions.borrow_and_update().clone());
        self.read_clock();
        self.batch_sizer.reset();
        self.machine.change_limits(&self.version.configured.route.policy());
        let state = self.control.as_ref().map(ControlSync::state);
        self.machine.plugins_swapped(&self.version.fingerprint, state.as_deref());
        // Freeing many instances takes a while.
        tokio::task::spawn_blocking(move || drop(old));
        self.report_status_at = MonotonicTime::LONG_AGO;
    }

    async fn close(mut self, commits: OffsetCommits) -> Result<()> {
        self.consumer.close(commits);
        let left = self.control.as_ref().map(|control| timeout(LEAVE_TIMEOUT, control.leave()));
        let closed = timeout(CLOSE_TIMEOUT, self.consumer.closed()).await;
        self.take_commit_events();
        OptionFuture::from(left).await;
        let closed =
            closed.unwrap_or_else(|_| Err(anyhow!("Kafka does not answer, so some records may be processed again")));
        self.failure.map_or(closed, Err)
    }
}

/// Where Kafka does not tell a topic's retention, the one that `nixie topics` asks for stands in.
fn shortest_retention(RouteContext { snapshot, .. }: &RouteContext, route: &Route) -> Millis {
    let required = snapshot.required_topics(route).into_iter();
    let with_copies = required.filter(|it| matches!(it.purpose, Purpose::Retry | Purpose::Checkpoint));
    let retentions =
        with_copies.filter_map(|it| snapshot.config(&it.topic).map(|it| it.retention).or_else(|| it.spec?.retention));
    retentions.min().unwrap_or(Millis::MAX).max(MIN_RETENTION)
}
