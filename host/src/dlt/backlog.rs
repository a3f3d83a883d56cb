//! A group's open dead letters, and the commits of `{group}.dlt` that show them to any lag monitor.
//!
//! The dead letters are read first, and then only their own events. So memory follows the open dead letters, and not
//! the audit topic.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::audit::IdentityHashes;
use super::letter::LetterKind;
use super::{DltContext, DltError, LetterStates, Result};
use crate::config::backlog_group;
use crate::kafka::{Tail, TopicLookup};
use crate::letter::LetterState;
use crate::record::{Millis, Origin, Timestamp};

/// At most this many open dead letters are tracked for each topic. Reading goes on when some are closed.
const MAX_OPEN: usize = 1_000_000;
/// This many dead letters of a topic are read before the closed ones among them are dropped.
const ROUND_LETTERS: usize = 250_000;
/// Kafka forgets the commits of a group with no members after some days.
const COMMIT_AGAIN_AFTER: Duration = Duration::from_secs(3600);

type BacklogCommits = Vec<(Arc<str>, i32, i64)>;

pub struct Backlog {
    group: String,
    states: LetterStates,
    topics: BTreeMap<Arc<str>, TopicBacklog>,
    /// Every dead letter was read before the events that have been read, so no event was passed over too soon.
    is_caught_up: bool,
    changes: Changes,
    /// The audit topics have been recreated this often, which opens every dead letter again.
    recreations: u64,
    committed: Option<(BacklogCommits, Instant)>,
}

/// This is the backlog on one topic.
pub struct TopicBacklog {
    tail: Tail,
    /// Each partition has its open dead letters in order of offset.
    open: Vec<VecDeque<OpenLetter>>,
    /// The copies of a dead letter count once. It is `None` until their events have been read.
    pub count: Option<usize>,
    pub oldest: Option<Millis>,
    /// This is the sum of the partitions' end offsets.
    pub end: i64,
}

struct OpenLetter {
    offset: i64,
    timestamp: Option<Timestamp>,
    audit_topic: usize,
    hash: [u8; 16],
}

/// What has happened to the tracked dead letters since they were last counted.
#[derive(Clone, Copy, Default)]
struct Changes {
    has_new_letters: bool,
    has_expired_letters: bool,
    /// A topic is read from its start, so its dead letters may have events that were passed over.
    has_rewound: bool,
}

impl Backlog {
    pub fn new(context: &DltContext, group: &str) -> Self {
        let states = LetterStates::new(context);
        Self {
            group: group.into(),
            states,
            topics: BTreeMap::new(),
            is_caught_up: false,
            changes: Changes::default(),
            recreations: 0,
            committed: None,
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Arc<str>, &TopicBacklog)> {
        self.topics.iter()
    }

    /// Reads what is new, and commits.
    pub fn refresh(&mut self) -> Result<()> {
        self.count()?;
        self.commit()
    }

    pub fn count(&mut self) -> Result<()> {
        while self.count_round()? {}
        Ok(())
    }

    /// Returns whether there is more to read, and room for it.
    fn count_round(&mut self) -> Result<bool> {
        let LetterStates { context, logs } = &mut self.states;
        // These ends are taken first, so that each event below them is about a dead letter that is there by now.
        let event_offsets = logs.iter_mut().map(|log| log.offsets(context)).collect::<Result<Vec<_>>>()?;
        let recreations = logs.iter().map(|log| log.recreations).sum();
        if std::mem::replace(&mut self.recreations, recreations) != recreations {
            self.topics.clear();
        }
        let is_partial = self.read_letters()?;

        let LetterStates { context, logs } = &mut self.states;
        let Changes { has_new_letters, has_expired_letters, has_rewound } = self.changes;
        self.is_caught_up &= !has_rewound;
        let has_events = logs.iter().zip(&event_offsets).any(|(log, offsets)| log.next_offset() < offsets.end);
        if has_new_letters || has_expired_letters || has_rewound || has_events {
            // If reading the events fails, the next round must still drop the closed ones.
            self.changes.has_expired_letters = true;
            let must_replay = has_new_letters && !self.is_caught_up;
            self.is_caught_up &= !is_partial;
            for (audit_topic, (log, offsets)) in logs.iter_mut().zip(event_offsets).enumerate() {
                let tracked = identity_hashes(self.topics.values(), |letter| letter.audit_topic == audit_topic);
                if tracked.is_empty() {
                    log.restart_at(offsets.end);
                } else if must_replay {
                    log.restart_at(0);
                }
                log.index.keep_only(tracked);
                log.read_all(context, offsets)?;
            }
            self.topics.values_mut().for_each(|topic| topic.drop_closed(&self.states));
        }
        self.changes = Changes::default();
        self.is_caught_up = !is_partial;
        Ok(is_partial && has_new_letters)
    }

    /// Returns whether some topic was not read to its end.
    fn read_letters(&mut self) -> Result<bool> {
        let DltContext { cluster, topics, .. } = &self.states.context;
        let mut is_partial = false;
        for topic in topics.letter_topics() {
            let logs = match cluster.topic(topic)? {
                TopicLookup::Topic(metadata) => cluster.logs_of(topic, 0..metadata.partitions)?,
                TopicLookup::Forbidden => return Err(DltError::ReadDenied { topic: topic.into() }),
                TopicLookup::Nothing => {
                    self.topics.remove(topic);
                    continue;
                }
            };
            let new = || TopicBacklog::new(cluster.tail(&self.group, topic));
            let backlog = self.topics.entry(topic.into()).or_insert_with(new);
            is_partial |= backlog.read(&self.states, &self.group, &logs, &mut self.changes)?;
        }
        Ok(is_partial)
    }

    fn commit(&mut self) -> Result<()> {
        let mut commits = BacklogCommits::new();
        for (topic, backlog) in &self.topics {
            for (partition, (open, next)) in (0..).zip(backlog.open.iter().zip(backlog.tail.next())) {
                commits.push((topic.clone(), partition, open.front().map_or(*next, |oldest| oldest.offset)));
            }
        }
        let is_current = |(made, at): &(BacklogCommits, Instant)| *made == commits && at.elapsed() < COMMIT_AGAIN_AFTER;
        if !commits.is_empty() && !self.committed.as_ref().is_some_and(is_current) {
            let offsets = commits.iter().map(|(topic, partition, offset)| (&**topic, *partition, *offset));
            self.states.context.cluster.commits(&backlog_group(&self.group))?.set(offsets)?;
            self.committed = Some((commits, Instant::now()));
        }
        Ok(())
    }
}

impl TopicBacklog {
    fn new(tail: Tail) -> Self {
        Self { tail, open: Vec::new(), count: None, oldest: None, end: 0 }
    }

