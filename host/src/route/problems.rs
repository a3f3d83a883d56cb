//! Puts what keeps a route from moving into words, for its log and for `nixie status`.

use std::collections::BTreeMap;

use super::source_monitor::SourceFaults;
use super::writer::Writer;
use crate::checkpoint::RecoveryError;
use crate::config::{OutOfRange, Route};
use crate::control::Problem;
use crate::delivery::{HoldReason, MissingCopy, RetryProblem, StuckPartition, StuckReason};
use crate::kafka::{OffsetGap, OpenTransaction};
use crate::record::{Millis, MonotonicTime, PartitionId};
use crate::retries::LostCopies;

const HELD_FOR_LOSS: &str = LostCopies::FIX;

/// What the words for a hold need, and the machine does not keep.
#[derive(Default)]
pub struct HoldDetails {
    /// These are the error types of the latest calls that failed.
    pub outage_error_type: String,
    pub other_error_type: String,
    /// It is converted to the wall clock once, so that the words stay the same.
    pub deploy_hold_ends_at: Option<(MonotonicTime, Millis)>,
}

pub fn describe(
    route: &Route,
    holds: &[HoldReason],
    details: &HoldDetails,
    stuck: &[StuckPartition],
    gaps: &BTreeMap<PartitionId, OffsetGap>,
    writer: &Writer,
) -> Vec<Problem> {
    let stuck = stuck.iter().map(|stuck_partition| of_stuck_partition(stuck_partition, writer));
    let gaps = gaps.values().map(|gap| of_gap(gap, OutOfRange::Hold));
    // A broken deploy opens the breaker too, and says more.
    let is_told = |hold: &&HoldReason| **hold != HoldReason::Breaker || !holds.contains(&HoldReason::BrokenDeploy);
    let is_paused = holds.contains(&HoldReason::Paused);
    holds
        .iter()
        .filter(is_told)
        .map(|hold| of_hold(&route.name, *hold, is_paused, details))
        .chain(stuck)
        .chain(gaps)
        .collect()
}

pub fn log(route: &Route, Problem { problem, record, cause }: &Problem) {
    tracing::warn!(route = route.name, record, cause, "{problem}");
}

/// An open transaction is told only by the partition's owner.
pub fn of_sources(faults: &SourceFaults, is_own: impl Fn(&str, i32) -> bool) -> Vec<Problem> {
    let mut problems = Vec::from_iter(faults.missing.iter().map(|source| Problem::missing_source(source)));
    for same_topic in faults.unowned.chunk_by(|one, next| one.0 == next.0) {
        let cause = format!(
            "no member of the group reads {} of `{}`; give every instance the same `topics`, and restart one of them",
            same_topic.len(),
            same_topic[0].0
        );
        problems.push(Problem { problem: "partitions have no owner".into(), record: None, cause });
    }
    let own_transactions = faults.open_transactions.iter().filter(|it| is_own(&it.topic, it.partition));
    problems.extend(own_transactions.map(OpenTransaction::problem));
    problems
}

/// Reading has gone on behind the gap.
pub fn of_passed_gap(gap: &OffsetGap) -> Problem {
    of_gap(gap, OutOfRange::Earliest)
}

fn of_gap(gap: &OffsetGap, policy: OutOfRange) -> Problem {
    Problem { problem: Problem::MISSING_OFFSETS.into(), record: None, cause: format!("{gap}; {}", policy.fix()) }
}

/// A failure's message is left out, since it may quote the record.
fn of_hold(route: &str, hold: HoldReason, is_paused: bool, details: &HoldDetails) -> Problem {
    let HoldDetails { outage_error_type, other_error_type, deploy_hold_ends_at } = details;
    let resume = format!("`nixie resume {route}`");
    let (headline, cause) = match hold {
        HoldReason::Breaker if is_paused => (
            "breaker is open",
            format!(
                "calls failed as in an outage before the pause, the last with `{outage_error_type}`; a paused route \
                 makes no probe, so it closes only after {resume}"
            ),
        ),
        HoldReason::Breaker => (
            "breaker is open",
            format!(
                "calls fail as in an outage, the last with `{outage_error_type}`, so only probes are made and nothing \
                 is parked; fix the service, or if the records are at fault, see `nixie retry list` and `nixie retry give-up`"
            ),
        ),
        HoldReason::BrokenDeploy => {
            let ends_at = deploy_hold_ends_at.and_then(|(_, wall)| jiff::Timestamp::from_second(wall / 1000).ok());
            let until = ends_at.map_or("`breaker.max_hold` is over".into(), |time| time.to_string());
            let times = if is_paused { " twice" } else { "" };
            let cause = format!(
                "most records are failing, the last with `{other_error_type}`, so they are retried until {until}; fix \
                 the service or roll the plugin back, and redrive the first few, which may be dead letters already; \
                 if the records are at fault, run {resume}{times} to have them all dead-lettered"
            );
            ("broken deploy is suspected", cause)
        }
        HoldReason::Flood => (
            "flood limit holds the route",
            format!(
                "too many records were parked or skipped; swap in a fixed plugin, or fix the cause and run {resume}"
            ),
        ),
        HoldReason::Paused => (Problem::PAUSED, format!("an operator has paused it; {resume} ends the pause")),
    };
    Problem { problem: headline.into(), record: None, cause }
}

