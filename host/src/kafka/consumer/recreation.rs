//! Topics that are deleted and created again under a running route.
//!
//! librdkafka would read on at the old offset, and so pass over the new topic's first records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::member::{COMMIT_TIMEOUT, Member};
use super::partition_state::PartitionState;
use super::{ConsumerEvent, Subscription};
use crate::config::OutOfRange;
use crate::kafka::OffsetGap;
use crate::kafka::error_reporter::ErrorReporter;
use crate::kafka::raw::Queue;
use crate::record::{OffsetCommit, PartitionId, TopicId};

const ASK_INTERVAL: Duration = Duration::from_secs(5);
/// The question may queue behind a fetch that waits for records.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct TopicIds<'a> {
    topics: Vec<&'a str>,
    known: BTreeMap<String, TopicId>,
    answers: Queue<'a>,
    unanswered: usize,
    ask_at: Instant,
}

impl<'a> TopicIds<'a> {
    pub fn new(client: &'a BaseConsumer<ErrorReporter>, subscription: &'a Subscription, are_given: bool) -> Self {
        let topics = subscription.topics.iter().filter(|_| are_given).map(|topic| &**topic).collect();
        let answers = Queue::new(client.client()).waking_this_thread();
        Self { topics, known: BTreeMap::new(), answers, unanswered: 0, ask_at: Instant::now() }
    }

    pub fn of(&self, topic: &str) -> Option<TopicId> {
        self.known.get(topic).copied()
    }

    /// The topics whose id has changed. `at_once` asks now, and waits for the answer.
    pub fn changed(&mut self, at_once: bool) -> Vec<String> {
        let now = Instant::now();
        if !self.topics.is_empty() && (at_once || (self.unanswered == 0 && now >= self.ask_at)) {
            self.answers
                .ask_topic_ids(self.topics.iter().copied(), if at_once { REQUEST_TIMEOUT } else { ASK_INTERVAL });
            self.unanswered += 1;
            self.ask_at = now + ASK_INTERVAL;
        }
        let deadline = if at_once { now + REQUEST_TIMEOUT } else { now };
        let mut changed = Vec::new();
        while self.unanswered > 0
            && let Some(ids) = self.answers.topic_ids(deadline.saturating_duration_since(Instant::now()))
        {
            self.unanswered -= 1;
            for (topic, id) in ids.into_iter().filter(|(_, id)| *id != TopicId::default()) {
                if self.known.insert(topic.clone(), id).is_some_and(|old| old != id) {
                    changed.push(topic);
                }
            }
        }
        changed
    }
}

impl Member<'_> {
    pub fn look_for_recreated_topics(&mut self, at_once: bool) -> Result<()> {
        let recreated = self.topic_ids.changed(at_once);
        self.restart_recreated(&recreated)
    }

    /// This must not run while a rebalance awaits its answer, because librdkafka would take it for that answer.
    pub fn restart_recreated(&mut self, recreated: &[String]) -> Result<()> {
        let is_held = self.subscription.out_of_range == OutOfRange::Hold;
        for partition in self.among(recreated, &self.assigned()) {
            self.commit_zero(partition);
            let once_confirmed = Box::new(if is_held { PartitionState::Held } else { PartitionState::Assigned });
            self.partitions.insert(partition, PartitionState::Recreated { once_confirmed });
            if is_held {
                self.client.pause(&self.list(&[partition]))?;
            } else {
                self.restart_at(partition, 0)?;
            }
            let topic_id = self.topic_ids.of(self.subscription.name(partition).0);
            self.emit(ConsumerEvent::Recreated { partition, topic_id, is_held });
        }
        Ok(())
    }

    /// Makes the last commit of partitions that are given up. It also names the topics that it finds recreated.
    ///
    /// It looks afterwards, since a commit goes by name and is repeated while the topic is missing. The next
    /// owner could not tell that it was one in the old topic.
    pub fn commit_last(&mut self, partitions: &[PartitionId]) -> (Result<()>, Vec<String>) {
        let mut is_committed = self.committer.flush(COMMIT_TIMEOUT);
        let recreated = self.topic_ids.changed(true);
        let stale = self.among(&recreated, partitions);
        for id in &stale {
            let (topic, partition) = self.subscription.name(*id);
            let cause = OffsetGap::of_recreated(topic, partition);
            tracing::warn!(route = self.subscription.route, %cause, "the commit goes back to 0");
            self.commit_zero(*id);
        }
        if !stale.is_empty() {
            is_committed = self.committer.flush(COMMIT_TIMEOUT);
        }
        let failure = || anyhow!("the last commit did not get through, so some records will be processed again");
        (is_committed.then_some(()).ok_or_else(failure), recreated)
    }

    /// Kafka has dropped the old commits, but this member may have made one since.
    fn commit_zero(&mut self, partition: PartitionId) {
        self.committer.add(vec![(partition, OffsetCommit::from_commit(0, &[]))]);
    }

    fn among<'p>(&self, topics: &[String], partitions: impl IntoIterator<Item = &'p PartitionId>) -> Vec<PartitionId> {
        let is_among = |id: &PartitionId| topics.iter().any(|topic| topic == self.subscription.name(*id).0);
        if topics.is_empty() { Vec::new() } else { partitions.into_iter().copied().filter(is_among).collect() }
    }
}
