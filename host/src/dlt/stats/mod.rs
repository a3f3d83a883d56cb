//! Dead letters counted and clustered, in one pass.

mod dimension;
mod histogram;
mod redrives;
mod subjects;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use foldhash::fast::RandomState;
use serde::Serialize;

pub use dimension::Dimension;
pub use histogram::Bar;
pub use redrives::RedriveStats;

use super::cluster::{cluster_id, cluster_of};
use super::{Filter, Letter, Matcher, Result, Scanner};
use crate::letter::LetterState;
use crate::record::Millis;
use histogram::Histogram;
use redrives::RedriveCounter;

/// Beyond these, a new value or message counts as [`OTHER`].
const MAX_GROUPS: usize = 100_000;
const MAX_CLUSTERS: usize = 10_000;
const OTHER: &str = "(other)";
const NONE: &str = "(none)";
const TEXT_BYTES: usize = 400;

#[derive(Serialize)]
pub struct LetterStats {
    pub letters: usize,
    pub states: BTreeMap<LetterState, usize>,
    pub by: String,
    /// The largest group comes first, except that hours keep their order.
    pub groups: Vec<StatsGroup>,
    pub histogram: Vec<Bar>,
    pub time_to_park_ms: Option<Percentiles>,
    pub redrives: Option<RedriveStats>,
}

#[derive(Serialize)]
pub struct StatsGroup {
    pub value: String,
    pub letters: usize,
    pub sample_id: String,
    /// Messages are clustered only when grouping by error type.
    pub clusters: Vec<MessageCluster>,
}

#[derive(Serialize)]
pub struct MessageCluster {
    /// The filter `cluster` takes this. `(other)` has none.
    pub id: Option<String>,
    pub message: String,
    pub letters: usize,
    pub sample_id: String,
    pub sample_message: String,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub median: u32,
    pub p99: u32,
    pub max: u32,
}

#[derive(Default)]
struct StatsCounter {
    states: BTreeMap<LetterState, usize>,
    groups: HashMap<String, GroupCounter, RandomState>,
    clusters: usize,
    waits: Vec<u32>,
    cluster: String,
}

struct GroupCounter {
    letters: usize,
    sample_id: String,
    clusters: HashMap<String, MessageCluster, RandomState>,
}

impl LetterStats {
    pub fn collect(scanner: &mut Scanner, filter: &Filter, by: &Dimension, max_bars: u8) -> Result<Self> {
        scanner.catch_up()?;
        let mut counter = StatsCounter::default();
        let mut matcher = Matcher::new(filter);
        let mut redrives = RedriveCounter::default();
        let mut histogram = Histogram::new(max_bars);
        let mut count = |letter: &Letter| {
            if matcher.accept(letter)? {
                match by {
                    Dimension::ErrorType | Dimension::Key | Dimension::Header(_) => {
                        letter.with_masked(|letter| counter.add(letter, by));
                    }
                    _ => counter.add(letter, by),
                }
                if let Some(time) = letter.parked_at() {
                    histogram.add(time);
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        let _ = scanner.scan(&scanner.bounds()?, |letter| {
            redrives.add(letter);
            count(letter)
        })?;
        scanner.scan_skips_for(filter, count)?;
        let mut stats = counter.finish(by, histogram.bars(), redrives.finish(scanner)?);
        if *by == Dimension::Schema {
            subjects::name_groups(&mut stats.groups, scanner.context());
        }
        Ok(stats)
    }
}

impl StatsCounter {
    fn add(&mut self, letter: &Letter, by: &Dimension) {
        *self.states.entry(letter.state).or_default() += 1;
        if let Some(parked_at) = letter.parked_at() {
            let wait = |first: Millis| parked_at.saturating_sub(first).clamp(0, u32::MAX.into()) as u32;
            self.waits.extend(letter.metadata.first_failure_at.map(wait));
        }
        let value = by.value(letter);
        let value = value.as_deref().map_or(NONE, capped);
        let has_room = self.groups.len() < MAX_GROUPS;
        let new = || GroupCounter { letters: 0, sample_id: letter.at.to_string(), clusters: HashMap::default() };
        let group = slot(&mut self.groups, value, has_room, |_| new());
        group.letters += 1;
        if *by == Dimension::ErrorType {
            let message = letter.cause().unwrap_or_default();
            cluster_of(message, &mut self.cluster);
            let cluster = slot(&mut group.clusters, &self.cluster, self.clusters < MAX_CLUSTERS, |cluster| {
                self.clusters += 1;
                let sample_id = letter.at.to_string();
                let sample_message = capped(message).into();
                let id = (cluster == self.cluster && has_room).then(|| cluster_id(value, cluster));
                MessageCluster { id, message: cluster.into(), letters: 0, sample_id, sample_message }
            });
            cluster.letters += 1;
        }
    }

    fn finish(mut self, by: &Dimension, histogram: Vec<Bar>, redrives: Option<RedriveStats>) -> LetterStats {
        let group = |(value, GroupCounter { letters, sample_id, clusters }): (String, GroupCounter)| {
            let mut clusters = Vec::from_iter(clusters.into_values());
            clusters.sort_by_cached_key(|cluster| (Reverse(cluster.letters), cluster.message.clone()));
            StatsGroup { value, letters, sample_id, clusters }
        };
        let mut groups = Vec::from_iter(self.groups.into_iter().map(group));
        groups
            .sort_by_cached_key(|it| (Reverse(if *by == Dimension::Hour { 0 } else { it.letters }), it.value.clone()));
        self.waits.sort_unstable();
        let rank = |share: usize| self.waits[(self.waits.len() * share).div_ceil(100) - 1];
        LetterStats {
            letters: self.states.values().sum(),
            by: by.name(),
            groups,
            histogram,
            time_to_park_ms: (!self.waits.is_empty()).then(|| Percentiles {
                median: rank(50),
                p99: rank(99),
                max: rank(100),
            }),
            states: self.states,
            redrives,
        }
    }
}

/// Returns the group that a dead letter is in, when they are counted by error type.
pub(super) fn error_group<'a>(letter: &'a Letter) -> Cow<'a, str> {
    Dimension::ErrorType.value(letter).map_or(NONE.into(), |value| capped(&value).to_owned().into())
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
