//! What an instance says of itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ActiveReleases;
use crate::checkpoint::RetryTarget;
use crate::record::{Class, Millis, Origin, Role};

/// An instance reports this often, and whenever it has news.
pub const HEARTBEAT: Millis = 5_000;
/// An instance counts as gone after this long, which allows for clocks that differ by a few seconds.
const SILENT_AFTER: Millis = 4 * HEARTBEAT;
const MAX_DISAGREEMENTS: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceReport {
    /// The id is new at each start.
    pub id: String,
    pub at: Millis,
    pub started_at: Millis,
    pub nixie: String,
    /// The assigned partitions are listed by topic.
    pub partitions: BTreeMap<String, Vec<i32>>,
    pub plugins: Vec<ActivePlugin>,
    pub releases: ActiveReleases,
    /// This says why a release does not run here, by the release's id.
    pub refusals: BTreeMap<String, String>,
    pub shadow: Option<ShadowComparison>,
    pub holds: Vec<String>,
    pub troubles: Vec<Problem>,
    /// These keys of the config file have changed, and take effect only at a restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs_restart: Vec<String>,
    /// This many records fail in place with no end in sight.
    pub stranded: usize,
    /// This is the offset of the last pause or resume that has taken full effect.
    pub obeyed: Option<i64>,
    /// `None` while the waiting records of some partition are not loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<WaitingReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<LimitsReport>,
    /// The latest calls have all failed, the last with this error type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_fail_with: Option<String>,
    /// Most of the latest records were parked, the last with this error type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records_are_parked_with: Option<String>,
}

/// The records that have failed or follow one that has, in memory and on Kafka.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitingReport {
    pub records: u64,
    pub failing: u64,
    pub oldest_failure_at: Option<Millis>,
    /// These are the failing records whose latest failure is not on Kafka, or the oldest of them.
    pub in_place: Vec<FailingInPlaceReport>,
    pub in_place_count: u64,
}

/// It has no key and no message, since the control topic must not hold what records say.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailingInPlaceReport {
    /// The source partition whose owner has the record.
    pub topic: String,
    pub partition: i32,
    pub target: RetryTarget,
    /// The record can be read at `TOPIC:PARTITION:OFFSET`.
    pub read_at: String,
    pub class: Class,
    pub error_type: String,
    pub attempts: u32,
    pub first_failure_at: Millis,
    pub due_at: Millis,
    /// The followers that are in memory. The partition's index may have more.
    pub followers: u64,
    pub trace_id: String,
}

/// What an instance allows itself now, at or below the route's `concurrency` and `rate_limit`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LimitsReport {
    pub concurrency: usize,
    /// The calls a second, or `None` for no limit.
    pub rate: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActivePlugin {
    pub role: Role,
    pub stage: String,
    /// The label has the form `name@sha256:…`.
    pub plugin: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub problem: String,
    pub record: Option<String>,
    /// The cause includes the fix.
    pub cause: String,
}

/// This counts how often a shadow agreed with the live plugins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ShadowComparison {
    pub agreed: u64,
    /// The shadow was too busy to run this many attempts.
    pub missed: u64,
    /// In this many attempts the shadow made an HTTP call, which it may not.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub not_compared: u64,
    pub disagreements: Vec<Disagreement>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Disagreement {
    pub live: String,
    pub shadow: String,
    pub count: u64,
    /// The example is the origin of one such record.
    pub example: String,
}

impl Problem {
    pub const PAUSED: &str = "route is paused";
    pub const MISSING_SOURCE: &str = "source is missing";
    pub const BLOCKED: &str = "partition is blocked";
    pub const WAITING_NOT_LOADED: &str = "waiting records are not loaded yet";
    pub const WAITING_UNREADABLE: &str = "waiting records cannot be read";
    pub const FAILS_IN_PLACE: &str = "record keeps failing in place";
    pub const FILLS_MAX_PENDING: &str = "fetching has stopped";
    pub const MISSING_OFFSETS: &str = "offsets are missing";
    pub const WAITING_UNLOADABLE: &str = "waiting records cannot be loaded";
    pub const WAITING_MISSING: &str = "waiting records are missing";
    pub const TOO_MANY_WAITING: &str = "too many records wait";
    pub const OPEN_TRANSACTION: &str = "transaction is open";

    pub fn missing_source(source: &str) -> Self {
        let cause =
            format!("`{source}` does not exist or may not be read; create it, grant Read on it, or correct `topics`");
        Self { problem: Self::MISSING_SOURCE.into(), record: None, cause }
    }
}

impl InstanceReport {
    pub fn key(&self) -> String {
        format!("instance/{}", self.id)
    }

    pub fn is_live(&self, now: Millis) -> bool {
        now.saturating_sub(self.at) < SILENT_AFTER
    }
}

impl ShadowComparison {
    pub fn count(&mut self, live: String, shadow: String, record: &Origin) {
        if live == shadow {
            self.agreed += 1;
        } else {
            self.add(Disagreement { live, shadow, count: 1, example: record.to_string() });
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.agreed = self.agreed.saturating_add(other.agreed);
        self.missed = self.missed.saturating_add(other.missed);
        self.not_compared = self.not_compared.saturating_add(other.not_compared);
        other.disagreements.into_iter().for_each(|row| self.add(row));
        self
    }

    pub fn disagreed(&self) -> u64 {
        self.disagreements.iter().fold(0, |sum, row| sum.saturating_add(row.count))
    }

    /// A plugin may give each record a wait of its own, so the rows are bounded.
    fn add(&mut self, new: Disagreement) {
        let has_room = self.disagreements.len() < MAX_DISAGREEMENTS;
        match self.disagreements.iter_mut().find(|row| (&row.live, &row.shadow) == (&new.live, &new.shadow)) {
            Some(row) => row.count = row.count.saturating_add(new.count),
            None if has_room || new.live == "other" => self.disagreements.push(new),
            None => self.add(Disagreement { live: "other".into(), shadow: "other".into(), ..new }),
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
