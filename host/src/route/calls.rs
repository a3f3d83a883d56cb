//! Plugin calls in flight.
//!
//! Handing one call to another thread costs more than a quick plugin takes. So a call begins on the route's
//! own task, and becomes a task only if it must wait, or if the calls before it were slow. With a backlog,
//! spare cores take quick calls in batches.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;

use crate::delivery::{Job, RefusedOutput};
use crate::plugin::{Attempt, CallArgs, Plugins};
use crate::record::{ClassifiedFailure, Output};

/// For a call that takes longer, other cores are worth the hand-over.
const SLOW_CALL: Duration = Duration::from_micros(50);
/// A batch is given up after this long, so that a swap or a drain need not wait for it.
const MAX_BATCH_TIME: Duration = Duration::from_millis(10);
/// A batch's outputs must not pass `max_pending` by much, which the machine cannot see until it ends.
const MAX_BATCH_OUTPUT_BYTES: usize = 1 << 20;
/// More batches would only wait for the route's task.
const MAX_BATCHES: usize = 3;
/// This many calls in a row must have ended without a wait or a sign of an outage, before a batch starts.
const QUICK_CALLS_BEFORE_BATCH: u32 = 64;
/// While calls are slow, one in this many still begins here, to learn whether they have become quick.
const INLINE_CALL_EVERY: u32 = 16;
const BUG: &str = "a call failed inside nixie; report this as a bug";

pub struct FinishedCall {
    pub job: Job,
    pub began: Instant,
    pub took: Duration,
    /// The plugins that it ran on. `version_index` says which of their processors.
    pub plugins: Arc<Plugins>,
    pub version_index: usize,
    pub result: Result<Vec<Output>, Box<ClassifiedFailure>>,
}

type CallFuture = Pin<Box<dyn Future<Output = FinishedCall> + Send>>;

pub enum FinishedTask {
    Call(FinishedCall),
    Classification(FinishedClassification),
    Batch(FinishedBatch),
}

/// The verdict on an output that Kafka has refused.
pub struct FinishedClassification {
    pub job: Job,
    pub began: Instant,
    pub classified: Box<ClassifiedFailure>,
}

pub struct FinishedBatch {
    /// How many calls began. The last may still be in flight.
    pub began: usize,
    pub finished: Vec<FinishedCall>,
    pub rest: Vec<Job>,
}

pub struct Calls {
    tasks: JoinSet<FinishedCall>,
    classifications: JoinSet<FinishedClassification>,
    batches: JoinSet<(FinishedBatch, Option<CallFuture>)>,
    spare_cores: usize,
    started: u32,
    quick_calls: u32,
    /// A moving average of how long a call keeps the route's task.
    usual_cost: Duration,
}

impl Calls {
    pub fn new() -> Self {
        let spare_cores = std::thread::available_parallelism().map_or(0, |cores| (cores.get() - 1).min(MAX_BATCHES));
        Self {
            tasks: JoinSet::new(),
            classifications: JoinSet::new(),
            batches: JoinSet::new(),
            spare_cores,
            started: 0,
            quick_calls: 0,
            usual_cost: Duration::ZERO,
        }
    }

    /// Returns the result if the call has ended already.
    pub fn start(&mut self, plugins: Arc<Plugins>, job: Job) -> Option<FinishedCall> {
        self.started = self.started.wrapping_add(1);
        let began = Instant::now();
        if self.usual_cost >= SLOW_CALL && !self.started.is_multiple_of(INLINE_CALL_EVERY) {
            self.quick_calls = 0;
            // Its time in the queue must not count.
            self.tasks.spawn(async move { call(plugins, job, Instant::now()).await });
            return None;
        }
        let outcome = begin(call(plugins, job, began));
        let cost = outcome.as_ref().map_or_else(|_| began.elapsed(), |finished| finished.took);
        self.usual_cost = (self.usual_cost * 3 + cost.min(3 * SLOW_CALL)) / 4;
        self.quick_calls =
            if outcome.as_ref().is_ok_and(shows_no_outage) { self.quick_calls.saturating_add(1) } else { 0 };
        outcome.map_err(|waiting| self.tasks.spawn(waiting)).ok()
    }

