//! A group's open letters, and the commits of `{group}.dlt` that show them to any lag monitor.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use foldhash::HashSet;

use super::Desk;
use super::ledger::Standing;
use crate::config::backlog_group;
use crate::kafka::{Tail, TopicLookup};
use crate::record::Millis;

/// For each topic. Reading goes on when some have been dealt with.
const MAX_OPEN: usize = 1_000_000;
/// Kafka forgets the commits of a group with no members after some days.
const COMMIT_AGAIN_AFTER: Duration = Duration::from_secs(3600);

type Commits = Vec<(Arc<str>, i32, i64)>;

pub struct Backlog {
    group: String,
    piles: BTreeMap<Arc<str>, Pile>,
    committed: Option<(Commits, Instant)>,
}

/// Of one topic.
pub struct Pile {
    tail: Tail,
    /// For each partition, in order of offset.
    open: Vec<VecDeque<Open>>,
    /// Where each ledger stood when closed letters were last taken out.
    events_seen: Vec<i64>,
    /// Of the ledgers' topics.
    recreations_seen: u64,
    /// Copies count once.
    pub count: usize,
    pub oldest: Option<Millis>,
    /// The sum of its partitions' ends.
    pub end: i64,
}

struct Open {
    offset: i64,
    parked_at: Option<Millis>,
    ledger: usize,
    hash: [u8; 16],
}

impl Backlog {
    pub fn new(group: &str) -> Self {
        Self { group: group.into(), piles: BTreeMap::new(), committed: None }
    }

    pub fn piles(&self) -> impl Iterator<Item = (&Arc<str>, &Pile)> {
        self.piles.iter()
    }

    /// Reads what is new, and commits.
    pub fn refresh(&mut self, desk: &mut Desk) -> Result<()> {
        self.count(desk)?;
        self.commit(desk)
    }

    pub fn count(&mut self, desk: &mut Desk) -> Result<()> {
        desk.read_ledgers()?;
        for shelf in &desk.shelves {
            let logs = match desk.cluster.topic(&shelf.topic)? {
                TopicLookup::Topic(facts) => desk.cluster.logs_of(&shelf.topic, 0..facts.partitions)?,
                TopicLookup::Forbidden => bail!("cannot read `{}`; grant Read on it", shelf.topic),
                TopicLookup::Nothing => {
                    self.piles.remove(&shelf.topic);
                    continue;
                }
            };
            let new = || Pile::new(desk.cluster.tail(&self.group, &shelf.topic));
            self.piles.entry(shelf.topic.clone()).or_insert_with(new).refresh(desk, &self.group, &logs)?;
        }
        Ok(())
    }

    fn commit(&mut self, desk: &Desk) -> Result<()> {
        let mut commits = Commits::new();
        for (topic, pile) in &self.piles {
            for (partition, (open, next)) in (0..).zip(pile.open.iter().zip(pile.tail.next())) {
                commits.push((topic.clone(), partition, open.front().map_or(*next, |oldest| oldest.offset)));
            }
        }
        let is_current = |(made, at): &(Commits, Instant)| *made == commits && at.elapsed() < COMMIT_AGAIN_AFTER;
        if !commits.is_empty() && !self.committed.as_ref().is_some_and(is_current) {
            let offsets = commits.iter().map(|(topic, partition, offset)| (&**topic, *partition, *offset));
            desk.cluster.commits(&backlog_group(&self.group))?.set(offsets)?;
            self.committed = Some((commits, Instant::now()));
        }
        Ok(())
    }
}

impl Pile {
    fn new(tail: Tail) -> Self {
        Self { tail, open: Vec::new(), events_seen: Vec::new(), recreations_seen: 0, count: 0, oldest: None, end: 0 }
    }

    fn refresh(&mut self, desk: &Desk, group: &str, logs: &[Range<i64>]) -> Result<()> {
        self.end = logs.iter().map(|log| log.end).sum();
        let events = Vec::from_iter(desk.ledgers.iter().map(|ledger| ledger.next()));
        let has_events = std::mem::replace(&mut self.events_seen, events.clone()) != events;
        let recreations = desk.ledgers.iter().map(|ledger| ledger.recreations).sum();
        let is_reopened = std::mem::replace(&mut self.recreations_seen, recreations) != recreations;
        let is_recreated = self.tail.rewind_if_recreated(&desk.cluster, logs) || is_reopened;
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
                    let standing = desk.ledgers[letter.ledger].standing(u128::from_ne_bytes(letter.hash));
                    letter.offset >= log.start && Standing::state_of(standing, letter.parked_at).is_pending()
                });
            }
        }
        let kept: usize = self.open.iter().map(VecDeque::len).sum();
        let mut held = kept;
        let read = self.tail.read(if held < MAX_OPEN { logs } else { &[] }, |at, stored| {
            if let Some(letter) = desk.letter(&at, &stored)
                && letter.state.is_pending()
                && letter.route.map(|route| route.group()).or(letter.facts.group.as_deref()) == Some(group)
            {
                let (parked_at, ledger, hash) = (letter.parked_at(), letter.ledger, letter.hash.to_ne_bytes());
                self.open[at.partition as usize].push_back(Open { offset: at.offset, parked_at, ledger, hash });
                held += 1;
            }
            if held < MAX_OPEN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        self.tail.disconnect();
        if is_recreated || has_events || has_expired || held > kept {
            self.count = self.open.iter().flatten().map(|letter| &letter.hash).collect::<HashSet<_>>().len();
            self.oldest = self.open.iter().flatten().filter_map(|letter| letter.parked_at).min();
        }
        read.map(drop)
    }
}
