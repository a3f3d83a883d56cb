//! Finds what is wrong with a route's group: its members, its offsets and its waiting records.

use anyhow::Result;

use super::Severity::{Note, Warning};
use super::findings::Finding;
use super::{ClusterSnapshot, Purpose};
use crate::config::{Config, Start};
use crate::kafka::{Cluster, OffsetGap, OpenTransaction};
use crate::retries::{LostCopies, lost_copies};

pub const EARLIER_RELEASE_RUNS: &str =
    "an instance of an earlier release is in the group, and would break the order of the records that wait";
pub const STOP_EARLIER_RELEASE: &str = "stop all instances of that release; this one waits until they have left";

pub fn of_groups(cluster: &Cluster, config: &Config, snapshot: &ClusterSnapshot) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for route in config.routes.values() {
        let group = route.group();
        let mut foreign = cluster.members(group)?;
        foreign.retain(|id| id != cluster.settings().client_id());
        if let Some(first) = foreign.first() {
            let problem = format!(
                "the group `{group}` has live members that are not nixie, such as {first:?}, which would share its partitions"
            );
            findings.push(Finding::new(
                Warning,
                "foreign-members",
                route,
                problem,
                "stop them first, or give the route another `group`",
            ));
        }
        if snapshot.has_retry_topics(route) && cluster.has_members_of_first_release(group)? {
            findings.push(Finding::new(Warning, "earlier-release", route, EARLIER_RELEASE_RUNS, STOP_EARLIER_RELEASE));
        }
        let commits = cluster.commits(group)?;
        for required in snapshot
            .required_topics(route)
            .iter()
            .filter(|required| required.purpose == Purpose::Source && snapshot.facts(&required.topic).is_some())
        {
            let source = &required.topic;
            let commits = commits.with_metadata(source, cluster.partitions(source)?)?;
            let offsets = Vec::from_iter(commits.iter().map(|commit| Some(commit.as_ref()?.offset)));
            let (mut logs, open_transactions) = cluster.logs_and_hidden(source)?;
            for transaction in open_transactions {
                let partition = transaction.partition as usize;
                logs[partition].end = transaction.hidden.end;
                if offsets.get(partition).is_some_and(|offset| *offset >= Some(transaction.hidden.start))
                    && cluster.is_overdue(&transaction)?
                {
                    let hidden = transaction.hidden.end - transaction.hidden.start;
                    let problem =
                        format!("an open transaction at {transaction} keeps {hidden} records from being read");
                    findings.push(Finding::new(Warning, "open-transaction", route, problem, OpenTransaction::FIX));
                }
            }
            for lost in lost_copies(cluster, route, source, &commits)? {
                findings.push(Finding::new(Warning, "waiting-missing", route, lost.to_string(), LostCopies::FIX));
            }
            if offsets.iter().all(Option::is_none) {
                let backlog: i64 = logs.iter().map(|log| log.end - log.start).sum();
                let fate = if route.start == Start::Earliest { "process" } else { "pass over" };
                let problem = format!(
                    "the group `{group}` has no offsets on `{}`, so it will {fate} the {backlog} records there",
                    required.topic
                );
                // A group that is named, or whose DLT exists, was probably meant to go on where it had stopped.
                let is_new = !route.names_its_group() && snapshot.facts(&route.dead_letter_topic(source)).is_none();
                let is_expected = backlog == 0 || (is_new && route.start == Start::Earliest);
                findings.push(Finding::new(
                    if is_expected { Note } else { Warning },
                    "no-offsets",
                    route,
                    problem,
                    "if that is not meant, correct `group` or `start`",
                ));
            }
            for gap in OffsetGap::among(&required.topic, &logs, &offsets) {
                findings.push(Finding::new(Warning, "out-of-range", route, gap.to_string(), route.out_of_range.fix()));
            }
        }
    }
    Ok(findings)
}
