//! One pass over the letters, or over the audit events, up to ends that are fixed before it.

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};

use anyhow::{Result, bail, ensure};

use super::choice::Ends;
use super::progress::Progress;
use super::{Desk, Filter, Id, Letter, Sieve, ledger};
use crate::kafka::TopicLookup;
use crate::letter::event::Step;
use crate::letter::{Action, Event, LetterMetadata, State};
use crate::record::{Content, Origin};

/// The offsets to read of each topic's partitions.
#[derive(Default)]
pub struct Bounds(BTreeMap<String, Vec<Range<i64>>>);

/// An audit event, with the record that it is about.
pub struct Entry<'a> {
    pub event: &'a Event,
    /// Its place and its bytes are the event's.
    pub letter: Letter<'a>,
    /// An intent that has had its answer, or any event that lost to another's.
    pub is_spent: bool,
}

impl Bounds {
    pub fn ends(&self) -> Ends {
        self.0.iter().map(|(topic, logs)| (topic.clone(), logs.iter().map(|log| log.end).collect())).collect()
    }

    pub fn end_at(&mut self, ends: &Ends) {
        self.narrow(|topic, partition, log| {
            let end = ends.get(topic).and_then(|ends| ends.get(partition as usize));
            log.start..end.map_or(0, |end| log.end.min(*end))
        });
    }

    /// Keeps the newest records of each partition, and counts the others.
    pub fn keep_last(&mut self, records: i64) -> i64 {
        let before = self.records();
        self.narrow(|_, _, log| log.start.max(log.end - records)..log.end);
        before - self.records()
    }

    /// To the stretch of each partition that has these, if there are any.
    pub fn keep_around<'i>(&mut self, ids: impl Iterator<Item = &'i Id>) {
        let mut stretches = HashMap::new();
        for Id { topic, partition, offset } in ids {
            let stretch = stretches.entry((&**topic, *partition)).or_insert(*offset..*offset);
            *stretch = stretch.start.min(*offset)..stretch.end.max(offset.saturating_add(1));
        }
        if !stretches.is_empty() {
            self.narrow(|topic, partition, log| {
                stretches.get(&(topic, partition)).map_or(0..0, |it| log.start.max(it.start)..log.end.min(it.end))
            });
        }
    }

    fn narrow(&mut self, narrowed: impl Fn(&str, i32, &Range<i64>) -> Range<i64>) {
        for (topic, logs) in &mut self.0 {
            (0..).zip(logs).for_each(|(partition, log)| *log = narrowed(topic, partition, log));
        }
    }

    fn records(&self) -> i64 {
        self.0.values().flatten().map(|log| (log.end - log.start).max(0)).sum()
    }
}

impl Desk {
    /// Of the topics that take letters, as they are now.
    pub fn bounds(&self) -> Result<Bounds> {
        let bounds = self.bounds_of(self.topics())?;
        if let Some(topic) = self.topics().next().filter(|_| self.routes.is_empty()) {
            ensure!(!bounds.0.is_empty(), "there is no topic `{topic}`; check its name");
        }
        Ok(bounds)
    }

    /// Each letter that the filter takes, once. Skipped records count as letters where its state takes them.
    pub fn each(&mut self, filter: &Filter, mut each: impl FnMut(&Self, &Letter) -> Result<()>) -> Result<()> {
        self.read_ledgers()?;
        let (mut bounds, mut sieve) = (self.bounds()?, Sieve::new(filter, &self.tracing));
        bounds.keep_around(filter.ids.iter());
        let mut take = |letter: &Letter| {
            if sieve.admits(letter) {
                each(self, letter)?;
            }
            Ok(sieve.flow())
        };
        if filter.state != Some(State::Skipped) && self.scan(&bounds, &mut take)?.is_break() {
            return Ok(());
        }
        if filter.takes_state(State::Skipped) {
            self.scan_skips(filter, take)?;
        }
        Ok(())
    }

    /// Every copy of every letter.
    pub fn scan(
        &self,
        bounds: &Bounds,
        mut each: impl FnMut(&Letter) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut is_warned = false;
        self.read(self.topics(), bounds, |at, stored| {
            let Some(letter) = self.letter(at, stored) else { return Ok(ControlFlow::Continue(())) };
            let ledger = &self.ledgers[letter.ledger];
            if letter.facts.is_own && !ledger.exists && !std::mem::replace(&mut is_warned, true) {
                let (topic, mend) = (ledger.topic(), "name the DLT's audit topic with --audit-topic");
                tracing::warn!(topic, mend, "there is no audit topic, so every letter seems open");
            }
            each(&letter)
        })
    }

