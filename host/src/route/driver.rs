//! The route's one task. It owns the machine, so nothing is locked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::calls::{Calls, Finished};
use super::inputs::{self, Input};
use super::report::Report;
use super::writer::{Sent, Writer};
use super::{Observer, now};
use crate::config::Route;
use crate::delivery::{Action, Machine, PartitionId, Written};
use crate::kafka::{Batch, Consumer, Event, Fetched, Settings};
use crate::letter::{self, Reading};
use crate::plugin::Plugins;
use crate::record::{Millis, Origin};
use crate::setup::Survey;

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// The longest that calls and writes in flight are waited for, at a revoke or a shutdown.
const MAX_DRAIN: Duration = Duration::from_secs(10);
/// For the last commit and leaving the group.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);
/// How long the task works before it looks at its events, and lets other routes run.
const TURN: Millis = 2;
/// A route with ample work still takes an event this often, so that polling never stops.
const INTAKE_INTERVAL: Millis = 50;
const ADMITTED_TOGETHER: usize = 8;
const SUCCESSES_PER_CLOCK_READING: u32 = 8;

pub struct Driver {
    route: Arc<Route>,
    inputs: Vec<Input>,
    machine: Machine,
    consumer: Consumer,
    /// What is left of the last batch. No other event is taken before it.
    unread: Batch,
    writer: Arc<Writer>,
    versions: watch::Receiver<Arc<Plugins>>,
    plugins: Arc<Plugins>,
    calls: Calls,
    writes: FuturesUnordered<BoxFuture<'static, Sent>>,
    observer: Arc<dyn Observer>,
    report: Report,
    drain_time: Millis,
    took_event_at: Millis,
    /// Partitions that the group wants back, and by when.
    revoking: Option<(Vec<PartitionId>, Millis)>,
    stop_by: Option<Millis>,
    failure: Option<anyhow::Error>,
}

impl Driver {
    pub fn new(
        settings: &Settings,
        survey: &Survey,
        route: &Arc<Route>,
        mut versions: watch::Receiver<Arc<Plugins>>,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let inputs = inputs::of(route, survey);
        let plugins = versions.borrow_and_update().clone();
        Ok(Self {
            route: route.clone(),
            machine: Machine::new(route.policy(), fastrand::u64(..)),
            consumer: Consumer::start(settings, inputs::subscription(route, &inputs))?,
            writer: Arc::new(Writer::new(settings, survey, route, &inputs)),
            unread: Batch::default(),
            inputs,
            versions,
            plugins,
            calls: Calls::default(),
            writes: FuturesUnordered::new(),
            observer,
            report: Report::new(&route.name),
            drain_time: MAX_DRAIN.min(settings.max_poll_interval() / 2).as_millis() as Millis,
            took_event_at: 0,
            revoking: None,
            stop_by: None,
            failure: None,
        })
    }

    pub async fn run(mut self, mut stop: watch::Receiver<()>) -> Result<()> {
        let mut ticks = interval(COMMIT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_more_to_do = self.act();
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
            let wait = Duration::from_millis(wake_at.map_or(0, |at| (at - now).max(0).unsigned_abs()));
            tokio::select! {
                event = self.consumer.next(), if intake_at.is_none() && self.unread.is_empty() => {
                    self.take(event.ok_or_else(|| anyhow!("its consumer has ended; report this as a bug"))?);
                }
                Some(finished) = self.calls.next() => self.call_finished(finished?),
                Some(sent) = self.writes.next() => self.write_finished(sent),
                _ = ticks.tick() => self.tick(),
                Ok(()) = self.versions.changed() => {
                    self.plugins = self.versions.borrow_and_update().clone();
                    self.machine.plugin_swapped();
                }
                _ = stop.changed(), if self.stop_by.is_none() => self.begin_stop(),
                () = async { sleep(wait).await }, if wake_at.is_some() => {}
                () = std::future::ready(()), if has_more_to_do => {}
            }
            while let Some(finished) = self.calls.next().now_or_never().flatten() {
                self.call_finished(finished?);
            }
            while let Some(sent) = self.writes.next().now_or_never().flatten() {
                self.write_finished(sent);
            }
        }
    }

    /// Carries out actions for one turn, and says whether that was too short.
    fn act(&mut self) -> bool {
        let began_at = now();
        let (mut time, mut quick_successes) = (began_at, 0_u32);
        while let Some(action) = self.next_action(time) {
            match action {
                Action::Call(job) => match self.calls.start(self.plugins.clone(), job) {
                    // Reading the clock would be a good part of its cost.
                    Some(success @ (_, Ok(_))) if quick_successes < SUCCESSES_PER_CLOCK_READING => {
                        quick_successes += 1;
                        self.call_finished_at(time, success);
                        continue;
                    }
                    Some(finished) => self.call_finished(finished),
                    None => {}
                },
                Action::Write(job, write) => self.writes.push(self.writer.send(job, write, &self.plugins)),
            }
            (time, quick_successes) = (now(), 0);
            if !(began_at..began_at + TURN).contains(&time) {
                return true;
            }
        }
        false
    }

