//! Puts what keeps a route from moving into words, for its log and for `nixie status`.

use std::collections::BTreeMap;

use super::writer::Writer;
use crate::config::{OutOfRange, Route};
use crate::control::Problem;
use crate::delivery::{HoldReason, StuckPartition, StuckReason};
use crate::kafka::OffsetGap;
use crate::record::PartitionId;

pub fn describe(
    holds: &[HoldReason],
    last_error_type: &str,
    stuck: &[StuckPartition],
    gaps: &BTreeMap<PartitionId, OffsetGap>,
    writer: &Writer,
) -> Vec<Problem> {
    let stuck = stuck.iter().map(|stuck_partition| of_stuck_partition(stuck_partition, writer));
    let gaps = gaps.values().map(|gap| of_gap(gap, OutOfRange::Hold));
    holds.iter().map(|hold| of_hold(*hold, last_error_type)).chain(stuck).chain(gaps).collect()
}

pub fn log(route: &Route, Problem { problem, record, cause }: &Problem) {
    tracing::warn!(route = route.name, record, cause, "{problem}");
}

/// Reading has gone on behind the gap.
pub fn of_passed_gap(gap: &OffsetGap) -> Problem {
    of_gap(gap, OutOfRange::Earliest)
}

fn of_gap(gap: &OffsetGap, policy: OutOfRange) -> Problem {
    Problem { problem: "offsets are missing".into(), record: None, cause: format!("{gap}; {}", policy.fix()) }
}

/// A failure's message is left out, since it may quote the record.
fn of_hold(hold: HoldReason, last_error_type: &str) -> Problem {
    let outage = format!(
        "calls fail as in an outage, the last with `{last_error_type}`, so only probes are made and nothing is parked; \
         fix the service"
    );
    let (headline, cause) = match hold {
        HoldReason::Breaker => ("breaker is open", &*outage),
        HoldReason::Flood => (
            "flood limit holds the route",
            "too many records were parked or skipped; swap in a fixed plugin, or fix the cause and run `nixie resume`",
        ),
        HoldReason::Paused => (Problem::PAUSED, "an operator has paused it; `nixie resume` lets it go on"),
    };
    Problem { problem: headline.into(), record: None, cause: cause.into() }
}

fn of_stuck_partition(StuckPartition { partition, record, reason }: &StuckPartition, writer: &Writer) -> Problem {
    let (headline, cause) = match reason {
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
            "it is held, or cannot be told from an outage; fix the service, swap in a classifier that rejects it, \
             or run `nixie resume --park`"
                .into(),
        ),
        StuckReason::FillsMemory => (
            "partition is paused",
            "the records behind a failing one have filled `max_pending`; fix its failure".into(),
        ),
    };
    Problem { problem: headline.into(), record: Some(record.origin.to_string()), cause }
}
