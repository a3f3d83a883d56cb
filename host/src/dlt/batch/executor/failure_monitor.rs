//! Watches for a batch's records being parked again.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::dlt::letter::hash128;
use crate::dlt::redriven::GroupProgress;
use crate::dlt::{DltContext, RecordId};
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
    /// Some of them have failed for another reason than an HTTP status.
    has_other_failures: bool,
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
        Ok(Self {
            context: context.clone(),
            batch: batch.into(),
            tails,
            parked: HashSet::new(),
            has_other_failures: false,
            sent: BTreeMap::new(),
        })
    }

    pub fn parked_again(&self) -> usize {
        self.parked.len()
    }

    pub fn are_all_refused_by_service(&self) -> bool {
        !self.parked.is_empty() && !self.has_other_failures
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
            if (are_most && (!waits || self.parked_again() >= sent)) || is_last_look {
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
                    let status = metadata.error_type.as_deref().and_then(|name| name.strip_prefix("http."));
                    self.has_other_failures |= status.is_none_or(|status| status.parse::<u16>().is_err());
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
                if self.context.cluster.members(group)?.is_empty() {
                    return Ok(true);
                }
                let mut progress = GroupProgress::new(&self.context, group)?;
                let mut places =
                    last.iter().map(|(&partition, &offset)| RecordId { topic: topic.clone(), partition, offset });
                places.try_fold(true, |so_far, place| Ok(so_far && progress.has_passed(&place)?))
            };
            group.as_ref().is_some_and(|group| is_consumed(group).unwrap_or(false))
        })
    }
}
