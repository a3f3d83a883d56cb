//! A route's lag, from the group's commits, so that it is known with no instance running.

use anyhow::Result;
use serde::Serialize;

use crate::config::{Route, Start};
use crate::kafka::Cluster;
use crate::retries::lag_by_retry_topic;
use crate::setup::ClusterSnapshot;

#[derive(Clone, Serialize)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    pub lag: i64,
    #[serde(skip)]
    pub end: i64,
}

pub struct RouteLag {
    /// A retry topic's lag is the number of records that wait on it. Its partitions are left out if that is unknown.
    pub partitions: Vec<PartitionLag>,
    /// For each source partition, how many records wait on Kafka by its commit. `None` if the commit does not say.
    pub waiting: Vec<(String, i32, Option<u64>)>,
}

pub fn of(cluster: &Cluster, snapshot: &ClusterSnapshot, route: &Route) -> Result<RouteLag> {
    let commits = cluster.commits(route.group())?;
    let existing_logs = |topic: &str| snapshot.facts(topic).map_or(Ok(Vec::new()), |_| cluster.logs(topic));
    let has_checkpoints = existing_logs(&route.checkpoint_topic())?.iter().any(|log| !log.is_empty());
    let mut lag = RouteLag { partitions: Vec::new(), waiting: Vec::new() };
    let mut retries = Vec::<(PartitionLag, bool)>::new();
    for source in &route.topics {
        let logs = existing_logs(source)?;
        let retry_topics = snapshot.retry_topics(route, source);
        let retry_logs = retry_topics.iter().map(|topic| existing_logs(topic)).collect::<Result<Vec<_>>>()?;
        let may_have_waiting = has_checkpoints || retry_logs.iter().flatten().any(|log| !log.is_empty());
        let commits = if logs.is_empty() { Vec::new() } else { commits.with_metadata(source, logs.len())? };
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
