//! The route's one task. It owns the machine, so nothing is locked.

mod intake;
mod stall;
mod turn;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::RouteContext;
use super::calls::Calls;
use super::inputs::{self, Input};
use super::liaison::Liaison;
use super::observers::{self, Observer, Status};
use super::writer::{Sent, Writer};
use crate::clock::now;
use crate::config::Route;
use crate::delivery::{Hold, Machine};
use crate::fleet::ControlTopic;
use crate::kafka::{Batch, Consumer, MemberRole, OffsetGap};
use crate::record::{Millis, PartitionId};
use crate::releases::Version;
use crate::telemetry::Heartbeat;

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// A broker that has stalled may take a commit that timed out after a newer one.
const RECOMMIT_INTERVAL: Millis = 30_000;
const LOOK_INTERVAL: Millis = 1_000;
/// The longest that calls and writes in flight are waited for, at a revoke or a shutdown.
const MAX_DRAIN: Duration = Duration::from_secs(10);
/// For the last commit and leaving the group.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);
/// For taking its report off the control topic. One that stays falls silent soon enough.
const LEAVE_PATIENCE: Duration = Duration::from_secs(1);
/// A route with ample work still takes an event this often, so that polling never stops.
const INTAKE_INTERVAL: Millis = 50;

pub struct Driver {
    route: Arc<Route>,
    inputs: Arc<[Input]>,
    machine: Machine,
    consumer: Consumer,
    /// What is left of the last batch. No other event is taken before it.
    unread: Batch,
    writer: Arc<Writer>,
    versions: watch::Receiver<Arc<Version>>,
    version: Arc<Version>,
    liaison: Option<Liaison>,
    calls: Calls,
    writes: FuturesUnordered<BoxFuture<'static, Sent>>,
    observers: Vec<Box<dyn Observer>>,
    /// Of the latest call that failed as in an outage.
    last_error_type: String,
    looked_at: Millis,
    recommitted_at: Millis,
    doubt: stall::Doubt,
    pulse: Heartbeat,
    /// The partitions that `out_of_range` holds.
    gaps: BTreeMap<PartitionId, OffsetGap>,
    drain_time: Millis,
    took_event_at: Millis,
    /// Partitions that the group wants back, and by when.
    revoking: BTreeMap<MemberRole, (Vec<PartitionId>, Millis)>,
    stop_by: Option<Millis>,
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
        let (settings, inputs) = (context.cluster.settings(), inputs::of(route, &context.survey).into());
        let pulse = |of| context.telemetry.health.watch(format!("the {of} of route `{}`", route.name));
        let writer = Arc::new(Writer::new(context, route, &inputs));
        let observers = observers::usual(context, route, &inputs).into_iter().chain(extra_observer);
        let version = versions.borrow_and_update().clone();
        Ok(Self {
            route: route.clone(),
            machine: Machine::new(route.policy(), fastrand::u64(..)),
            consumer: Consumer::start(settings, inputs::subscription(route, &inputs), || pulse("poll thread"))?,
            writer,
            unread: Batch::default(),
            inputs,
            versions,
            version,
            liaison: control.map(|control| Liaison::new(control, &route.name)),
            calls: Calls::new(),
            writes: FuturesUnordered::new(),
            observers: observers.collect(),
            last_error_type: String::new(),
            looked_at: 0,
            recommitted_at: 0,
            doubt: stall::Doubt::default(),
            pulse: pulse("task"),
            gaps: BTreeMap::new(),
            drain_time: MAX_DRAIN.min(settings.max_poll_interval() / 2).as_millis() as Millis,
            took_event_at: 0,
            revoking: BTreeMap::new(),
            stop_by: None,
            failure: None,
        })
    }

    pub async fn run(mut self, mut stop: watch::Receiver<()>) -> Result<()> {
        // In step with the other routes, so that an idle process wakes once for all.
        static FIRST_TICK: LazyLock<Instant> = LazyLock::new(Instant::now);
        let mut ticks = interval_at(*FIRST_TICK, COMMIT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        self.steer();
        loop {
            let has_more_to_do = self.act()?;
            let now = now();
            let is_intake_due = !(self.took_event_at..self.took_event_at + INTAKE_INTERVAL).contains(&now);
            if is_intake_due {
                self.admit_some(now, usize::MAX);
            }
            self.release_if_drained(now);
            if self.stop_by.is_some_and(|deadline| now >= deadline || self.machine.is_drained(&self.assigned())) {
                return self.close().await;
            }
            self.consumer.pause(self.machine.take_flow_changes());
            if has_more_to_do {
                tokio::task::yield_now().await;
            }

            let intake_at =
                (!is_intake_due && self.machine.has_ample_work()).then_some(self.took_event_at + INTAKE_INTERVAL);
            let wake_at = self.machine.next_deadline().into_iter().chain(intake_at).min().filter(|_| !has_more_to_do);
            let wait = Duration::from_millis(wake_at.map_or(0, |at| at.saturating_sub(now).max(0).unsigned_abs()));
            tokio::select! {
                event = self.consumer.next(), if intake_at.is_none() && self.unread.is_empty() => {
                    self.take(event.ok_or_else(|| anyhow!("its consumer has ended; report this as a bug"))?);
                }
                Some(ended) = self.calls.next() => self.ended(ended?),
                Some(sent) = self.writes.next() => self.write_finished(sent),
                _ = ticks.tick() => self.tick(),
                Ok(()) = self.versions.changed() => self.swap(),
                _ = stop.changed(), if self.stop_by.is_none() => self.begin_stop(),
                () = async { sleep(wait).await }, if wake_at.is_some() => {}
                () = std::future::ready(()), if has_more_to_do => {}
            }
            while let Some(ended) = self.calls.next().now_or_never().flatten() {
                self.ended(ended?);
            }
            while let Some(sent) = self.writes.next().now_or_never().flatten() {
                self.write_finished(sent);
            }
        }
    }

    fn tick(&mut self) {
        let (now, mut checkpoints) = (now(), self.machine.take_checkpoints());
        if !(self.recommitted_at..self.recommitted_at + RECOMMIT_INTERVAL).contains(&now) {
            (checkpoints, self.recommitted_at) = (self.machine.all_checkpoints(), now);
        }
        self.consumer.commit(checkpoints);
        self.tell_commits();
        self.pulse.beat();
        if self.steer() || !(self.looked_at..self.looked_at + LOOK_INTERVAL).contains(&now) {
            self.look(now);
        }
    }

    fn steer(&mut self) -> bool {
        self.liaison.as_mut().is_some_and(|liaison| liaison.steer(&mut self.machine, &self.version))
    }

    fn swap(&mut self) {
        let old = std::mem::replace(&mut self.version, self.versions.borrow_and_update().clone());
        // A new plugin may well cure what flooded the route.
        if old.fingerprint != self.version.fingerprint {
            self.machine.clear_flood();
            self.liaison.iter_mut().for_each(|liaison| liaison.swapped(&old, &self.version));
        }
        // Freeing many instances takes a while.
        tokio::task::spawn_blocking(move || drop(old));
        self.looked_at = 0;
    }

    fn tell_commits(&mut self) {
        for news in Vec::from_iter(self.consumer.commit_news()) {
            self.settle_doubt(&news);
            self.observers.iter_mut().for_each(|observer| observer.committed(&news));
        }
    }

    fn look(&mut self, now: Millis) {
        self.looked_at = now;
        let obstacles = &self.machine.obstacles(now);
        let holds = &Vec::from_iter(Hold::ALL.into_iter().filter(|hold| self.machine.is_held(*hold)));
        let problems = &observers::problems(holds, &self.last_error_type, obstacles, &self.gaps, &self.writer);
        let is_first = self.machine.assigned().any(|id| (id.topic, id.index) == (0, 0));
        let status =
            Status { now, is_first, holds, obstacles, gaps: &self.gaps, problems, plugins: &self.version.plugins };
        self.observers.iter_mut().for_each(|observer| observer.looked_at(&status));
        self.liaison.iter_mut().for_each(|it| it.report(&status, &self.machine, &self.version, &self.inputs));
    }

    fn release_if_drained(&mut self, now: Millis) {
        let is_over = |_: &MemberRole, (partitions, deadline): &mut (Vec<_>, _)| {
            now >= *deadline || self.machine.is_drained(partitions)
        };
        for (by, (partitions, _)) in Vec::from_iter(self.revoking.extract_if(.., is_over)) {
            let has_writes = self.machine.has_writes_in_flight(&partitions);
            self.consumer.release(by, self.machine.release(&partitions));
            self.gaps.retain(|id, _| !partitions.contains(id));
            // Writes that are held up would land after those of the partitions' new owners.
            if has_writes {
                self.abandon_writes();
                self.machine.repeat_writes_in_flight();
            }
        }
    }

    fn abandon_writes(&mut self) {
        self.writes.clear();
        self.writer.abandon_all();
    }

    fn begin_stop(&mut self) {
        self.stop_by.get_or_insert(now() + self.drain_time);
        self.machine.drain(&self.assigned());
    }

    async fn close(mut self) -> Result<()> {
        let last = self.machine.release(&self.assigned());
        self.abandon_writes();
        self.consumer.close(last);
        self.steer();
        let left = self.liaison.as_ref().map(|liaison| timeout(LEAVE_PATIENCE, liaison.leave()));
        let closed = timeout(CLOSE_PATIENCE, self.consumer.closed()).await;
        self.tell_commits();
        OptionFuture::from(left).await;
        let closed =
            closed.unwrap_or_else(|_| Err(anyhow!("Kafka does not answer, so some records may be processed again")));
        self.failure.map_or(closed, Err)
    }

    fn assigned(&self) -> Vec<PartitionId> {
        self.machine.assigned().collect()
    }
}