    /// Records are let in a few at a time, and only when nothing else can start. With a quick plugin, all
    /// that the machine holds then stays in the processor's cache.
    fn next_action(&mut self, now: Millis) -> Option<Action> {
        loop {
            let action = self.machine.next_action(now);
            if action.is_some() || self.unread.is_empty() {
                return action;
            }
            self.admit_some(now, ADMITTED_TOGETHER);
        }
    }

    fn admit_some(&mut self, now: Millis, count: usize) {
        for _ in 0..count {
            let Some((id, fetched)) = self.unread.next() else { break };
            self.admit(now, id, fetched);
        }
    }

    fn call_finished(&mut self, finished: Finished) {
        self.call_finished_at(now(), finished);
    }

    fn call_finished_at(&mut self, now: Millis, (job, result): Finished) {
        self.observer.attempted(&job, result.as_ref().err().map(Box::as_ref));
        self.machine.call_finished(now, job.ticket, result);
    }

    fn write_finished(&mut self, Sent { job, write, written }: Sent) {
        if let Written::Acknowledged = written {
            self.observer.written(&job, &write, &|| self.writer.topic(job.partition, &job.record, &write));
        }
        self.machine.write_finished(now(), job.ticket, written);
    }

    fn take(&mut self, event: Event) {
        let now = now();
        self.took_event_at = now;
        match event {
            Event::Batch(batch) => self.unread = batch,
            Event::Assigned(starts) => {
                let ids: Vec<_> = starts.iter().map(|(id, _)| *id).collect();
                self.report.rebalanced("partitions assigned", &self.inputs, &ids);
                starts.into_iter().for_each(|(id, commit)| self.machine.assign(id, commit));
                if self.stop_by.is_some() {
                    self.machine.drain(&ids);
                }
            }
            Event::Revoking { partitions, are_lost } => {
                self.report.rebalanced(
                    if are_lost { "partitions lost" } else { "partitions revoked" },
                    &self.inputs,
                    &partitions,
                );
                self.machine.drain(&partitions);
                self.revoking = Some((partitions, if are_lost { now } else { now + self.drain_time }));
            }
            Event::OutOfRange { partition, gap, new_position } => {
                self.report.out_of_range(partition, &gap, self.route.out_of_range);
                new_position.into_iter().for_each(|next| self.machine.repositioned(partition, next));
            }
            Event::Failed(error) => {
                self.failure = Some(error);
                self.begin_stop();
            }
            Event::Closed(_) => unreachable!("only `close` asks for it"),
        }
    }

    fn admit(&mut self, now: Millis, id: PartitionId, fetched: Fetched) {
        let (offset, timestamp, content) = match fetched {
            Fetched::Record { offset, timestamp, content } => (offset, timestamp, content),
            Fetched::End { next } => return self.machine.advance(id, next),
        };
        let Input { topic, rung, delay, .. } = &self.inputs[id.topic];
        let here = Origin { topic: topic.clone(), partition: id.index, offset, timestamp };
        match letter::read(here, content, &Reading { group: self.route.group(), rung: *rung, delay: *delay, now }) {
            Some(record) => self.machine.fetched(id, record),
            None => self.machine.advance(id, offset + 1),
        }
    }

    fn tick(&mut self) {
        self.consumer.commit(self.machine.take_checkpoints());
        self.report.look_at(now(), &self.machine, &self.writer);
    }

    fn release_if_drained(&mut self, now: Millis) {
        let is_over =
            |(partitions, deadline): &mut (Vec<_>, _)| now >= *deadline || self.machine.is_drained(partitions);
        if let Some((partitions, _)) = self.revoking.take_if(is_over) {
            // Writes that are held up would land after those of the partitions' new owners.
            if !self.machine.is_drained(&partitions) {
                self.writer.withdraw_unsent();
            }
            self.consumer.release(self.machine.release(&partitions));
            self.report.released(&partitions);
        }
    }

    fn begin_stop(&mut self) {
        self.stop_by.get_or_insert(now() + self.drain_time);
        self.machine.drain(&self.assigned());
    }

    async fn close(mut self) -> Result<()> {
        let last = self.machine.release(&self.assigned());
        self.writer.withdraw_unsent();
        self.consumer.close(last);
        let closed = async {
            while let Some(event) = self.consumer.next().await {
                if let Event::Closed(committed) = event {
                    return committed;
                }
            }
            bail!("its consumer has ended; report this as a bug")
        };
        let closed = timeout(CLOSE_PATIENCE, closed).await;
        let closed =
            closed.unwrap_or_else(|_| Err(anyhow!("Kafka does not answer, so some records may be processed again")));
        self.failure.map_or(closed, Err)
    }

    fn assigned(&self) -> Vec<PartitionId> {
        self.machine.assigned().collect()
    }
}
