//! Log lines about a route's own state: each trouble when it begins, while it lasts and when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Observer, Status};
use crate::config::{OutOfRange, Route};
use crate::delivery::{Hold, Obstacle, PartitionId, Trouble};
use crate::kafka::Gap;
use crate::record::Millis;
use crate::route::inputs::Input;
use crate::route::writer::Writer;

const REMIND_INTERVAL: Millis = 60_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Complaint {
    headline: &'static str,
    record: Option<String>,
    cause: String,
}

pub struct Report {
    route: Arc<Route>,
    writer: Arc<Writer>,
    /// With when each was last logged.
    complaints: BTreeMap<Complaint, Millis>,
}

impl Report {
    pub fn new(route: &Arc<Route>, writer: &Arc<Writer>) -> Self {
        Self { route: route.clone(), writer: writer.clone(), complaints: BTreeMap::new() }
    }
}

impl Observer for Report {
    fn looked_at(&mut self, &Status { now, hold, obstacles, gaps, .. }: &Status) {
        let obstacles = obstacles.iter().map(|obstacle| of_obstacle(obstacle, &self.writer));
        let current = obstacles.chain(hold.map(of_hold)).chain(gaps.values().map(|gap| of_gap(gap, OutOfRange::Hold)));

        let mut earlier = std::mem::take(&mut self.complaints);
        for complaint in current {
            let logged_at = earlier.remove(&complaint).filter(|at| now - at < REMIND_INTERVAL);
            if logged_at.is_none() {
                complaint.log(&self.route);
            }
            self.complaints.insert(complaint, logged_at.unwrap_or(now));
        }
        for Complaint { headline, record, .. } in earlier.keys() {
            if !self.complaints.keys().any(|current| current.headline == *headline && current.record == *record) {
                tracing::info!(route = self.route.name, record, was = headline, "trouble is over");
            }
        }
    }
}

impl Complaint {
    fn log(&self, route: &Route) {
        tracing::warn!(route = route.name, record = self.record, cause = self.cause, "{}", self.headline);
    }
}

pub fn log_rebalance(route: &Route, what: &str, inputs: &[Input], partitions: &[PartitionId]) {
    let names: Vec<_> = partitions.iter().map(|id| format!("{}:{}", inputs[id.topic].topic, id.index)).collect();
    if !names.is_empty() {
        tracing::info!(route = route.name, partitions = names.join(" "), "{what}");
    }
}

/// Reading has gone on behind it, so it is said once.
pub fn log_passed_gap(route: &Route, gap: &Gap) {
    of_gap(gap, OutOfRange::Earliest).log(route);
}

fn of_gap(gap: &Gap, policy: OutOfRange) -> Complaint {
    Complaint { headline: "offsets are missing", record: None, cause: format!("{gap}; {}", policy.mend()) }
}

fn of_hold(hold: Hold) -> Complaint {
    let (headline, cause) = match hold {
        Hold::Breaker => (
            "breaker is open",
            "calls fail as in an outage, so only probes are made and nothing is parked; mend the service",
        ),
        Hold::Flood => (
            "flood limit holds the route",
            "too many records were parked or skipped; swap in a mended plugin, or mend the cause and restart",
        ),
    };
    Complaint { headline, record: None, cause: cause.into() }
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
            "it is held, or cannot be told from an outage; mend the service, or swap in a classifier that rejects it"
                .into(),
        ),
        Trouble::FillsMemory => (
            "partition is paused",
            "the records behind a failing one have filled `max_pending`; mend its failure".into(),
        ),
    };
    Complaint { headline, record: Some(record.origin.to_string()), cause }
}
