//! Whether a group has run the records that were redriven to it, by its commits and its checkpoints.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::{DltContext, RecordId};
use crate::checkpoint::{RecoveryRequest, fingerprint_of, recover};
use crate::clock::now;
use crate::config::Route;
use crate::kafka::{Commits, TopicLookup};
use crate::record::{OffsetCommit, Origin, PartitionId};
use crate::retries::KafkaLogs;

pub struct GroupProgress<'a> {
    context: &'a DltContext,
    route: Option<&'a Arc<Route>>,
    client: Commits<'a>,
    commits: BTreeMap<Arc<str>, Vec<Option<OffsetCommit>>>,
    /// The key hash and the fingerprint of each record that waits, by source partition. `None` if that is unknown.
    waiting: BTreeMap<PartitionId, Option<HashSet<(u64, u32)>>>,
}

impl<'a> GroupProgress<'a> {
    pub fn new(context: &'a DltContext, group: &'a str) -> Result<Self> {
        let (route, client) = (context.topics.configured_route(group), context.cluster.commits(group)?);
        Ok(Self { context, route, client, commits: BTreeMap::new(), waiting: BTreeMap::new() })
    }

    /// Whether the group has taken in the record that a redrive wrote there. It may still wait to be retried.
    pub fn has_passed(&mut self, sent: &RecordId) -> Result<bool> {
        let Some(route) = self.route.filter(|route| route.checkpoint_topic() == *sent.topic) else {
            let commit = self.commits_on(&sent.topic)?.get(sent.partition as usize).and_then(Option::as_ref);
            return Ok(commit
                .is_some_and(|it| sent.offset < it.offset || it.settled.iter().any(|it| it.contains(&sent.offset))));
        };
        let has_taken_it = |commit: &Option<OffsetCommit>| {
            commit.as_ref().and_then(|commit| commit.pointer.as_ref()).is_some_and(|it| sent.offset < it.inbox_offset)
        };
        route
            .topics
            .iter()
            .try_fold(true, |so_far, source| Ok(so_far && self.commits_on(source)?.iter().all(has_taken_it)))
    }

    /// Whether the record that was first read there is among those that wait on Kafka, or may be.
    pub fn is_waiting(&mut self, origin: &Origin, key_hash: u64) -> Result<bool> {
        let Some(commit) = self.commits_on(&origin.topic)?.get(origin.partition as usize).cloned().flatten() else {
            return Ok(false);
        };
        if commit.waiting().unwrap_or(0) == 0 {
            return Ok(false);
        }
        let source = self.route.and_then(|route| route.topics.iter().position(|source| **source == *origin.topic));
        let Some((route, topic)) = self.route.zip(source) else { return Ok(true) };
        let partition = PartitionId { topic, index: origin.partition };
        if !self.waiting.contains_key(&partition) {
            let request = RecoveryRequest { partition, assignment: 0, commit: Some(commit), topic_id: None };
            let mut logs = KafkaLogs::of_checkpoints(&self.context.cluster, route);
            let entries = recover(vec![request], &mut logs, now())?
                .next()
                .and_then(|(_, outcome)| outcome.ok())
                .map(|it| it.entries);
            self.waiting.insert(
                partition,
                entries.map(|entries| entries.values().map(|it| (it.key_hash, it.fingerprint)).collect()),
            );
        }
        Ok(self.waiting[&partition]
            .as_ref()
            .is_none_or(|waiting| waiting.contains(&(key_hash, fingerprint_of(origin, key_hash)))))
    }

    fn commits_on(&mut self, topic: &str) -> Result<&[Option<OffsetCommit>]> {
        if !self.commits.contains_key(topic) {
            let commits = match self.context.cluster.topic(topic)? {
                TopicLookup::Topic(found) => self.client.with_metadata(topic, found.partitions as usize)?,
                TopicLookup::Nothing | TopicLookup::Forbidden => Vec::new(),
            };
            self.commits.insert(topic.into(), commits);
        }
        Ok(&self.commits[topic])
    }
}
