//! Letters counted and clustered, in one pass.

mod dimension;
mod histogram;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;
use foldhash::fast::RandomState;
use serde::Serialize;

pub use dimension::Dimension;
pub use histogram::Bar;

use super::mask::mask;
use super::{Desk, Filter, Letter, Sieve};
use crate::letter::State;
use crate::record::Millis;
use histogram::Histogram;

/// Beyond these, a new value or message counts as [`OTHER`].
const MAX_GROUPS: usize = 100_000;
const MAX_CLUSTERS: usize = 10_000;
const OTHER: &str = "(other)";
const NONE: &str = "(none)";
const TEXT_BYTES: usize = 400;

#[derive(Serialize)]
pub struct Stats {
    pub letters: usize,
    pub states: BTreeMap<State, usize>,
    pub by: String,
    /// The largest first; hours in their order.
    pub groups: Vec<Group>,
    pub histogram: Vec<Bar>,
    pub time_to_park_ms: Option<Spread>,
    pub redrives: Option<Redrives>,
}

#[derive(Serialize)]
pub struct Group {
    pub value: String,
    pub letters: usize,
    pub sample_id: String,
    /// Only by error type.
    pub clusters: Vec<Cluster>,
}

#[derive(Serialize)]
pub struct Cluster {
    pub message: String,
    pub letters: usize,
    pub sample_id: String,
    pub sample_message: String,
}

#[derive(Serialize)]
pub struct Spread {
    pub median: u32,
    pub p99: u32,
    pub max: u32,
}

/// Of all the letters that the topics still hold, whatever the filter.
#[derive(Serialize)]
pub struct Redrives {
    pub redriven: usize,
    pub parked_again: usize,
    pub success_rate: f64,
}

#[derive(Default)]
struct Counter {
    states: BTreeMap<State, usize>,
    groups: HashMap<String, Counted, RandomState>,
    clusters: usize,
    waits: Vec<u32>,
    masked: String,
}

struct Counted {
    letters: usize,
    sample_id: String,
    clusters: HashMap<String, Cluster, RandomState>,
}

impl Desk {
    pub fn stats(&mut self, filter: &Filter, by: &Dimension, max_bars: u8) -> Result<Stats> {
        self.read_ledgers()?;
        let (mut counter, mut sieve) = (Counter::default(), Sieve::new(filter, &self.tracing));
        let (mut redriven, mut parked_again) = (HashSet::new(), HashSet::new());
        let mut histogram = Histogram::new(max_bars);
        let mut count = |letter: &Letter| {
            if sieve.admits(letter) {
                counter.add(letter, by);
                letter.parked_at().into_iter().for_each(|time| histogram.add(time));
            }
            Ok(ControlFlow::Continue(()))
        };
        let _ = self.scan(&self.bounds()?, |letter| {
            redriven.extend((letter.state == State::Redriven).then_some(letter.hash));
            parked_again.extend((letter.facts.redrives > 0).then_some(letter.hash));
            count(letter)
        })?;
        if filter.takes_state(State::Skipped) {
            self.scan_skips(filter, count)?;
        }
        let (redriven, parked_again) = (redriven.len(), parked_again.len().min(redriven.len()));
        let success_rate = 1.0 - parked_again as f64 / redriven as f64;
        let redrives = (redriven > 0).then_some(Redrives { redriven, parked_again, success_rate });
        Ok(counter.finish(by, histogram.bars(), redrives))
    }
}

impl Counter {
    fn add(&mut self, letter: &Letter, by: &Dimension) {
        *self.states.entry(letter.state).or_default() += 1;
        if let Some(parked_at) = letter.parked_at() {
            let wait = |first: Millis| parked_at.saturating_sub(first).clamp(0, u32::MAX.into()) as u32;
            self.waits.extend(letter.facts.first_failure_at.map(wait));
        }
        let value = by.value(letter);
        let (value, has_room) = (value.as_deref().map_or(NONE, capped), self.groups.len() < MAX_GROUPS);
        let new = || Counted { letters: 0, sample_id: letter.at.to_string(), clusters: HashMap::default() };
        let group = slot(&mut self.groups, value, has_room, |_| new());
        group.letters += 1;
        if *by == Dimension::ErrorType {
            let message = letter.facts.flaw.or(letter.facts.message.as_deref()).unwrap_or_default();
            mask(message, &mut self.masked);
            let cluster = slot(&mut group.clusters, &self.masked, self.clusters < MAX_CLUSTERS, |masked| {
                self.clusters += 1;
                let (sample_id, sample_message) = (letter.at.to_string(), capped(message).into());
                Cluster { message: masked.into(), letters: 0, sample_id, sample_message }
            });
            cluster.letters += 1;
        }
    }

    fn finish(mut self, by: &Dimension, histogram: Vec<Bar>, redrives: Option<Redrives>) -> Stats {
        let group = |(value, Counted { letters, sample_id, clusters }): (String, Counted)| {
            let mut clusters = Vec::from_iter(clusters.into_values());
            clusters.sort_by_cached_key(|cluster| (Reverse(cluster.letters), cluster.message.clone()));
            Group { value, letters, sample_id, clusters }
        };
        let mut groups = Vec::from_iter(self.groups.into_iter().map(group));
        groups
            .sort_by_cached_key(|it| (Reverse(if *by == Dimension::Hour { 0 } else { it.letters }), it.value.clone()));
        self.waits.sort_unstable();
        let rank = |share: usize| self.waits[(self.waits.len() * share).div_ceil(100) - 1];
        Stats {
            letters: self.states.values().sum(),
            by: by.name(),
            groups,
            histogram,
            time_to_park_ms: (!self.waits.is_empty()).then(|| Spread {
                median: rank(50),
                p99: rank(99),
                max: rank(100),
            }),
            states: self.states,
            redrives,
        }
    }
}

/// It allocates only for a new key.
fn slot<'m, T>(
    map: &'m mut HashMap<String, T, RandomState>,
    key: &str,
    has_room: bool,
    new: impl FnOnce(&str) -> T,
) -> &'m mut T {
    let key = if has_room || map.contains_key(key) { key } else { OTHER };
    if !map.contains_key(key) {
        map.insert(key.into(), new(key));
    }
    map.get_mut(key).expect("it was just put there")
}

fn capped(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}
