//! Where reading starts: at an assignment, and after the broker has refused a position.
//!
//! nixie decides this itself. librdkafka's `auto.offset.reset` cannot tell a new group from lost records.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::member::{COMMIT_TIMEOUT, Member};
use super::partition_state::PartitionState;
use super::{AssignedPartition, CommitEvent, ConsumerEvent};
use crate::config::{OutOfRange, Start};
use crate::kafka::{OffsetGap, error_reporter, offsets};
use crate::record::{OffsetCommit, PartitionId};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

type BrokerResult<T> = Result<T, RDKafkaErrorCode>;

impl Member<'_> {
    /// What the broker does not answer now is asked again after the next poll.
    pub fn find_start_offsets(&mut self) -> Result<()> {
        let client = self.client;
        let report = |code| client.context().report_error(code, &format!("cannot find where to start reading: {code}"));
        if self.owes_assignment {
            let offered = self.partitions.iter().filter(|(_, state)| matches!(state, PartitionState::Offered));
            match self.starts(&Vec::from_iter(offered.map(|(id, _)| id))) {
                Ok(starts) => self.accept(starts)?,
                Err(code) => report(code),
            }
        } else if self.oldest_refused().is_some() && Instant::now() >= self.next_lookup_at {
            self.look_for_recreated_topics(true)?;
            while let Some((id, position)) = self.oldest_refused() {
                self.partitions.insert(id, PartitionState::Assigned);
                match (self.log(id), position) {
                    (Ok(log), Some(position)) => self.reposition(id, position, log)?,
                    (Ok(log), None) => self.restart_at(id, log.start)?,
                    // The wait for one that has no leader must not keep the others from being read or looked up.
                    (Err(code), _) => {
                        report(code);
                        self.partitions.insert(id, PartitionState::PositionRefused { position, since: Instant::now() });
                        self.next_lookup_at = Instant::now() + REQUEST_TIMEOUT;
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns the partition that has waited longest for a new position, with the one that was refused.
    pub fn oldest_refused(&self) -> Option<(PartitionId, Option<i64>)> {
        let refused = self.partitions.iter().filter_map(|(id, state)| match state {
            PartitionState::PositionRefused { position, since } => Some((*since, id, *position)),
            _ => None,
        });
        refused.min().map(|(_, id, position)| (id, position))
    }

    fn accept(&mut self, starts: Vec<(PartitionId, Option<OffsetCommit>)>) -> Result<()> {
        self.owes_assignment = false;
        self.assign(starts.iter().map(|(id, commit)| (*id, commit.as_ref().map(|commit| commit.offset))))?;
        let partitions: Vec<_> = starts.iter().map(|(id, _)| *id).collect();
        self.client.resume(&self.list(&partitions))?;
        partitions.into_iter().for_each(|id| self.partitions.insert(id, PartitionState::Assigned));
        let commits = starts.iter().filter_map(|(id, commit)| Some((*id, commit.as_ref()?.offset)));
        self.committer.notify(CommitEvent::Fetched(commits.collect()));
        // A checkpoint names its source by id, so that its offsets are not taken for those of a later topic.
        let lacks_id = starts.iter().any(|(id, _)| self.topic_ids.of(self.subscription.name(*id).0).is_none());
        let recreated = self.topic_ids.changed(lacks_id);
        let assigned =
            |(id, commit)| AssignedPartition { id, commit, topic_id: self.topic_ids.of(self.subscription.name(id).0) };
        let assigned = starts.into_iter().map(assigned).collect();
        self.emit(ConsumerEvent::Assigned(assigned));
        self.restart_recreated(&recreated)?;
        Ok(())
    }

    fn reposition(&mut self, partition: PartitionId, position: i64, log: Range<i64>) -> Result<()> {
        let earliest_unread = if (log.start..=log.end).contains(&position) { position } else { log.start };
        let topic = self.subscription.name(partition).0.into();
        let gap = OffsetGap { topic, partition: partition.index, position: Some(position), log };
        let new_position = (self.subscription.out_of_range == OutOfRange::Earliest).then_some(earliest_unread);
        if let Some(position) = new_position {
            self.restart_at(partition, position)?;
        }
        self.emit(ConsumerEvent::OutOfRange { partition, gap, new_position });
        Ok(())
    }

    /// A partition that has stopped on a refused position cannot seek.
    pub fn restart_at(&self, partition: PartitionId, position: i64) -> Result<()> {
        self.client.incremental_unassign(&self.list(&[partition]))?;
        self.assign([(partition, Some(position))].into_iter())
    }

    fn assign(&self, starts: impl Iterator<Item = (PartitionId, Option<i64>)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (id, start) in starts {
            let (topic, partition) = self.subscription.name(id);
            list.add_partition_offset(topic, partition, start.map_or(Offset::Beginning, Offset::Offset))?;
        }
        Ok(self.client.incremental_assign(&list)?)
    }

    fn starts(&mut self, partitions: &[PartitionId]) -> BrokerResult<Vec<(PartitionId, Option<OffsetCommit>)>> {
        let starts = self.commits(partitions)?;
        let uncommitted = starts.iter().filter(|(_, commit)| commit.is_none()).map(|(id, _)| id.topic);
        let from_latest: BTreeSet<_> = uncommitted.filter(|_| self.subscription.start == Start::Latest).collect();
        if from_latest.is_empty() {
            return Ok(starts);
        }
        from_latest.into_iter().try_for_each(|topic| self.commit_latest_if_new(topic))?;
        self.commits(partitions)
    }

    /// `start = "latest"` holds once, for the whole topic. A partition that then has no commit was added
    /// later, and is read from its beginning.
    fn commit_latest_if_new(&mut self, topic: usize) -> BrokerResult<()> {
        let name = &*self.subscription.topics[topic];
        let metadata =
            self.client.fetch_metadata(Some(name), REQUEST_TIMEOUT).map_err(|error| error_reporter::code(&error))?;
        let indexes = metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.id());
        let all: Vec<_> = indexes.map(|index| PartitionId { topic, index }).collect();
        if all.is_empty() {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        if self.commits(&all)?.iter().any(|(_, commit)| commit.is_some()) {
            return Ok(());
        }
        let logs: Vec<_> = all.iter().map(|id| self.log(*id)).collect::<BrokerResult<_>>()?;
        self.committer
            .add(all.iter().zip(&logs).map(|(id, log)| (*id, OffsetCommit::from_commit(log.end, &[]))).collect());
        let is_committed = self.committer.flush(COMMIT_TIMEOUT);
        self.committer.forget(&all);
        if !is_committed {
            return Err(RDKafkaErrorCode::OperationTimedOut);
        }
        // The group need not be new: Kafka also drops offsets that expire, and those of a deleted topic.
        let records = logs.iter().map(|log| log.end - log.start).sum::<i64>();
        if records > 0 {
            tracing::warn!(
                route = self.subscription.route,
                topic = name,
                records,
                "the group has no offsets, so `start = \"latest\"` passes over records"
            );
        }
        Ok(())
    }

    fn commits(&self, partitions: &[PartitionId]) -> BrokerResult<Vec<(PartitionId, Option<OffsetCommit>)>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let commits = offsets::committed(self.client, partitions.iter().map(|id| self.subscription.name(*id)))?;
        let read = commits.iter().filter_map(|at| {
            let commit = (at.offset >= 0).then(|| OffsetCommit::from_commit(at.offset, &at.metadata));
            Some((self.subscription.id(at.topic.as_bytes(), at.partition)?, commit))
        });
        Ok(read.collect())
    }

    fn log(&self, id: PartitionId) -> BrokerResult<Range<i64>> {
        let (topic, partition) = self.subscription.name(id);
        let (start, end) = self
            .client
            .fetch_watermarks(topic, partition, REQUEST_TIMEOUT)
            .map_err(|error| error_reporter::code(&error))?;
        Ok(start..end)
    }
}

/// `None` if the broker did not say where the log begins. After a truncation librdkafka has the offset
/// only in its text.
pub fn refused_position(offset: i64, reason: &str) -> Option<i64> {
    let truncated_at = || reason.split_once("broker end offset is ")?.1.split(' ').next()?.parse().ok();
    if offset >= 0 { Some(offset) } else { truncated_at() }
}

#[test]
fn a_logical_offset_is_no_position() {
    let truncated = "Partition log truncation detected at offset 90 (leader epoch 1): broker end offset is 70 (offset leader epoch 1).";
    assert_eq!(refused_position(-1001, truncated), Some(70));
    assert_eq!(refused_position(-2, "failed to query logical offset"), None);
    assert_eq!(refused_position(10, "fetch failed due to requested offset not available on the broker"), Some(10));
}
