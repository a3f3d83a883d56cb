//! Watches for a batch's records being parked again.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Desk, ledger};
use crate::kafka::{RecordMetadata, Tail, TopicLookup};
use crate::letter::LetterMetadata;

/// Fewer prove nothing.
const MIN_RELAPSES: usize = 10;
const PATIENCE: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Relapses {
    batch: String,
    tails: Vec<Tail>,
    parked: HashSet<u128>,
    /// For each group and topic, the last offset sent to each partition.
    sent: BTreeMap<(Option<String>, Arc<str>), BTreeMap<i32, i64>>,
}

impl Relapses {
    /// From now on.
    pub fn watch(desk: &Desk, batch: &str) -> Result<Self> {
        let mut tails = Vec::new();
        for topic in desk.topics() {
            if let TopicLookup::Topic(_) = desk.cluster.topic(topic)? {
                let mut tail = desk.cluster.tail(desk.reader_group(), topic);
                tail.seek(desk.cluster.logs(topic)?.iter().map(|log| log.end).collect());
                tails.push(tail);
            }
        }
        Ok(Self { batch: batch.into(), tails, parked: HashSet::new(), sent: BTreeMap::new() })
    }

    pub fn count(&self) -> usize {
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

    /// Whether most of what was sent has come back. With `waits`, the consumers first get some time.
    pub async fn are_most(&mut self, desk: &Desk, sent: usize, waits: bool) -> Result<bool> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let is_last_look = !waits || Instant::now() > deadline || self.is_read(desk);
            self.look(desk)?;
            let are_most = self.count() >= MIN_RELAPSES && self.count() * 2 > sent;
            if are_most || is_last_look {
                return Ok(are_most);
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    fn look(&mut self, desk: &Desk) -> Result<()> {
        for tail in &mut self.tails {
            let _ = tail.read(&desk.cluster.logs(&tail.topic)?, |at, stored| {
                let facts = LetterMetadata::read(&at.topic, &stored);
                if facts.batch.as_deref() == Some(&self.batch) {
                    self.parked.insert(ledger::hash(facts.identity(&at).as_bytes()));
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(())
    }

    /// Each group is past all that was sent, or has no member that could get there.
    fn is_read(&self, desk: &Desk) -> bool {
        self.sent.iter().all(|((group, topic), last)| {
            let is_read = |group: &String| -> Result<bool> {
                let partitions = last.keys().next_back().map_or(0, |last| *last as usize + 1);
                let is_past =
                    |commits: Vec<Option<i64>>| last.iter().all(|(at, last)| commits[*at as usize] > Some(*last));
                Ok(desk.cluster.members(group)?.is_empty()
                    || is_past(desk.cluster.commits(group)?.of(topic, partitions)?))
            };
            group.as_ref().is_some_and(|group| is_read(group).unwrap_or(false))
        })
    }
}
