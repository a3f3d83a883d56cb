//! A route's lag, from the group's commits, so that it is known with no instance running.

use anyhow::Result;
use serde::Serialize;

use crate::config::{Route, Start};
use crate::control::Problem;
use crate::kafka::{Cluster, TopicLookup};
use crate::retries::{LostCopies, lag_by_retry_topic, lost_copies};
use crate::setup::ClusterSnapshot;

#[derive(Clone, Serialize)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    pub lag: i64,
    #[serde(skip)]
    pub end: i64,
}

#[derive(Clone, Default)]
pub struct RouteLag {
    /// The group has this many members.
    pub members: usize,
    /// A retry topic's lag is the number of records that wait on it. Its partitions are left out if that is unknown.
    pub partitions: Vec<PartitionLag>,
    /// For each source partition, how many records wait on Kafka by its commit. `None` if the commit does not say.
    pub waiting: Vec<(String, i32, Option<u64>)>,
    /// This much of the lag cannot be read until a transaction ends.
    pub behind_transactions: i64,
    pub lacks_source: bool,
    /// These keep records from being read, whether or not an instance runs.
    pub problems: Vec<Problem>,
}

impl RouteLag {
    /// Asks Kafka, and blocks.
    pub fn fetch(cluster: &Cluster, route: &Route) -> Result<Self> {
        Ok(Self { members: cluster.members(route.group())?.len(), ..of_partitions(cluster, route)? })
    }
}

fn of_partitions(cluster: &Cluster, route: &Route) -> Result<RouteLag> {
    let snapshot = ClusterSnapshot::with_retry_topics(cluster, &[route])?;
    let existing_logs = |topic: &str| match cluster.topic(topic)? {
        TopicLookup::Topic(metadata) => cluster.logs_of(topic, 0..metadata.partitions),
        TopicLookup::Nothing | TopicLookup::Forbidden => Ok(Vec::new()),
    };
    let has_checkpoints = existing_logs(&route.checkpoint_topic())?.iter().any(|log| !log.is_empty());
    let mut lag = RouteLag::default();
    let mut retries = Vec::<(PartitionLag, bool)>::new();
    for source in &route.topics {
        let TopicLookup::Topic(_) = cluster.topic(source)? else {
            lag.lacks_source = true;
            lag.problems.push(Problem::missing_source(source));
            continue;
        };
        let (mut logs, open_transactions) = cluster.logs_and_hidden(source)?;
        let retry_topics = snapshot.retry_topics(route, source);
        let commits = cluster.group_offsets(route.group(), source, logs.len())?;
        let retry_logs = retry_topics.iter().map(|topic| existing_logs(topic)).collect::<Result<Vec<_>>>()?;
        let may_have_waiting = has_checkpoints || retry_logs.iter().flatten().any(|log| !log.is_empty());
        for transaction in open_transactions {
            let partition = transaction.partition as usize;
            logs[partition].end = transaction.hidden.end;
            lag.behind_transactions += transaction.hidden.end - transaction.hidden.start;
            if commits[partition].as_ref().is_some_and(|commit| commit.offset >= transaction.hidden.start)
                && cluster.is_overdue(&transaction)?
            {
                lag.problems.push(transaction.problem());
            }
        }
        let lost = lost_copies(cluster, route, source, &commits)?;
        lag.problems.extend(lost.into_iter().map(|lost| Problem {
            problem: Problem::WAITING_MISSING.into(),
            record: None,
            cause: format!("{lost}; {}", LostCopies::FIX),
        }));
        for ((partition, log), commit) in (0..).zip(&logs).zip(commits) {
            let unread = if route.start == Start::Latest { log.end } else { log.start };
            let position = commit.as_ref().map_or(unread, |commit| commit.offset).max(log.start);
            lag.partitions.push(PartitionLag {
                topic: source.clone(),
                partition,
                lag: (log.end - position).max(0),
                end: log.end,
            });

            let counts = commit.and_then(|it| Some(it.pointer?.waiting)).or_else(|| (!may_have_waiting).then(Vec::new));
            lag.waiting.push((source.clone(), partition, counts.as_ref().map(|counts| counts.iter().sum())));
            let by_topic = lag_by_retry_topic(counts.as_deref().unwrap_or_default());
            for ((topic, logs), count) in retry_topics.iter().zip(&retry_logs).zip(by_topic) {
                let Some(index) = (partition as usize).checked_rem(logs.len()) else { continue };
                let row = PartitionLag {
                    topic: topic.clone(),
                    partition: index as i32,
                    lag: count as i64,
                    end: logs[index].end,
                };
                retries.push((row, counts.is_some()));
            }
        }
    }
    // Several source partitions may share a partition of a retry topic.
    retries.sort_by(|(one, _), (other, _)| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
    for shared in retries.chunk_by(|(one, _), (next, _)| (&one.topic, one.partition) == (&next.topic, next.partition)) {
        if shared.iter().all(|(_, is_known)| *is_known) {
            lag.partitions
                .push(PartitionLag { lag: shared.iter().map(|(row, _)| row.lag).sum(), ..shared[0].0.clone() });
        }
    }
    Ok(lag)
}
