//! Topics that are deleted and created again under a running route.
//!
//! librdkafka would read on at the old offset, and so pass over the new topic's first records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::member::{COMMIT_PATIENCE, Member};
use super::{Event, MemberRole, Subscription};
use crate::config::OutOfRange;
use crate::kafka::OffsetGap;
use crate::kafka::raw::{Queue, TopicId};
use crate::kafka::reporter::Reporter;
use crate::record::{Checkpoint, PartitionId};

const ASK_INTERVAL: Duration = Duration::from_secs(5);
/// The question may queue behind a fetch that waits for records.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct TopicIds<'a> {
    topics: Vec<&'a str>,
    known: BTreeMap<String, TopicId>,
    answers: Queue<'a>,
    unanswered: usize,
    ask_at: Instant,
}

impl<'a> TopicIds<'a> {
    pub fn new(client: &'a BaseConsumer<Reporter>, subscription: &'a Subscription, role: MemberRole) -> Self {
        let topics = subscription.topics.iter().filter(|it| it.2 == role && subscription.has_topic_ids);
        let (topics, answers) = (topics.map(|it| &*it.0).collect(), Queue::new(client.client()).waking_this_thread());
        Self { topics, known: BTreeMap::new(), answers, unanswered: 0, ask_at: Instant::now() }
    }

    /// The topics whose id has changed. `at_once` asks now, and waits for the answer.
    pub fn changed(&mut self, at_once: bool) -> Vec<String> {
        let now = Instant::now();
        if !self.topics.is_empty() && (at_once || (self.unanswered == 0 && now >= self.ask_at)) {
            self.answers.ask_topic_ids(self.topics.iter().copied(), if at_once { PATIENCE } else { ASK_INTERVAL });
            (self.unanswered, self.ask_at) = (self.unanswered + 1, now + ASK_INTERVAL);
        }
        let (deadline, mut changed) = (if at_once { now + PATIENCE } else { now }, Vec::new());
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
        self.start_anew(&recreated)
    }

    /// Not while a rebalance awaits its answer, which librdkafka would take this for.
    pub fn start_anew(&mut self, recreated: &[String]) -> Result<()> {
        let is_held = self.subscription.out_of_range == OutOfRange::Hold;
        for partition in self.among(recreated, &self.assigned) {
            self.commit_zero(partition);
            self.restarting.insert(partition);
            self.misplaced.retain(|(id, _)| *id != partition);
            if is_held {
                self.held.insert(partition);
                self.client.pause(&self.list(&[partition]))?;
            } else {
                self.restart_at(partition, 0)?;
            }
            self.emit(Event::Recreated { partition, is_held });
        }
        Ok(())
    }

    /// The last commit of partitions that are given up. Also names the topics that it finds recreated.
    ///
    /// It looks afterwards, since a commit goes by name and is repeated while the topic is missing. The next
    /// owner could not tell that it was one in the old topic.
    pub fn commit_last(&mut self, partitions: &[PartitionId]) -> (Result<()>, Vec<String>) {
        let mut is_committed = self.committer.flush(COMMIT_PATIENCE);
        let recreated = self.topic_ids.changed(true);
        let stale = self.among(&recreated, partitions);
        for id in &stale {
            let (topic, partition) = self.subscription.name(*id);
            let cause = OffsetGap::of_recreated(topic, partition);
            tracing::warn!(route = self.subscription.route, %cause, "the commit goes back to 0");
            self.commit_zero(*id);
        }
        if !stale.is_empty() {
            is_committed = self.committer.flush(COMMIT_PATIENCE);
        }
        let failure = || anyhow!("the last commit did not get through, so some records will be processed again");
        (is_committed.then_some(()).ok_or_else(failure), recreated)
    }

    /// Kafka has dropped the old commits, but this member may have made one since.
    fn commit_zero(&mut self, partition: PartitionId) {
        self.committer.add(vec![(partition, Checkpoint::from_commit(0, &[]))]);
    }

    fn among<'p>(&self, topics: &[String], partitions: impl IntoIterator<Item = &'p PartitionId>) -> Vec<PartitionId> {
        let is_among = |id: &PartitionId| topics.iter().any(|topic| topic == self.subscription.name(*id).0);
        if topics.is_empty() { Vec::new() } else { partitions.into_iter().copied().filter(is_among).collect() }
    }
}
