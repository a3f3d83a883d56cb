//! A group's open dead letters, and the commits of `{group}.dlt` that show them to any lag monitor.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::audit::LastEvent;
use super::{DltError, LetterStates, Result};
use crate::config::backlog_group;
use crate::kafka::{Tail, TopicLookup};
use crate::record::Millis;

/// At most this many open dead letters are tracked for each topic. Reading goes on when some are closed.
const MAX_OPEN: usize = 1_000_000;
/// Kafka forgets the commits of a group with no members after some days.
const COMMIT_AGAIN_AFTER: Duration = Duration::from_secs(3600);

type BacklogCommits = Vec<(Arc<str>, i32, i64)>;

pub struct Backlog {
    group: String,
    topics: BTreeMap<Arc<str>, TopicBacklog>,
    committed: Option<(BacklogCommits, Instant)>,
}

/// This is the backlog on one topic.
pub struct TopicBacklog {
    tail: Tail,
    /// Each partition has its open dead letters in order of offset.
    open: Vec<VecDeque<OpenLetter>>,
    /// Each audit log stood at this offset when closed dead letters were last taken out.
    events_seen: Vec<i64>,
    /// This is how often the audit topics had been recreated by then.
    recreations_seen: u64,
    /// The copies of a dead letter count once.
    pub count: usize,
    pub oldest: Option<Millis>,
    /// This is the sum of the partitions' end offsets.
    pub end: i64,
}

struct OpenLetter {
    offset: i64,
    parked_at: Option<Millis>,
    audit_topic: usize,
    hash: [u8; 16],
}

impl Backlog {
    pub fn new(group: &str) -> Self {
        Self { group: group.into(), topics: BTreeMap::new(), committed: None }
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Arc<str>, &TopicBacklog)> {
        self.topics.iter()
    }

    /// Reads what is new, and commits.
    pub fn refresh(&mut self, states: &mut LetterStates) -> Result<()> {
        self.count(states)?;
        self.commit(states)
    }

    pub fn count(&mut self, states: &mut LetterStates) -> Result<()> {
        states.catch_up()?;
        let cluster = &states.context.cluster;
        for topic in states.context.topics.letter_topics() {
            let logs = match cluster.topic(topic)? {
                TopicLookup::Topic(metadata) => cluster.logs_of(topic, 0..metadata.partitions)?,
                TopicLookup::Forbidden => return Err(DltError::ReadDenied { topic: topic.into() }),
                TopicLookup::Nothing => {
                    self.topics.remove(topic);
                    continue;
                }
            };
            let new = || TopicBacklog::new(cluster.tail(&self.group, topic));
            self.topics.entry(topic.into()).or_insert_with(new).refresh(states, &self.group, &logs)?;
        }
        Ok(())
    }

    fn commit(&mut self, states: &LetterStates) -> Result<()> {
        let mut commits = BacklogCommits::new();
        for (topic, backlog) in &self.topics {
            for (partition, (open, next)) in (0..).zip(backlog.open.iter().zip(backlog.tail.next())) {
                commits.push((topic.clone(), partition, open.front().map_or(*next, |oldest| oldest.offset)));
            }
        }
        let is_current = |(made, at): &(BacklogCommits, Instant)| *made == commits && at.elapsed() < COMMIT_AGAIN_AFTER;
        if !commits.is_empty() && !self.committed.as_ref().is_some_and(is_current) {
            let offsets = commits.iter().map(|(topic, partition, offset)| (&**topic, *partition, *offset));
            states.context.cluster.commits(&backlog_group(&self.group))?.set(offsets)?;
            self.committed = Some((commits, Instant::now()));
        }
        Ok(())
    }
}

impl TopicBacklog {
    fn new(tail: Tail) -> Self {
        Self { tail, open: Vec::new(), events_seen: Vec::new(), recreations_seen: 0, count: 0, oldest: None, end: 0 }
    }

    fn refresh(&mut self, states: &LetterStates, group: &str, logs: &[Range<i64>]) -> Result<()> {
        self.end = logs.iter().map(|log| log.end).sum();
        let events = Vec::from_iter(states.logs.iter().map(|log| log.next_offset()));
        let has_events = std::mem::replace(&mut self.events_seen, events.clone()) != events;
        let recreations = states.logs.iter().map(|log| log.recreations).sum();
        let is_reopened = std::mem::replace(&mut self.recreations_seen, recreations) != recreations;
        let is_recreated = self.tail.rewind_if_recreated(&states.context.cluster, logs) || is_reopened;
        if is_recreated {
            self.tail.seek(Vec::new());
            self.open.clear();
        }
        self.open.resize_with(logs.len(), VecDeque::new);
        let has_expired =
            self.open.iter().zip(logs).any(|(open, log)| open.front().is_some_and(|it| it.offset < log.start));
        if has_events || has_expired {
            for (open, log) in self.open.iter_mut().zip(logs) {
                open.retain(|letter| {
                    let last_event = states.logs[letter.audit_topic].index.last_event(u128::from_ne_bytes(letter.hash));
                    letter.offset >= log.start && LastEvent::state_of(last_event, letter.parked_at).is_pending()
                });
            }
        }
        let kept: usize = self.open.iter().map(VecDeque::len).sum();
        let mut held = kept;
        let read = self.tail.read(if held < MAX_OPEN { logs } else { &[] }, |at, stored| {
            if let Some(letter) = states.letter(&at, &stored)
                && letter.state.is_pending()
                && letter.route.map(|route| route.group()).or(letter.metadata.group.as_deref()) == Some(group)
            {
                let parked_at = letter.parked_at();
                let audit_topic = letter.audit_topic;
                let hash = letter.identity_hash.to_ne_bytes();
                self.open[at.partition as usize].push_back(OpenLetter {
                    offset: at.offset,
                    parked_at,
                    audit_topic,
                    hash,
                });
                held += 1;
            }
            if held < MAX_OPEN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        self.tail.disconnect();
        if is_recreated || has_events || has_expired || held > kept {
            self.count = self.open.iter().flatten().map(|letter| &letter.hash).collect::<HashSet<_>>().len();
            self.oldest = self.open.iter().flatten().filter_map(|letter| letter.parked_at).min();
        }
        Ok(read.map(drop)?)
    }
}
