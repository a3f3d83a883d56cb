//! The observers turn what a route does into logs, metrics and spans.

mod consecutive_parked;
mod failure_series;
mod lag;
mod metrics;
mod problem_log;
mod record_log;
mod spans;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::RouteContext;
use super::calls::{FinishedCall, FinishedClassification};
use super::source_monitor::SourceFaults;
use super::writer::FinishedWrite;
use crate::config::Route;
use crate::control::Problem;
use crate::delivery::{HoldReason, Limits, RetryProblem, StuckPartition, WaitingSummary};
use crate::kafka::{CommitEvent, OffsetGap};
use crate::plugin::Plugins;
use crate::record::{ClockReading, PartitionId};

/// An observer is called on the route's task, so it must be quick.
pub trait Observer: Send {
    fn call_finished(&mut self, _: &FinishedCall) {}

    /// These records get no [`Self::call_finished`].
    fn processed_in_batch(&mut self, _: &ProcessedRun) {}

    /// So many attempts were made in batches, however they ended.
    fn batches_finished(&mut self, _attempts: u64) {}

    /// With `true`, the route runs no batches.
    fn needs_each_record(&self) -> bool {
        false
    }

    /// An attempt that had succeeded has failed after all, because Kafka refused its output.
    fn classification_finished(&mut self, _: &FinishedClassification) {}

    /// Kafka has answered a write, for better or worse.
    fn write_finished(&mut self, _: &FinishedWrite, _topic: &dyn Fn() -> String) {}

    fn commit_event(&mut self, _: &CommitEvent) {}

    /// This is called about once a second.
    fn status(&mut self, _: &Status) {}
}

/// Records of one partition that have succeeded in a batch, with no output.
#[derive(Clone, Copy)]
pub struct ProcessedRun {
    pub partition: PartitionId,
    pub records: u64,
    /// The last record's [`Job::sequence`](crate::delivery::Job::sequence).
    pub sequence: u64,
    /// The mean time of a record.
    pub took: Duration,
}

pub struct Status<'a> {
    pub clock: ClockReading,
    pub holds: &'a [HoldReason],
    pub stuck: &'a [StuckPartition],
    /// The partitions that `out_of_range` holds.
    pub gaps: &'a BTreeMap<PartitionId, OffsetGap>,
    /// The holds, the stuck partitions and the gaps, in words.
    pub problems: &'a [Problem],
    pub retry_problems: &'a [RetryProblem],
    /// This is `None` while Kafka does not tell.
    pub source_faults: Option<&'a SourceFaults>,
    pub waiting: &'a WaitingSummary,
    pub limits: Limits,
    pub plugins: &'a Plugins,
}

pub fn usual(
    RouteContext { cluster, snapshot, telemetry }: &RouteContext,
    route: &Arc<Route>,
) -> Vec<Box<dyn Observer>> {
    let mut observers: Vec<Box<dyn Observer>> =
        vec![Box::new(record_log::RecordLog::new(route, telemetry)), Box::new(problem_log::ProblemLog::new(route))];
    if telemetry.metrics.are_on() {
        observers.push(Box::new(metrics::RouteMetrics::new(route, snapshot, telemetry, cluster)));
    }
    if telemetry.tracer.is_on() {
        observers.push(Box::new(spans::Spans::new(route, telemetry)));
    }
    observers
}
