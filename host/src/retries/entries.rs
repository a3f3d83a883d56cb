//! Finds the failing records, in the checkpoints and in the instances' reports. It reads none of the records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::reports::{self, InPlaceRecords};
use super::{KafkaLogs, Omission, OmissionCause, RetryContext, RoutePartition};
use crate::checkpoint::{Position, RecoveryRequest, RetryTarget, StoredEntry, recover};
use crate::clock::now;
use crate::delivery::queue_key;
use crate::dlt::RecordId;
use crate::kafka::TopicLookup;
use crate::record::{Class, Millis, OffsetCommit, PartitionId};

/// A failing record, as far as it is known without reading it.
pub struct FailingEntry {
    pub partition: RoutePartition,
    pub(super) target: RetryTarget,
    /// Where the record or its copy can be read.
    pub location: RecordId,
    pub attempts: u32,
    pub first_failure_at: Millis,
    pub due_at: Millis,
    /// `None` if the partition's index cannot be loaded.
    pub followers: Option<u64>,
    pub(super) known_from: KnownFrom,
}

pub(super) enum KnownFrom {
    Index { retry_tier: u8, fingerprint: u32 },
    Report(Box<ReportedFailure>),
}

pub(super) struct ReportedFailure {
    pub class: Class,
    pub error_type: String,
    pub trace_id: String,
}

#[derive(Default)]
pub(super) struct FailingEntries {
    pub entries: Vec<FailingEntry>,
    pub omissions: Vec<Omission>,
}

impl FailingEntry {
    pub fn is_in_place(&self) -> bool {
        matches!(self.known_from, KnownFrom::Report(_))
    }
}

impl FailingEntries {
    /// With `only`, no other partition's index is loaded.
    pub fn load(context: &RetryContext, only: Option<&BTreeSet<RoutePartition>>) -> Result<Self> {
        let mut found = Self::default();
        for (index, route) in context.routes.iter().enumerate() {
            if only.is_none_or(|only| only.iter().any(|partition| partition.route == index)) {
                let is_wanted = |id| only.is_none_or(|only| only.contains(&RoutePartition { route: index, id }));
                let causes = found.add_route(context, index, is_wanted)?;
                found.omissions.extend(causes.into_iter().map(|cause| Omission { route: route.name.clone(), cause }));
            }
        }
        Ok(found)
    }

    fn add_route(
        &mut self,
        context: &RetryContext,
        index: usize,
        is_wanted: impl Fn(PartitionId) -> bool,
    ) -> Result<Vec<OmissionCause>> {
        let RetryContext { cluster, snapshot, .. } = context;
        let route = &context.routes[index];
        let mut omissions = Vec::new();
        // A record that moves to Kafka meanwhile is then found twice and merged, instead of being missed.
        let mut in_place = reports::in_place_records(context, index, &mut omissions)?;
        let mut requests = recovery_requests(context, index, &mut omissions)?;
        requests.retain(|request| is_wanted(request.partition));

        let topic = route.checkpoint_topic();
        match snapshot.lookup(&topic) {
            TopicLookup::Forbidden => bail!("cannot read `{topic}`; grant Read on the topic `{topic}`"),
            TopicLookup::Nothing => {
                let has_waiting = |it: &RecoveryRequest| it.commit.as_ref().and_then(OffsetCommit::waiting) > Some(0);
                let mut retry_topics = route.topics.iter().flat_map(|source| snapshot.retry_topics(route, source));
                if requests.iter().any(has_waiting) || retry_topics.any(|topic| snapshot.facts(&topic).is_some()) {
                    omissions.push(OmissionCause::NoCheckpointTopic { topic });
                } else {
                    self.entries.extend(std::mem::take(&mut in_place).into_values().flat_map(BTreeMap::into_values));
                }
            }
            TopicLookup::Topic(_) => {
                for (request, outcome) in recover(requests, &mut KafkaLogs::new(cluster, snapshot, route), now())? {
                    let partition = RoutePartition { route: index, id: request.partition };
                    match outcome {
                        Ok(recovered) => self.add_partition(context, partition, recovered.entries, &mut in_place),
                        Err(error) => omissions.push(OmissionCause::CannotRecover {
                            partition: route.names().address(partition.id),
                            error,
                        }),
                    }
                }
            }
        }
        let without_index = in_place.into_values().flat_map(BTreeMap::into_values);
        self.entries.extend(without_index.map(|entry| FailingEntry { followers: None, ..entry }));
        Ok(omissions)
    }

    /// Takes the partition's records out of `in_place`. A report is newer than the index.
    fn add_partition(
        &mut self,
        context: &RetryContext,
        partition: RoutePartition,
        index: BTreeMap<Position, StoredEntry>,
        in_place: &mut InPlaceRecords,
    ) {
        let route = context.route(partition);
        let in_place = in_place.remove(&partition.id).unwrap_or_default();
        let queue_of = |key_hash, position| queue_key(route.ordering, key_hash, position);
        let mut queues =
            Vec::from_iter(index.iter().map(|(position, it)| (queue_of(it.key_hash, *position), *position)));
        queues.sort_unstable();
        let behind = |RetryTarget { key_hash, position }| {
            let count_through = |last| queues.partition_point(|it| *it <= (queue_of(key_hash, position), last));
            (count_through(Position::LAST) - count_through(position)) as u64
        };

        let mut topics = BTreeMap::<u8, Arc<str>>::new();
        for (position, StoredEntry { key_hash, fingerprint, copy, progress, .. }) in index {
            let target = RetryTarget { key_hash, position };
            let Some(progress) = progress.filter(|it| it.failures > 0 && !in_place.contains_key(&target)) else {
                continue;
            };
            let topic = topics
                .entry(copy.retry_tier)
                .or_insert_with(|| route.copy_topic(context.source(partition), copy.retry_tier).into());
            self.entries.push(FailingEntry {
                partition,
                target,
                location: RecordId { topic: topic.clone(), partition: copy.partition, offset: copy.offset },
                attempts: progress.attempts,
                first_failure_at: progress.first_failure_at,
                // A record that was made due has no time of its own.
                due_at: progress.due_at.max(progress.first_failure_at),
                followers: Some(behind(target)),
                known_from: KnownFrom::Index { retry_tier: copy.retry_tier, fingerprint },
            });
        }
        self.entries.extend(in_place.into_values().map(|entry| FailingEntry {
            followers: entry.followers.map(|in_memory| in_memory.saturating_add(behind(entry.target))),
            ..entry
        }));
    }
}

fn recovery_requests(
    context: &RetryContext,
    index: usize,
    omissions: &mut Vec<OmissionCause>,
) -> Result<Vec<RecoveryRequest>> {
    let route = &context.routes[index];
    let commits = context.cluster.commits(route.group())?;
    let mut requests = Vec::new();
    for (topic, source) in route.topics.iter().enumerate() {
        let Some(facts) = context.snapshot.facts(source) else {
            omissions.push(OmissionCause::NoSource { topic: source.clone() });
            continue;
        };
        // The topic's id decides only where an owner reads on.
        requests.extend((0..).zip(commits.with_metadata(source, facts.partitions as usize)?).map(|(index, commit)| {
            RecoveryRequest { partition: PartitionId { topic, index }, assignment: 0, commit, topic_id: None }
        }));
    }
    Ok(requests)
}
