//! Watches for a batch's records being parked again.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::dlt::DltContext;
use crate::dlt::letter::hash128;
use crate::kafka::{RecordMetadata, Tail, TopicLookup};
use crate::letter::LetterMetadata;

/// Fewer failures than this prove nothing.
const MIN_FAILURES: usize = 10;
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct RedriveFailureMonitor {
    context: DltContext,
    batch: String,
    tails: Vec<Tail>,
    parked: HashSet<u128>,
    /// For each group and topic, this has the last offset sent to each partition.
    sent: BTreeMap<(Option<String>, Arc<str>), BTreeMap<i32, i64>>,
}

impl RedriveFailureMonitor {
    /// Watches what is parked from now on.
    pub fn start(context: &DltContext, batch: &str) -> Result<Self> {
        let mut tails = Vec::new();
        for topic in context.topics.letter_topics() {
            if let TopicLookup::Topic(_) = context.cluster.topic(topic)? {
                let mut tail = context.tail(topic);
                tail.seek(context.cluster.logs(topic)?.iter().map(|log| log.end).collect());
                tails.push(tail);
            }
        }
        Ok(Self { context: context.clone(), batch: batch.into(), tails, parked: HashSet::new(), sent: BTreeMap::new() })
    }

    pub fn parked_again(&self) -> usize {
        self.parked.len()
    }

    pub fn note_sent(
        &mut self,
        group: Option<String>,
        topic: &Arc<str>,
        RecordMetadata { partition, offset }: RecordMetadata,
    ) {
        self.sent.entry((group, topic.clone())).or_default().insert(partition, offset);
    }

    /// Returns whether most of what was sent has come back. With `waits`, the consumers first get some time.
    pub fn are_most_parked_again(&mut self, sent: usize, waits: bool) -> Result<bool> {
        let deadline = Instant::now() + CONSUMER_TIMEOUT;
        loop {
            let is_last_look = !waits || Instant::now() > deadline || self.is_consumed();
            self.read_new_letters()?;
            let are_most = self.parked_again() >= MIN_FAILURES && self.parked_again() * 2 > sent;
            if are_most || is_last_look {
                return Ok(are_most);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn read_new_letters(&mut self) -> Result<()> {
        for tail in &mut self.tails {
            let _ = tail.read(&self.context.cluster.logs(&tail.topic)?, |at, stored| {
                let metadata = LetterMetadata::read(&at.topic, &stored);
                if metadata.batch.as_deref() == Some(&self.batch) {
                    self.parked.insert(hash128(metadata.identity(&at).as_bytes()));
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(())
    }

    /// Returns whether each group is past all that was sent, or has no member that could get there.
    fn is_consumed(&self) -> bool {
        self.sent.iter().all(|((group, topic), last)| {
            let is_consumed = |group: &String| -> Result<bool> {
                let partitions = last.keys().next_back().map_or(0, |last| *last as usize + 1);
                let is_past =
                    |commits: Vec<Option<i64>>| last.iter().all(|(at, last)| commits[*at as usize] > Some(*last));
                Ok(self.context.cluster.members(group)?.is_empty()
                    || is_past(self.context.cluster.commits(group)?.of(topic, partitions)?))
            };
            group.as_ref().is_some_and(|group| is_consumed(group).unwrap_or(false))
        })
    }
}
