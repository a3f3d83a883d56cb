//! The records that retry in place, which only the instances' reports tell.

use std::collections::BTreeMap;

use anyhow::Result;

use super::entries::{FailingEntry, KnownFrom, ReportedFailure};
use super::{OmissionCause, RetryContext, RoutePartition};
use crate::checkpoint::RetryTarget;
use crate::clock::now;
use crate::config::Route;
use crate::control::FailingInPlaceReport;
use crate::record::PartitionId;

pub(super) type InPlaceRecords = BTreeMap<PartitionId, BTreeMap<RetryTarget, FailingEntry>>;

/// Each record's count of followers has only those that are in memory.
pub(super) fn in_place_records(
    context: &RetryContext,
    index: usize,
    omissions: &mut Vec<OmissionCause>,
) -> Result<InPlaceRecords> {
    let route = &context.routes[index];
    let mut records = InPlaceRecords::new();
    let mut reports = match &context.controls[index] {
        Ok(control) => Vec::from_iter(control.state.borrow().live_reports(now()).cloned()),
        Err(unavailable) => {
            omissions.push(OmissionCause::NoControlTopic(unavailable.clone()));
            return Ok(records);
        }
    };
    match context.cluster.members(route.group())?.len().saturating_sub(reports.len()) {
        0 if reports.is_empty() => omissions.push(OmissionCause::NoInstance),
        0 => {}
        count => omissions.push(OmissionCause::SilentMembers { count }),
    }
    // A killed instance's report stays for a while, and that of its partitions' next owner replaces it.
    reports.sort_by_key(|report| report.at);
    for report in reports {
        records
            .retain(|id, _| !report.partitions.get(&route.topics[id.topic]).is_some_and(|it| it.contains(&id.index)));
        let Some(waiting) = report.waiting else {
            omissions.push(OmissionCause::NoWaitingReport { instance: report.id });
            continue;
        };
        let mut left_out = waiting.in_place_count;
        for entry in waiting.in_place.into_iter().filter_map(|failing| to_entry(route, index, failing)) {
            left_out = left_out.saturating_sub(1);
            records.entry(entry.partition.id).or_default().insert(entry.target, entry);
        }
        if left_out > 0 {
            omissions.push(OmissionCause::ReportCapped { instance: report.id, left_out });
        }
    }
    Ok(records)
}

/// Returns `None` for a record of a source that this config does not have.
fn to_entry(route: &Route, index: usize, failing: FailingInPlaceReport) -> Option<FailingEntry> {
    let FailingInPlaceReport { class, error_type, trace_id, .. } = failing;
    let topic = route.topics.iter().position(|source| *source == failing.topic)?;
    Some(FailingEntry {
        partition: RoutePartition { route: index, id: PartitionId { topic, index: failing.partition } },
        target: failing.target,
        location: failing.read_at.parse().ok()?,
        attempts: failing.attempts,
        first_failure_at: failing.first_failure_at,
        due_at: failing.due_at,
        followers: Some(failing.followers),
        known_from: KnownFrom::Report(Box::new(ReportedFailure { class, error_type, trace_id })),
    })
}
