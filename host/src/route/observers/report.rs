//! Log lines about a route's own state: each trouble when it begins, while it lasts and when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Observer, Status};
use crate::config::{OutOfRange, Route};
use crate::control::Problem;
use crate::delivery::{Hold, StuckPartition, StuckReason};
use crate::kafka::OffsetGap;
use crate::record::{Millis, PartitionId};
use crate::route::inputs::Input;
use crate::route::writer::Writer;

const REMIND_INTERVAL: Millis = 60_000;

pub struct Report {
    route: Arc<Route>,
    /// With when each was last logged.
    problems: BTreeMap<Problem, Millis>,
}

impl Report {
    pub fn new(route: &Arc<Route>) -> Self {
        Self { route: route.clone(), problems: BTreeMap::new() }
    }
}

impl Observer for Report {
    fn looked_at(&mut self, &Status { now, problems, .. }: &Status) {
        let mut earlier = std::mem::take(&mut self.problems);
        for problem in problems {
            let logged_at = earlier.remove(problem).filter(|at| now - at < REMIND_INTERVAL);
            if logged_at.is_none() {
                log(&self.route, problem);
            }
            self.problems.insert(problem.clone(), logged_at.unwrap_or(now));
        }
        for Problem { problem, record, .. } in earlier.keys() {
            if !self.problems.keys().any(|current| current.problem == *problem && current.record == *record) {
                tracing::info!(route = self.route.name, record, was = problem, "trouble is over");
            }
        }
    }
}

pub fn problems(
    holds: &[Hold],
    last_error_type: &str,
    obstacles: &[StuckPartition],
    gaps: &BTreeMap<PartitionId, OffsetGap>,
    writer: &Writer,
) -> Vec<Problem> {
    let obstacles = obstacles.iter().map(|obstacle| of_obstacle(obstacle, writer));
    let gaps = gaps.values().map(|gap| of_gap(gap, OutOfRange::Hold));
    holds.iter().map(|hold| of_hold(*hold, last_error_type)).chain(obstacles).chain(gaps).collect()
}

fn log(route: &Route, Problem { problem, record, cause }: &Problem) {
    tracing::warn!(route = route.name, record, cause, "{problem}");
}

pub fn log_rebalance(route: &Route, what: &str, inputs: &[Input], partitions: &[PartitionId]) {
    let names: Vec<_> = partitions.iter().map(|id| format!("{}:{}", inputs[id.topic].topic, id.index)).collect();
    if !names.is_empty() {
        tracing::info!(route = route.name, partitions = names.join(" "), "{what}");
    }
}

/// Reading has gone on behind it, so it is said once.
pub fn log_passed_gap(route: &Route, gap: &OffsetGap) {
    log(route, &of_gap(gap, OutOfRange::Earliest));
}

fn of_gap(gap: &OffsetGap, policy: OutOfRange) -> Problem {
    Problem { problem: "offsets are missing".into(), record: None, cause: format!("{gap}; {}", policy.fix()) }
}

/// A failure's message is left out, since it may quote the record.
fn of_hold(hold: Hold, last_error_type: &str) -> Problem {
    let outage = format!(
        "calls fail as in an outage, the last with `{last_error_type}`, so only probes are made and nothing is parked; \
         mend the service"
    );
    let (headline, cause) = match hold {
        Hold::Breaker => ("breaker is open", &*outage),
        Hold::Flood => (
            "flood limit holds the route",
            "too many records were parked or skipped; swap in a mended plugin, or mend the cause and run `nixie resume`",
        ),
        Hold::Paused => (Problem::PAUSED, "an operator has paused it; `nixie resume` lets it go on"),
    };
    Problem { problem: headline.into(), record: None, cause: cause.into() }
}

fn of_obstacle(StuckPartition { partition, record, trouble }: &StuckPartition, writer: &Writer) -> Problem {
    let (headline, cause) = match trouble {
        StuckReason::Blocked { write, cause } => {
            let silent = || {
                format!(
                    "cannot write to `{}`: Kafka does not answer; check the brokers and the topic",
                    writer.topic(*partition, record, write)
                )
            };
            ("partition is blocked", cause.clone().unwrap_or_else(silent))
        }
        StuckReason::Stranded => (
            "record keeps failing in place",
            "it is held, or cannot be told from an outage; mend the service, swap in a classifier that rejects it, \
             or run `nixie resume --park`"
                .into(),
        ),
        StuckReason::FillsMemory => (
            "partition is paused",
            "the records behind a failing one have filled `max_pending`; mend its failure".into(),
        ),
    };
    Problem { problem: headline.into(), record: Some(record.origin.to_string()), cause }
}
