//! Attempts in flight.
//!
//! Handing one call to another thread costs more than a quick plugin takes. So a call begins on the route's
//! own task, and becomes a task only if it must wait, or if the calls before it were slow. With a backlog,
//! spare cores take quick calls in long series.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;

use crate::delivery::Job;
use crate::plugin::{Attempt, Plugins};
use crate::record::{ClassifiedFailure, Output};

/// Above this, other cores are worth the hand-over.
const SLOW: Duration = Duration::from_micros(50);
/// A series is given up after this long, so that a swap or a drain need not wait for it.
const SERIES_TIME: Duration = Duration::from_millis(10);
/// Nor may its outputs pass `max_pending` by much, which the machine cannot see until it ends.
const SERIES_OUTPUT_BYTES: usize = 1 << 20;
/// More would only wait for the route's task.
const MAX_SERIES: usize = 3;
/// This many calls in a row must have ended without a wait or a sign of an outage, before a series starts.
const SMOOTH_CALLS: u32 = 64;
/// While calls are slow, one in this many still begins here, to learn whether they have become quick.
const TRIED_EVERY: u32 = 16;
const BUG: &str = "a call failed inside nixie; report this as a bug";

pub struct Finished {
    pub job: Job,
    pub began: Instant,
    pub took: Duration,
    /// The version that it ran on, and which of its processors.
    pub plugins: Arc<Plugins>,
    pub rank: usize,
    pub result: Result<Vec<Output>, Box<ClassifiedFailure>>,
}

type Call = Pin<Box<dyn Future<Output = Finished> + Send>>;

pub enum Ended {
    Call(Finished),
    Series(Series),
}

pub struct Series {
    /// How many calls began. The last may still be in flight.
    pub began: usize,
    pub finished: Vec<Finished>,
    pub rest: Vec<Job>,
}

pub struct Calls {
    tasks: JoinSet<Finished>,
    series: JoinSet<(Series, Option<Call>)>,
    spare_cores: usize,
    started: u32,
    smooth_calls: u32,
    /// A moving average of how long a call keeps the route's task.
    usual_cost: Duration,
}

impl Calls {
    pub fn new() -> Self {
        let spare_cores = std::thread::available_parallelism().map_or(0, |cores| (cores.get() - 1).min(MAX_SERIES));
        let (tasks, series) = (JoinSet::new(), JoinSet::new());
        Self { tasks, series, spare_cores, started: 0, smooth_calls: 0, usual_cost: Duration::ZERO }
    }

    /// The result, if the call has ended already.
    pub fn start(&mut self, plugins: Arc<Plugins>, job: Job) -> Option<Finished> {
        self.started = self.started.wrapping_add(1);
        let began = Instant::now();
        if self.usual_cost >= SLOW && !self.started.is_multiple_of(TRIED_EVERY) {
            self.smooth_calls = 0;
            // Its time in the queue must not count.
            self.tasks.spawn(async move { call(plugins, job, Instant::now()).await });
            return None;
        }
        let outcome = begin(call(plugins, job, began));
        let cost = outcome.as_ref().map_or_else(|_| began.elapsed(), |finished| finished.took);
        self.usual_cost = (self.usual_cost * 3 + cost.min(3 * SLOW)) / 4;
        self.smooth_calls = if outcome.as_ref().is_ok_and(is_smooth) { self.smooth_calls.saturating_add(1) } else { 0 };
        outcome.map_err(|waiting| self.tasks.spawn(waiting)).ok()
    }

    pub fn wants_series(&self) -> bool {
        self.series.len() < self.spare_cores && self.smooth_calls >= SMOOTH_CALLS
    }

    pub fn start_series(&mut self, plugins: &Plugins, jobs: Vec<Job>) {
        // With a count of references that no other core touches.
        let plugins = Arc::new(plugins.clone());
        self.series.spawn_blocking(move || run_series(&plugins, jobs));
    }

    /// One that has ended by now.
    pub fn ended_series(&mut self) -> Result<Option<Series>> {
        self.series.try_join_next().map(|ended| Ok(self.take_over(ended.context(BUG)?))).transpose()
    }

    /// `None` if no call is in flight.
    pub async fn next(&mut self) -> Option<Result<Ended>> {
        let ended = tokio::select! {
            Some(call) = self.tasks.join_next() => call.map(Ended::Call),
            Some(series) = self.series.join_next() => series.map(|series| Ended::Series(self.take_over(series))),
            else => return None,
        };
        Some(ended.context(BUG))
    }

    fn take_over(&mut self, (series, waiting): (Series, Option<Call>)) -> Series {
        if let Some(call) = waiting {
            self.tasks.spawn(call);
        }
        if !series.rest.is_empty() {
            self.smooth_calls = 0;
        }
        series
    }
}

fn call(plugins: Arc<Plugins>, job: Job, began: Instant) -> Call {
    Box::pin(async move {
        let Attempt { version_index: rank, result } = plugins.attempt(&job.record, job.attempt, began.into()).await;
        Finished { job, began, took: began.elapsed(), plugins, rank, result }
    })
}

/// Gives the call back if it must wait. No wake-up is lost: a task polls its future once before it waits.
fn begin(mut call: Call) -> Result<Finished, Call> {
    match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(finished) => Ok(finished),
        Poll::Pending => Err(call),
    }
}

/// It ends early at a call that must wait, which it gives back, and at a failure that the breaker should see.
fn run_series(plugins: &Arc<Plugins>, jobs: Vec<Job>) -> (Series, Option<Call>) {
    let (mut finished, mut waiting, mut jobs) = (Vec::with_capacity(jobs.len()), None, jobs.into_iter());
    let (mut now, mut output_bytes) = (Instant::now(), 0);
    let deadline = now + SERIES_TIME;
    for job in jobs.by_ref() {
        match begin(call(plugins.clone(), job, now)) {
            Ok(ended) => {
                now = ended.began + ended.took;
                let outputs = ended.result.iter().flatten();
                output_bytes += outputs.map(|output| output.weight(&ended.job.record.content)).sum::<usize>();
                let may_go_on = is_smooth(&ended) && now < deadline && output_bytes < SERIES_OUTPUT_BYTES;
                finished.push(ended);
                if !may_go_on {
                    break;
                }
            }
            Err(call) => {
                waiting = Some(call);
                break;
            }
        }
    }
    (Series { began: finished.len() + usize::from(waiting.is_some()), finished, rest: jobs.collect() }, waiting)
}

fn is_smooth(finished: &Finished) -> bool {
    !finished.result.as_ref().is_err_and(|classified| classified.class().may_be_outage())
}
