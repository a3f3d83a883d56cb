//! Who is told what a route does: logs, metrics and spans.

mod backlog;
mod lag;
mod logger;
mod meters;
mod poison;
mod report;
mod series;
mod spans;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::RouteContext;
use super::calls::Finished;
use super::inputs::Input;
use super::writer::Sent;
use crate::config::Route;
use crate::control::Problem;
use crate::delivery::{Hold, StuckPartition};
use crate::kafka::{CommitNews, OffsetGap};
use crate::plugin::Plugins;
use crate::record::{Millis, PartitionId};

pub use report::{log_passed_gap, log_rebalance, problems};

/// Called on the route's task, so it must be quick.
pub trait Observer: Send {
    fn attempted(&mut self, _: &Finished) {}

    /// Kafka has answered a write, for better or worse.
    fn sent(&mut self, _: &Sent, _topic: &dyn Fn() -> String) {}

    fn committed(&mut self, _: &CommitNews) {}

    /// About once a second.
    fn looked_at(&mut self, _: &Status) {}
}

pub struct Status<'a> {
    pub now: Millis,
    /// This instance has the first partition of the first source, so it does what one must do for all.
    pub is_first: bool,
    pub holds: &'a [Hold],
    pub obstacles: &'a [StuckPartition],
    /// The partitions that `out_of_range` holds.
    pub gaps: &'a BTreeMap<PartitionId, OffsetGap>,
    /// All of the above, in words.
    pub problems: &'a [Problem],
    pub plugins: &'a Plugins,
}

pub fn usual(
    RouteContext { cluster, telemetry, .. }: &RouteContext,
    route: &Arc<Route>,
    inputs: &Arc<[Input]>,
) -> Vec<Box<dyn Observer>> {
    let mut observers: Vec<Box<dyn Observer>> = vec![
        Box::new(logger::Logger::new(route, telemetry)),
        Box::new(report::Report::new(route)),
        Box::new(backlog::Watch::new(route, cluster, telemetry)),
    ];
    if telemetry.metrics.are_on() {
        observers.push(Box::new(meters::Meters::new(route, inputs, telemetry, cluster)));
    }
    if telemetry.tracer.is_on() {
        observers.push(Box::new(spans::Spans::new(route, inputs, telemetry)));
    }
    observers
}