    /// Takes the group's new dead letters for open, and drops those that have expired. Returns whether it
    /// has stopped for want of room.
    fn read(&mut self, states: &LetterStates, group: &str, logs: &[Range<i64>], changes: &mut Changes) -> Result<bool> {
        self.end = logs.iter().map(|log| log.end).sum();
        if self.tail.rewind_if_recreated(&states.context.cluster, logs) {
            self.open.clear();
            self.count = None;
        }
        changes.has_rewound |= self.count.is_none();
        self.open.resize_with(logs.len(), VecDeque::new);
        for (open, log) in self.open.iter_mut().zip(logs) {
            let expired = open.partition_point(|letter| letter.offset < log.start);
            changes.has_expired_letters |= open.drain(..expired).count() > 0;
        }
        let mut room = MAX_OPEN.saturating_sub(self.open.iter().map(VecDeque::len).sum()).min(ROUND_LETTERS);
        let read = self.tail.read(if room > 0 { logs } else { &[] }, |at, stored| {
            if let Some(letter) = states.letter(&at, &stored, LetterKind::Stored)
                && letter.route.map(|route| route.group()).or(letter.metadata.group.as_deref()) == Some(group)
            {
                let Origin { partition, offset, timestamp, .. } = at;
                let (audit_topic, hash) = (letter.audit_topic, letter.identity_hash.to_ne_bytes());
                self.open[partition as usize].push_back(OpenLetter { offset, timestamp, audit_topic, hash });
                changes.has_new_letters = true;
                room -= 1;
            }
            if room > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        self.tail.disconnect();
        Ok(read.map(|_| room == 0)?)
    }

    fn drop_closed(&mut self, states: &LetterStates) {
        for (partition, open) in (0..).zip(&mut self.open) {
            open.retain(|&OpenLetter { offset, timestamp, audit_topic, hash }| {
                let at = Origin { topic: self.tail.topic.clone(), partition, offset, timestamp };
                states.logs[audit_topic].index.state(u128::from_ne_bytes(hash), &at).is_none_or(LetterState::is_pending)
            });
            open.shrink_to(2 * open.len());
        }
        self.count = Some(identity_hashes([&*self].into_iter(), |_| true).len());
        self.oldest = self.open.iter().flatten().filter_map(|letter| Some(letter.timestamp?.millis)).min();
    }
}

fn identity_hashes<'a>(
    topics: impl Iterator<Item = &'a TopicBacklog>,
    is_wanted: impl Fn(&&OpenLetter) -> bool,
) -> IdentityHashes {
    let letters = topics.flat_map(|topic| topic.open.iter().flatten());
    letters.filter(is_wanted).map(|letter| u128::from_ne_bytes(letter.hash)).collect()
}
