//! Topics that are deleted and created again under a running route.
//!
//! librdkafka would read on at the old offset, and so pass over the new topic's first records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::member::Member;
use super::{Duty, Event, Subscription};
use crate::config::OutOfRange;
use crate::delivery::Checkpoint;
use crate::kafka::raw::{Queue, TopicId};
use crate::kafka::reporter::Reporter;

const ASK_INTERVAL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(1);

pub struct TopicIds<'a> {
    topics: Vec<&'a str>,
    known: BTreeMap<String, TopicId>,
    answers: Queue<'a>,
    unanswered: usize,
    ask_at: Instant,
}

impl<'a> TopicIds<'a> {
    pub fn new(client: &'a BaseConsumer<Reporter>, subscription: &'a Subscription, duty: Duty) -> Self {
        let topics = subscription.topics.iter().filter(|it| it.2 == duty && subscription.has_topic_ids);
        let (topics, answers) = (topics.map(|it| &*it.0).collect(), Queue::new(client.client()));
        Self { topics, known: BTreeMap::new(), answers, unanswered: 0, ask_at: Instant::now() }
    }

    /// The topics whose id has changed. `at_once` asks now, and waits for the answer.
    fn changed(&mut self, at_once: bool) -> Vec<String> {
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
        for topic in self.topic_ids.changed(at_once) {
            let is_held = self.subscription.out_of_range == OutOfRange::Hold;
            let partitions = self.assigned.iter().filter(|id| self.subscription.name(**id).0 == topic);
            for partition in Vec::from_iter(partitions.copied()) {
                // Kafka has dropped the old commits, but this member may have made one since.
                self.committer.add(vec![(partition, Checkpoint::from_commit(0, &[]))]);
                self.misplaced.retain(|(id, _)| *id != partition);
                if is_held {
                    self.held.insert(partition);
                    self.client.pause(&self.list(&[partition]))?;
                } else {
                    self.restart_at(partition, 0)?;
                }
                self.emit(Event::Recreated { partition, is_held });
            }
        }
        Ok(())
    }
}
