//! The reads of Kafka that a recovery of waiting records needs.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::read_copy;
use crate::checkpoint::{CommittedRetryLog, CopyLocation, LogRecord, Logs};
use crate::clock::now;
use crate::config::Route;
use crate::kafka::{Cluster, TopicLookup};
use crate::record::{OffsetCommit, PartitionId, Record};
use crate::setup::ClusterSnapshot;

#[derive(Clone)]
pub struct KafkaLogs {
    cluster: Arc<Cluster>,
    route: Arc<Route>,
    /// Each retry topic has its tier, and the indexes of the sources that use it.
    retry_topics: BTreeMap<String, (u8, Vec<usize>)>,
}

impl KafkaLogs {
    pub fn new(cluster: &Arc<Cluster>, snapshot: &ClusterSnapshot, route: &Arc<Route>) -> Self {
        let mut retry_topics = BTreeMap::<_, (_, Vec<_>)>::new();
        for (index, source) in route.topics.iter().enumerate() {
            for (retry_tier, topic) in (1..).zip(snapshot.retry_topics(route, source)) {
                retry_topics.entry(topic).or_insert((retry_tier, Vec::new())).1.push(index);
            }
        }
        Self { cluster: cluster.clone(), route: route.clone(), retry_topics }
    }

    /// This is enough for a commit that points to its checkpoints.
    pub fn of_checkpoints(cluster: &Arc<Cluster>, route: &Arc<Route>) -> Self {
        Self { cluster: cluster.clone(), route: route.clone(), retry_topics: BTreeMap::new() }
    }

    /// A topic that does not exist holds nothing.
    fn logs(&self, topic: &str) -> Result<Vec<Range<i64>>> {
        match self.cluster.topic(topic)? {
            TopicLookup::Topic(metadata) => self.cluster.logs_of(topic, 0..metadata.partitions),
            TopicLookup::Nothing => Ok(Vec::new()),
            TopicLookup::Forbidden => bail!("cannot read `{topic}`; grant Read on the topic `{topic}`"),
        }
    }
}

impl Logs for KafkaLogs {
    type Error = anyhow::Error;

    fn read_checkpoints(
        &mut self,
        from: i64,
        last: Option<i64>,
        each: &mut dyn FnMut(i64, PartitionId, LogRecord),
    ) -> Result<i64> {
        let names = self.route.names();
        let topic = &*names.checkpoint_topic;
        // Its absence must not pass for a loss: a broker that has just started may not know it yet.
        let log = self.logs(topic)?.into_iter().next();
        let log = log.with_context(|| format!("`{topic}` does not exist; `nixie topics --create` makes it"))?;
        let wanted = log.start.max(from)..last.map_or(log.end, |last| log.end.min(last.saturating_add(1)));
        let _ = self.cluster.tail(&names.group, topic).read(std::slice::from_ref(&wanted), |here, content| {
            let offset = here.offset;
            if let Some((partition, record)) = LogRecord::read(&names, here, content, now()) {
                each(offset, partition, record);
            }
            ControlFlow::Continue(())
        })?;
        Ok(wanted.end)
    }

    fn read_retry_topics(
        &mut self,
        each: &mut dyn FnMut(PartitionId, CopyLocation, Record),
    ) -> Result<Vec<CommittedRetryLog>> {
        let mut committed = Vec::new();
        let Self { cluster, route, .. } = &*self;
        for (topic, (retry_tier, sources)) in &self.retry_topics {
            let mut logs = self.logs(topic)?;
            if logs.iter().all(Range::is_empty) {
                continue;
            }
            let mut commits = cluster.commits(route.group())?.with_metadata(topic, logs.len())?;
            for (log, commit) in logs.iter_mut().zip(&mut commits) {
                // A commit beyond the end was made on an earlier topic of this name.
                commit.take_if(|commit| commit.offset > log.end);
                log.start = log.start.max(commit.as_ref().map_or(0, |commit| commit.offset));
            }
            for (partition, commit) in (0..).zip(&commits) {
                let end =
                    commit.as_ref().map_or(0, |commit| commit.settled.last().map_or(commit.offset, |range| range.end));
                let last = CopyLocation { retry_tier: *retry_tier, partition, offset: end - 1 };
                committed.extend(
                    sources.iter().filter(|_| end > 0).map(|source| CommittedRetryLog { source: *source, last }),
                );
            }
            let partition_counts = sources.iter().map(|source| cluster.partitions(&route.topics[*source]));
            let partition_counts = partition_counts.collect::<Result<Vec<_>>>()?;
            let _ = cluster.tail(route.group(), topic).read(&logs, |here, content| {
                let copy = CopyLocation { retry_tier: *retry_tier, partition: here.partition, offset: here.offset };
                let is_settled = |commit: &OffsetCommit| commit.covers(copy.offset);
                if !commits[copy.partition as usize].as_ref().is_some_and(is_settled)
                    && let Some(record) = read_copy(route, *retry_tier, here, content)
                {
                    // The origin is a header, so it can choose only among the sources that use this topic.
                    let own = sources.iter().position(|source| *route.topics[*source] == *record.origin.topic);
                    let own = own.unwrap_or(0);
                    let index = record.origin.partition % partition_counts[own] as i32;
                    each(PartitionId { topic: sources[own], index }, copy, record);
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(committed)
    }
}
