//! Log lines about a route's own state: each trouble when it begins, while it lasts and when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Observer, Status};
use crate::config::{OutOfRange, Route};
use crate::control::Complaint;
use crate::delivery::{Hold, Obstacle, PartitionId, Trouble};
use crate::kafka::Gap;
use crate::record::Millis;
use crate::route::inputs::Input;
use crate::route::writer::Writer;

const REMIND_INTERVAL: Millis = 60_000;

pub struct Report {
    route: Arc<Route>,
    /// With when each was last logged.
    complaints: BTreeMap<Complaint, Millis>,
}

impl Report {
    pub fn new(route: &Arc<Route>) -> Self {
        Self { route: route.clone(), complaints: BTreeMap::new() }
    }
}

impl Observer for Report {
    fn looked_at(&mut self, &Status { now, complaints, .. }: &Status) {
        let mut earlier = std::mem::take(&mut self.complaints);
        for complaint in complaints {
            let logged_at = earlier.remove(complaint).filter(|at| now - at < REMIND_INTERVAL);
            if logged_at.is_none() {
                log(&self.route, complaint);
            }
            self.complaints.insert(complaint.clone(), logged_at.unwrap_or(now));
        }
        for Complaint { problem, record, .. } in earlier.keys() {
            if !self.complaints.keys().any(|current| current.problem == *problem && current.record == *record) {
                tracing::info!(route = self.route.name, record, was = problem, "trouble is over");
            }
        }
    }
}

pub fn complaints(
    holds: &[Hold],
    last_error_type: &str,
    obstacles: &[Obstacle],
    gaps: &BTreeMap<PartitionId, Gap>,
    writer: &Writer,
) -> Vec<Complaint> {
    let obstacles = obstacles.iter().map(|obstacle| of_obstacle(obstacle, writer));
    let gaps = gaps.values().map(|gap| of_gap(gap, OutOfRange::Hold));
    holds.iter().map(|hold| of_hold(*hold, last_error_type)).chain(obstacles).chain(gaps).collect()
}

fn log(route: &Route, Complaint { problem, record, cause }: &Complaint) {
    tracing::warn!(route = route.name, record, cause, "{problem}");
}

pub fn log_rebalance(route: &Route, what: &str, inputs: &[Input], partitions: &[PartitionId]) {
    let names: Vec<_> = partitions.iter().map(|id| format!("{}:{}", inputs[id.topic].topic, id.index)).collect();
    if !names.is_empty() {
        tracing::info!(route = route.name, partitions = names.join(" "), "{what}");
    }
}

/// Reading has gone on behind it, so it is said once.
pub fn log_passed_gap(route: &Route, gap: &Gap) {
    log(route, &of_gap(gap, OutOfRange::Earliest));
}

fn of_gap(gap: &Gap, policy: OutOfRange) -> Complaint {
    Complaint { problem: "offsets are missing".into(), record: None, cause: format!("{gap}; {}", policy.mend()) }
}

/// A failure's message is left out, since it may quote the record.
fn of_hold(hold: Hold, last_error_type: &str) -> Complaint {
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
        Hold::Paused => (Complaint::PAUSED, "an operator has paused it; `nixie resume` lets it go on"),
    };
    Complaint { problem: headline.into(), record: None, cause: cause.into() }
}

fn of_obstacle(Obstacle { partition, record, trouble }: &Obstacle, writer: &Writer) -> Complaint {
    let (headline, cause) = match trouble {
        Trouble::Blocked { write, cause } => {
            let silent = || {
                format!(
                    "cannot write to `{}`: Kafka does not answer; check the brokers and the topic",
                    writer.topic(*partition, record, write)
                )
            };
            ("partition is blocked", cause.clone().unwrap_or_else(silent))
        }
        Trouble::Stranded => (
            "record keeps failing in place",
            "it is held, or cannot be told from an outage; mend the service, swap in a classifier that rejects it, \
             or run `nixie resume --park`"
                .into(),
        ),
        Trouble::FillsMemory => (
            "partition is paused",
            "the records behind a failing one have filled `max_pending`; mend its failure".into(),
        ),
    };
    Complaint { problem: headline.into(), record: Some(record.origin.to_string()), cause }
}
