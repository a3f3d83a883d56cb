//! A route's lag, from the group's commits, so that it is known with no instance running.

use anyhow::Result;
use serde::Serialize;

use crate::config::{Route, Start};
use crate::kafka::Cluster;
use crate::setup::ClusterSnapshot;

#[derive(Clone, Serialize)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    pub lag: i64,
    #[serde(skip)]
    pub end: i64,
}

/// Returns the lag of each partition of the sources and the retry topics.
pub fn of(cluster: &Cluster, snapshot: &ClusterSnapshot, route: &Route) -> Result<Vec<PartitionLag>> {
    let commits = cluster.commits(route.group())?;
    let mut lags = Vec::<PartitionLag>::new();
    let retry_topics = route.topics.iter().flat_map(|source| snapshot.retry_topics(route, source));
    for topic in route.topics.iter().cloned().chain(retry_topics).filter(|topic| snapshot.facts(topic).is_some()) {
        if lags.iter().any(|lag| lag.topic == topic) {
            continue;
        }
        let logs = cluster.logs(&topic)?;
        let starts_late = route.start == Start::Latest && route.topics.contains(&topic);
        for ((partition, log), commit) in (0..).zip(&logs).zip(commits.of(&topic, logs.len())?) {
            let position = commit.unwrap_or(if starts_late { log.end } else { log.start });
            let lag = (log.end - position.max(log.start)).max(0);
            lags.push(PartitionLag { topic: topic.clone(), partition, lag, end: log.end });
        }
    }
    Ok(lags)
}
