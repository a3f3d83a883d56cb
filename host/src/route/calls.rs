//! Plugin calls in flight.
//!
//! Handing one call to another thread costs more than a quick plugin takes. So a call begins on the route's
//! own task, and becomes a task only if it must wait, or if the calls before it were slow.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;

use crate::delivery::{Job, RefusedOutput};
use crate::plugin::{Attempt, CallArgs, Plugins};
use crate::record::{ClassifiedFailure, Failure, Output};

/// For a call that takes longer, other cores are worth the hand-over.
const SLOW_CALL: Duration = Duration::from_micros(50);
/// While calls are slow, one in this many still begins here, to learn whether they have become quick.
const INLINE_CALL_EVERY: u32 = 16;
pub const BUG: &str = "a call failed inside nixie; report this as a bug";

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
}

/// The verdict on an output that Kafka has refused.
pub struct FinishedClassification {
    pub job: Job,
    pub began: Instant,
    pub classified: Box<ClassifiedFailure>,
}

#[derive(Default)]
pub struct Calls {
    tasks: JoinSet<FinishedCall>,
    classifications: JoinSet<FinishedClassification>,
    started: u32,
    /// A moving average of how long a call keeps the route's task.
    usual_cost: Duration,
}

impl Calls {
    /// Returns the result if the call has ended already.
    pub fn start(&mut self, plugins: Arc<Plugins>, job: Job) -> Option<FinishedCall> {
        self.started = self.started.wrapping_add(1);
        let began = Instant::now();
        if self.usual_cost >= SLOW_CALL && !self.started.is_multiple_of(INLINE_CALL_EVERY) {
            // Its time in the queue must not count.
            self.tasks.spawn(async move { call(plugins, job, Instant::now()).await });
            return None;
        }
        let outcome = begin(call(plugins, job, began));
        let cost = outcome.as_ref().map_or_else(|_| began.elapsed(), |finished| finished.took);
        self.usual_cost = (self.usual_cost * 3 + cost.min(3 * SLOW_CALL)) / 4;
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

    /// Has the classifier judge a failure from a batch. It returns the result if that has ended already.
    pub fn finish_failure(
        &mut self,
        plugins: Arc<Plugins>,
        job: Job,
        (began, took): (Instant, Duration),
        failure: Failure,
    ) -> Option<FinishedCall> {
        let call = Box::pin(async move {
            let classified = plugins.classify_failure_of(0, &job.record, job.attempt, failure).await;
            FinishedCall {
                job,
                began,
                took: took + classified.took,
                plugins,
                version_index: 0,
                result: Err(classified),
            }
        });
        begin(call).map_err(|waiting| self.tasks.spawn(waiting)).ok()
    }

    /// `None` if no call is in flight.
    pub async fn next(&mut self) -> Option<Result<FinishedTask>> {
        let ended = tokio::select! {
            Some(call) = self.tasks.join_next() => call.map(FinishedTask::Call),
            Some(verdict) = self.classifications.join_next() => verdict.map(FinishedTask::Classification),
            else => return None,
        };
        Some(ended.context(BUG))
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