fn of_stuck_partition(StuckPartition { partition, record, reason }: &StuckPartition, writer: &Writer) -> Problem {
    let (headline, cause) = match reason {
        StuckReason::Blocked { write, cause } => {
            let silent = || {
                format!(
                    "cannot write to `{}`: Kafka does not answer; check the brokers and the topic",
                    writer.topic(*partition, write)
                )
            };
            (Problem::BLOCKED, cause.clone().unwrap_or_else(silent))
        }
        StuckReason::Stranded => (
            Problem::FAILS_IN_PLACE,
            "it is stuck, since its policy is `hold` or its failure may be an outage; fix the service, swap in a \
             classifier that rejects it, or run `nixie retry give-up`"
                .into(),
        ),
        StuckReason::FillsMemory => (
            Problem::FILLS_MAX_PENDING,
            "the records behind a failing one have filled `max_pending`, so nixie stops fetching from the partition; \
             fix its failure"
                .into(),
        ),
    };
    Problem { problem: headline.into(), record: Some(record.origin.to_string()), cause }
}

pub fn of_retries(route: &Route, problem: &RetryProblem, last_recovery_error: Option<&str>) -> Problem {
    let name = |partition: PartitionId| format!("{}:{}", route.topics[partition.topic], partition.index);
    let topic = route.checkpoint_topic();
    let silent = || format!("Kafka does not answer; check the brokers and `{topic}`");
    let (headline, record, cause) = match problem.clone() {
        RetryProblem::CheckpointBlocked { partition, cause } => {
            (Problem::BLOCKED, Some(name(partition)), cause.unwrap_or_else(silent))
        }
        RetryProblem::SlowTakeover { partition } => {
            let cause =
                last_recovery_error.unwrap_or("the partition starts once they are read; wait, or check the brokers");
            (Problem::WAITING_NOT_LOADED, Some(name(partition)), cause.into())
        }
        RetryProblem::CannotRecover { partition, error } => {
            let fix = match error {
                RecoveryError::Newer => "upgrade nixie",
                RecoveryError::Missing { .. } => HELD_FOR_LOSS,
            };
            (Problem::WAITING_UNLOADABLE, Some(name(partition)), format!("on `{topic}`, {error}; {fix}"))
        }
        RetryProblem::CopiesMissing { first, count } => {
            let cause = format!("Kafka no longer has the copy of {count} of them, so their keys wait; {HELD_FOR_LOSS}");
            (Problem::WAITING_MISSING, Some(location(route, first)), cause)
        }
        RetryProblem::CannotReadCopies { cause } => (Problem::WAITING_UNREADABLE, None, cause),
        RetryProblem::IndexFull { limit } => {
            let cause = format!(
                "this instance has reached the route's limit of {limit} waiting records, so nixie stops fetching once \
                 `max_pending` is full; fix what `nixie retry list` shows, or start more instances"
            );
            (Problem::TOO_MANY_WAITING, None, cause)
        }
        RetryProblem::NothingSucceeds => {
            let cause = "this may be an outage, so no record is given up; fix the service, or if the records \
                         are at fault, see `nixie retry list` and `nixie retry give-up`";
            ("no call has succeeded for a minute", None, cause.into())
        }
    };
    Problem { problem: headline.into(), record, cause }
}

/// `out_of_range = "earliest"` has passed over a waiting record.
pub fn of_passed_copy(route: &Route, missing: MissingCopy) -> Problem {
    let cause = "Kafka no longer has its copy, so its key goes on without it; recover it upstream".into();
    Problem { problem: Problem::WAITING_MISSING.into(), record: Some(location(route, missing)), cause }
}

pub fn of_passed_checkpoint(route: &Route, partition: PartitionId, error: &RecoveryError) -> Problem {
    let record = Some(format!("{}:{}", route.topics[partition.topic], partition.index));
    let cause =
        format!("{error}, so the partition goes on without them; their copies may still be on the retry topics");
    Problem { problem: Problem::WAITING_MISSING.into(), record, cause }
}

fn location(route: &Route, MissingCopy { source, copy }: MissingCopy) -> String {
    format!("{}:{}:{}", route.copy_topic(&route.topics[source.topic], copy.retry_tier), copy.partition, copy.offset)
}
