//! Attempts in flight.
//!
//! Handing a call to another thread costs more than a quick plugin takes. So a call begins on the route's
//! own task, and becomes a task only if it must wait, or if the calls before it were slow.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::task::JoinSet;

use crate::delivery::Job;
use crate::plugin::Plugins;
use crate::record::{Judgement, Output};

/// Above this, other cores are worth the hand-over.
const SLOW: Duration = Duration::from_micros(50);
/// One call in this many is timed, to learn whether calls are slow.
const TIMED_EVERY: u32 = 16;

pub type Finished = (Job, Result<Vec<Output>, Box<Judgement>>);

#[derive(Default)]
pub struct Calls {
    tasks: JoinSet<Finished>,
    started: u32,
    /// A moving average of how long a call keeps the route's task.
    usual_cost: Duration,
}

impl Calls {
    /// The result, if the call has ended already.
    pub fn start(&mut self, plugins: Arc<Plugins>, job: Job) -> Option<Finished> {
        let mut call = Box::pin(async move {
            let result = plugins.attempt(&job.record, job.attempt).await;
            (job, result)
        });
        self.started = self.started.wrapping_add(1);
        let timed_from = self.started.is_multiple_of(TIMED_EVERY).then(Instant::now);
        if timed_from.is_some() || self.usual_cost < SLOW {
            // No wake-up is lost: a task polls its future once before it waits.
            let poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if let Some(start) = timed_from {
                self.usual_cost = (self.usual_cost * 3 + start.elapsed().min(3 * SLOW)) / 4;
            }
            if let Poll::Ready(finished) = poll {
                return Some(finished);
            }
        }
        self.tasks.spawn(call);
        None
    }

    /// `None` if no call is in flight.
    pub async fn next(&mut self) -> Option<Result<Finished>> {
        Some(self.tasks.join_next().await?.context("a call failed inside nixie; report this as a bug"))
    }
}