    pub fn scan_skips(&self, filter: &Filter, mut each: impl FnMut(&Letter) -> Result<ControlFlow<()>>) -> Result<()> {
        self.scan_audit(&Vec::from_iter(&filter.ids), |Entry { event, letter, .. }| match event.action {
            Action::Skip => each(&letter),
            _ => Ok(ControlFlow::Continue(())),
        })
    }

    /// `around` are places of events, to read no more than is needed.
    pub fn scan_audit(&self, around: &[&Id], mut each: impl FnMut(Entry) -> Result<ControlFlow<()>>) -> Result<()> {
        let topics = || self.ledgers.iter().map(ledger::Ledger::topic);
        let mut bounds = self.bounds_of(topics())?;
        bounds.keep_around(around.iter().copied());
        let flow = self.read(topics(), &bounds, |at, stored| {
            let event = serde_json::from_slice::<Event>(stored.value().unwrap_or_default()).ok();
            let entry = event.as_ref().and_then(|event| self.entry(at, stored, event));
            entry.map_or(Ok(ControlFlow::Continue(())), &mut each)
        });
        flow.map(drop)
    }

    fn entry<'a>(&'a self, at: &'a Origin, stored: &'a Content, event: &'a Event) -> Option<Entry<'a>> {
        let state = event.state.or((event.action == Action::Skip).then_some(State::Skipped))?;
        let route = match &event.consumer_group {
            Some(group) if !self.routes.is_empty() => Some(&self.served(group)?.route),
            _ => None,
        };
        let ledger = self.ledgers.iter().position(|ledger| ledger.topic() == &*at.topic)?;
        let identity = String::from_utf8_lossy(stored.key()?).into_owned();
        let hash = ledger::hash(identity.as_bytes());
        let standing = self.ledgers[ledger].standing(hash);
        let is_answered = event.step == Some(Step::Intent) && standing.is_some_and(|it| it.offset != at.offset);
        let is_spent = is_answered || self.ledgers[ledger].is_void(at.offset);
        let letter = Letter {
            at,
            stored,
            facts: LetterMetadata::of_event(event),
            route,
            identity,
            state,
            ledger,
            hash,
            standing,
        };
        Some(Entry { event, letter, is_spent })
    }

    fn bounds_of<'t>(&self, topics: impl Iterator<Item = &'t str>) -> Result<Bounds> {
        let mut bounds = Bounds::default();
        for topic in topics {
            match self.cluster.topic(topic)? {
                TopicLookup::Topic(_) => {}
                TopicLookup::Nothing => continue,
                TopicLookup::Forbidden => bail!("cannot read `{topic}`; grant Read on it"),
            }
            let (logs, hidden) = self.cluster.logs_and_hidden(topic)?;
            for from in hidden {
                let mend = "run the command again when the transaction has ended";
                tracing::warn!(%from, mend, "the scan is incomplete, since an open transaction hides records");
            }
            bounds.0.insert(topic.into(), logs);
        }
        Ok(bounds)
    }

    fn read<'t>(
        &self,
        topics: impl Iterator<Item = &'t str>,
        bounds: &Bounds,
        mut each: impl FnMut(&Origin, &Content) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut progress, mut outcome) = (Progress::new("records", bounds.records()), Ok(ControlFlow::Continue(())));
        for (topic, logs) in topics.filter_map(|topic| Some((topic, bounds.0.get(topic)?))) {
            let mut take = |at: &Origin, stored: &Content| {
                progress.step();
                outcome = each(at, stored);
                outcome.as_ref().map_or(ControlFlow::Break(()), |flow| *flow)
            };
            let (mut rest, mut tail) = (logs.clone(), self.cluster.tail(self.reader_group(), topic));
            if self.copies.as_ref().is_some_and(|copies| copies.read(topic, &mut rest, &mut take).is_break())
                || tail.read(&rest, |at, stored| take(&at, &stored))?.is_break()
            {
                break;
            }
        }
        outcome
    }
}
