//! The letters' states, from the first partition of an audit topic.
//!
//! Kafka has no compare-and-set, but it has an order. Each event names the one before it, and is void if
//! another came between. So of two operators who claim a letter, every reader sees the same one win.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use foldhash::fast::RandomState;

use super::progress::Progress;
use crate::kafka::{Cluster, Tail, TopicLookup};
use crate::letter::event::{Mark, Opening, Step, VERSION};
use crate::letter::{Action, Event, LetterMetadata, State};
use crate::record::{Content, Millis};

pub const PARTITION: i32 = 0;
const MAX_LETTERS: usize = 20_000_000;

pub struct Ledger {
    tail: Tail,
    pub exists: bool,
    /// Each has opened every letter again.
    pub recreations: u64,
    book: Book,
}

#[derive(Default)]
struct Book {
    standings: HashMap<u128, Standing, RandomState>,
    batches: BTreeMap<Arc<str>, Option<Opening>>,
    /// The offsets of events that lost to another's.
    void: HashSet<i64>,
    /// Of a version that this nixie does not know.
    newer: usize,
}

/// What a letter's last valid event says.
pub struct Standing {
    pub offset: i64,
    /// Unless the event was undone.
    pub batch: Option<Arc<str>>,
    state: State,
    at: Millis,
    parked_at: Option<Millis>,
}

pub fn hash(bytes: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(bytes)
}

impl Standing {
    /// An event covers its letter and the copies before it, but not the same record parked anew.
    pub fn state_of(standing: Option<&Self>, parked_at: Option<Millis>) -> State {
        let covers = |standing: &&Self| parked_at == standing.parked_at || parked_at <= Some(standing.at);
        standing.filter(covers).map_or(State::Open, |standing| standing.state)
    }
}

impl Ledger {
    pub fn new(tail: Tail) -> Self {
        Self { tail, exists: false, recreations: 0, book: Book::default() }
    }

    pub fn topic(&self) -> &str {
        &self.tail.topic
    }

    pub fn standing(&self, hash: u128) -> Option<&Standing> {
        self.book.standings.get(&hash)
    }

    pub fn is_void(&self, offset: i64) -> bool {
        self.book.void.contains(&offset)
    }

    pub fn opening(&self, batch: &str) -> Option<&Opening> {
        self.book.batches.get(batch)?.as_ref()
    }

    /// How many letters the batch has claimed.
    pub fn claimed_by(&self, batch: &str) -> usize {
        self.book.standings.values().filter(|standing| standing.batch.as_deref() == Some(batch)).count()
    }

    pub fn next(&self) -> i64 {
        self.tail.next().first().copied().unwrap_or(0)
    }

    pub fn require_understood(&self) -> Result<()> {
        let topic = self.topic();
        ensure!(
            self.book.newer == 0,
            "`{topic}` has events of a newer nixie, so states may be wrong; upgrade this one"
        );
        Ok(())
    }

    /// A topic that does not exist has no events.
    pub fn catch_up(&mut self, cluster: &Cluster) -> Result<()> {
        self.exists = match cluster.topic(self.topic())? {
            TopicLookup::Topic(_) => true,
            TopicLookup::Nothing => false,
            TopicLookup::Forbidden => {
                bail!("cannot read `{}`, which has the letters' states; grant Read on it", self.topic())
            }
        };
        let log = if self.exists { cluster.logs_of(self.topic(), 0..1)?.swap_remove(0) } else { 0..0 };
        if self.tail.rewind_if_recreated(cluster, std::slice::from_ref(&log)) {
            (self.book, self.recreations) = (Book::default(), self.recreations + 1);
        }
        let mut progress = Progress::new("audit events", log.end - log.start.max(self.next()));
        self.read(log, || progress.step())?;
        self.tail.disconnect();
        Ok(())
    }

    /// Up to and with the event at that offset.
    pub fn read_through(&mut self, offset: i64) -> Result<()> {
        self.read(0..offset + 1, || ())
    }

    fn read(&mut self, offsets: std::ops::Range<i64>, mut step: impl FnMut()) -> Result<()> {
        let flow = self.tail.read(&[offsets], |at, event| {
            step();
            self.book.enter(at.offset, &event);
            let told = self.book.standings.len() + self.book.void.len();
            if told > MAX_LETTERS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        ensure!(flow.is_continue(), "`{}` tells of over {MAX_LETTERS} letters; lower its retention.ms", self.topic());
        Ok(())
    }
}

impl Book {
    fn enter(&mut self, offset: i64, event: &Content) {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let value = event.value().unwrap_or_default();
        let Some(mark) = serde_json::from_slice::<Mark>(value).ok().filter(|mark| mark.version == VERSION) else {
            self.newer += usize::from(serde_json::from_slice(value).is_ok_and(|it: Versioned| it.version > VERSION));
            return;
        };
        let Some(batch) = mark.batch.as_deref() else { return };
        let batch = self.batches.get_key_value(batch).map_or_else(|| batch.into(), |(known, _)| Arc::clone(known));
        let opening = self.batches.entry(batch.clone()).or_default();
        if mark.action == Action::Batch && opening.is_none() {
            *opening = serde_json::from_slice(value).ok();
        }
        let (Some(state), Some(identity)) = (mark.state, event.key()) else { return };
        // With none known, the event that it names has expired.
        if self.standings.get(&hash(identity)).is_some_and(|last| mark.after != Some(last.offset)) {
            self.void.insert(offset);
            return;
        }
        let batch = (mark.step != Some(Step::Undone)).then_some(batch);
        let standing = Standing { offset, batch, state, at: mark.at, parked_at: mark.parked_at };
        // A letter that is known only by its place would otherwise be a new one on the quarantine topic.
        if state == State::Quarantined
            && identity.starts_with(LetterMetadata::BY_PLACE.as_bytes())
            && let Ok(Event { new_id: Some(copy), .. }) = serde_json::from_slice(value)
        {
            let copy = hash(format!("{}{copy}", LetterMetadata::BY_PLACE).as_bytes());
            self.standings.insert(copy, Standing { batch: None, ..standing });
        }
        self.standings.insert(hash(identity), standing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(batch: &str, after: Option<i64>, state: State) -> Content {
        let (batch, state) = (Some(batch.into()), Some(state));
        Event { version: VERSION, at: 200, parked_at: Some(100), batch, after, state, ..Event::default() }.record("l")
    }

    #[test]
    fn of_two_claims_the_first_wins_and_the_losers_result_is_void() {
        let mut book = Book::default();
        book.enter(0, &event("a", None, State::Uncertain));
        book.enter(1, &event("b", None, State::Uncertain));
        book.enter(2, &event("b", Some(1), State::Discarded));
        assert_eq!(book.standings[&hash(b"l")].offset, 0);
        assert_eq!(book.void, [1, 2].into());
        book.enter(3, &event("a", Some(0), State::Redriven));
        let standing = book.standings.get(&hash(b"l"));
        assert_eq!(standing.unwrap().batch.as_deref(), Some("a"));
        let states = [100, 150, 201].map(|parked_at| Standing::state_of(standing, Some(parked_at)));
        assert_eq!(states, [State::Redriven, State::Redriven, State::Open]);
    }

    #[test]
    fn only_a_newer_version_counts_as_not_understood() {
        let mut book = Book::default();
        for value in [&br#"{"version": 2, "action": "burn"}"#[..], b"other", br#"{"version": 1}"#] {
            book.enter(0, &Content::new(Some(b"l"), Some(value), []));
        }
        assert_eq!((book.newer, book.standings.len()), (1, 0));
    }
}