    pub fn classify(&mut self, plugins: Arc<Plugins>, job: Job, refusal: RefusedOutput) {
        self.classifications.spawn(async move {
            let began = Instant::now();
            let classified =
                plugins.classify_refused_output(&job.record, job.attempt, refusal.processor, refusal.reason).await;
            FinishedClassification { job, began, classified }
        });
    }

    pub fn wants_batch(&self) -> bool {
        self.batches.len() < self.spare_cores && self.quick_calls >= QUICK_CALLS_BEFORE_BATCH
    }

    pub fn start_batch(&mut self, plugins: &Plugins, jobs: Vec<Job>) {
        // The batch gets a reference count that no other core touches.
        let plugins = Arc::new(plugins.clone());
        self.batches.spawn_blocking(move || run_batch(&plugins, jobs));
    }

    /// Returns a batch that has ended by now.
    pub fn try_finished_batch(&mut self) -> Result<Option<FinishedBatch>> {
        self.batches.try_join_next().map(|ended| Ok(self.take_over(ended.context(BUG)?))).transpose()
    }

    /// `None` if no call is in flight.
    pub async fn next(&mut self) -> Option<Result<FinishedTask>> {
        let ended = tokio::select! {
            Some(call) = self.tasks.join_next() => call.map(FinishedTask::Call),
            Some(verdict) = self.classifications.join_next() => verdict.map(FinishedTask::Classification),
            Some(batch) = self.batches.join_next() => batch.map(|batch| FinishedTask::Batch(self.take_over(batch))),
            else => return None,
        };
        Some(ended.context(BUG))
    }

    fn take_over(&mut self, (batch, waiting): (FinishedBatch, Option<CallFuture>)) -> FinishedBatch {
        if let Some(call) = waiting {
            self.tasks.spawn(call);
        }
        if !batch.rest.is_empty() {
            self.quick_calls = 0;
        }
        batch
    }
}

fn call(plugins: Arc<Plugins>, job: Job, began: Instant) -> CallFuture {
    Box::pin(async move {
        let Job { ref record, attempt, may_be_in_progress, .. } = job;
        let args = CallArgs { record, attempt, began: began.into(), may_be_in_progress };
        let Attempt { version_index, result } = plugins.attempt(args).await;
        FinishedCall { job, began, took: began.elapsed(), plugins, version_index, result }
    })
}

/// Gives the call back if it must wait. No wake-up is lost: a task polls its future once before it waits.
fn begin(mut call: CallFuture) -> Result<FinishedCall, CallFuture> {
    match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(finished) => Ok(finished),
        Poll::Pending => Err(call),
    }
}

/// A batch ends early at a call that must wait, which it gives back, and at a failure that the breaker should see.
fn run_batch(plugins: &Arc<Plugins>, jobs: Vec<Job>) -> (FinishedBatch, Option<CallFuture>) {
    let mut finished = Vec::with_capacity(jobs.len());
    let mut waiting = None;
    let mut jobs = jobs.into_iter();
    let mut output_bytes = 0;
    let mut now = Instant::now();
    let deadline = now + MAX_BATCH_TIME;
    for job in jobs.by_ref() {
        match begin(call(plugins.clone(), job, now)) {
            Ok(ended) => {
                now = ended.began + ended.took;
                let outputs = ended.result.iter().flatten();
                output_bytes += outputs.map(|output| output.weight(&ended.job.record.content)).sum::<usize>();
                let may_go_on = shows_no_outage(&ended) && now < deadline && output_bytes < MAX_BATCH_OUTPUT_BYTES;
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
    (FinishedBatch { began: finished.len() + usize::from(waiting.is_some()), finished, rest: jobs.collect() }, waiting)
}

fn shows_no_outage(finished: &FinishedCall) -> bool {
    !finished.result.as_ref().is_err_and(|classified| classified.class().may_be_outage())
}
