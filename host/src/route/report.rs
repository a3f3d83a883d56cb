//! Log lines about a route's own state: each trouble when it begins, while it lasts and when it ends.

use std::collections::BTreeMap;

use super::inputs::Input;
use super::writer::Writer;
use crate::config::OutOfRange;
use crate::delivery::{Hold, Machine, Obstacle, PartitionId, Trouble};
use crate::kafka::Gap;
use crate::record::Millis;

const LOOK_INTERVAL: Millis = 1_000;
const REMIND_INTERVAL: Millis = 60_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Complaint {
    headline: &'static str,
    record: Option<String>,
    cause: String,
}

pub struct Report {
    route: String,
    looked_at: Millis,
    /// With when each was last logged.
    complaints: BTreeMap<Complaint, Millis>,
    held_partitions: BTreeMap<PartitionId, Complaint>,
}

impl Report {
    pub fn new(route: &str) -> Self {
        Self { route: route.into(), looked_at: 0, complaints: BTreeMap::new(), held_partitions: BTreeMap::new() }
    }

    pub fn rebalanced(&self, what: &str, inputs: &[Input], partitions: &[PartitionId]) {
        let names: Vec<_> = partitions.iter().map(|id| format!("{}:{}", inputs[id.topic].topic, id.index)).collect();
        if !names.is_empty() {
            tracing::info!(route = self.route, partitions = names.join(" "), "{what}");
        }
    }

    pub fn out_of_range(&mut self, partition: PartitionId, gap: &Gap, policy: OutOfRange) {
        let complaint =
            Complaint { headline: "offsets are missing", record: None, cause: format!("{gap}; {}", policy.mend()) };
        self.log(&complaint);
        if policy == OutOfRange::Hold {
            self.complaints.insert(complaint.clone(), self.looked_at);
            self.held_partitions.insert(partition, complaint);
        }
    }

    pub fn released(&mut self, partitions: &[PartitionId]) {
        self.held_partitions.retain(|id, _| !partitions.contains(id));
    }

    pub fn look_at(&mut self, now: Millis, machine: &Machine, writer: &Writer) {
        if (self.looked_at..self.looked_at + LOOK_INTERVAL).contains(&now) {
            return;
        }
        self.looked_at = now;
        let obstacles = machine.obstacles(now).into_iter().map(|obstacle| of_obstacle(obstacle, writer));
        let current = obstacles.chain(machine.hold().map(of_hold)).chain(self.held_partitions.values().cloned());

        let mut earlier = std::mem::take(&mut self.complaints);
        for complaint in current {
            let logged_at = earlier.remove(&complaint).filter(|at| now - at < REMIND_INTERVAL);
            if logged_at.is_none() {
                self.log(&complaint);
            }
            self.complaints.insert(complaint, logged_at.unwrap_or(now));
        }
        for Complaint { headline, record, .. } in earlier.keys() {
            if !self.complaints.keys().any(|current| current.headline == *headline && current.record == *record) {
                tracing::info!(route = self.route, record, was = headline, "trouble is over");
            }
        }
    }

    fn log(&self, Complaint { headline, record, cause }: &Complaint) {
        tracing::warn!(route = self.route, record, cause, "{headline}");
    }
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

fn of_obstacle(Obstacle { partition, record, trouble }: Obstacle, writer: &Writer) -> Complaint {
    let (headline, cause) = match trouble {
        Trouble::Blocked { write, cause } => {
            let silent = || {
                format!(
                    "cannot write to `{}`: Kafka does not answer; check the brokers and the topic",
                    writer.topic(partition, &record, &write)
                )
            };
            ("partition is blocked", cause.unwrap_or_else(silent))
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
