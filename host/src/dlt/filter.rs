//! Which dead letters a command is about.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::{Arc, Once};

use foldhash::fast::RandomState;
use jiff::tz::TimeZone;

use super::cluster::{cluster_id, cluster_of};
use super::stats::error_group;
use super::{Condition, Letter, OriginalFetcher, RecordId, Result, Search, is_trace};
use crate::config::ConfigDuration;
use crate::letter::LetterState;
use crate::record::trace_headers::unquoted;
use crate::record::{Millis, Origin};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeBound {
    At(Millis),
    Ago(Millis),
}

#[derive(Clone, serde::Serialize)]
pub struct HeaderFilter {
    /// With `None`, any header may have the value.
    pub(super) name: Option<String>,
    pub(super) value: String,
}

/// A dead letter must match every part, and any one value of a list. It is matched as it is shown, so masked.
#[derive(Clone, Default)]
pub struct Filter {
    pub ids: BTreeSet<RecordId>,
    pub origins: BTreeSet<RecordId>,
    pub classes: Vec<String>,
    pub error_types: Vec<String>,
    pub message: Option<String>,
    pub keys: Vec<String>,
    pub trace_id: Option<String>,
    pub search: Option<Search>,
    /// Each name must match, with any one of its values.
    pub headers: Vec<HeaderFilter>,
    pub condition: Option<Arc<Condition>>,
    /// This is a cluster's id, as the stats give it.
    pub cluster: Option<String>,
    /// The record has come back from this batch.
    pub redriven_by: Option<String>,
    pub route: Option<String>,
    /// This is the topic that holds the dead letter, not its source.
    pub topic: Option<String>,
    pub group: Option<String>,
    pub plugin: Option<String>,
    pub since: Option<TimeBound>,
    pub until: Option<TimeBound>,
    /// An age in `since` or `until` counts back from this time.
    pub now: Millis,
    /// `None` matches every state.
    pub state: Option<LetterState>,
    pub limit: Option<usize>,
}

/// A matcher applies a filter during one scan. It also leaves out copies, and keeps to the limit.
pub struct Matcher<'a> {
    filter: &'a Filter,
    seen: HashSet<u128, RandomState>,
    originals: Option<OriginalFetcher>,
}

impl Filter {
    /// `open` matches the uncertain dead letters too, so that they are not overlooked.
    pub fn matches_state(&self, state: LetterState) -> bool {
        self.state.is_none_or(|wanted| wanted == state || (wanted == LetterState::Open && state.is_pending()))
    }

    /// Checks everything except the position, the route, the state and the condition.
    pub fn matches_metadata(&self, letter: &Letter, time: Option<Millis>) -> bool {
        let texts = [&self.message, &self.trace_id, &self.cluster];
        let reads_record = texts.iter().any(|text| text.is_some())
            || self.search.is_some()
            || !(self.keys.is_empty() && self.headers.is_empty());
        if reads_record {
            letter.with_masked(|letter| self.matches_shown(letter, time))
        } else {
            self.matches_shown(letter, time)
        }
    }

    fn matches_shown(&self, letter @ Letter { metadata, .. }: &Letter, time: Option<Millis>) -> bool {
        let is_among = |wanted: &[String], found: Option<&[u8]>| {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(wanted.as_bytes()) == found)
        };
        let has_plugin = |digest: &String| {
            [&metadata.processor, &metadata.classifier].into_iter().flatten().any(|label| is_of_plugin(label, digest))
        };
        let has_trace = |id: &String| letter.trace_ids().any(|found| is_trace(&found, id));
        let has_header =
            |wanted: &HeaderFilter| self.headers.iter().any(|it| it.name == wanted.name && it.matches(letter));
        (self.origins.is_empty() || metadata.origin().is_some_and(|origin| self.origins.contains(&(&origin).into())))
            && self
                .message
                .as_ref()
                .is_none_or(|part| metadata.message.as_ref().is_some_and(|it| message_contains(it, part)))
            && is_among(&self.classes, metadata.class.as_deref().map(str::as_bytes))
            && is_among(&self.error_types, metadata.error_type.as_deref().map(str::as_bytes))
            && is_among(&self.keys, metadata.key.as_deref())
            && self.group.as_ref().is_none_or(|group| metadata.group.as_deref() == Some(group))
            && self.plugin.as_ref().is_none_or(has_plugin)
            && self.since.is_none_or(|since| time.is_some_and(|time| time >= since.time(self.now)))
            && self.until.is_none_or(|until| time.is_some_and(|time| time < until.time(self.now)))
            && self.trace_id.as_ref().is_none_or(has_trace)
            && self.redriven_by.as_ref().is_none_or(|batch| metadata.batch.as_deref() == Some(batch))
            && self.headers.iter().all(has_header)
            && self.cluster.as_ref().is_none_or(|id| is_in_cluster(letter, id))
            && self.search.as_ref().is_none_or(|search| search.matches(letter))
    }

    pub fn matches_route(&self, letter: &Letter) -> bool {
        self.route.as_ref().is_none_or(|name| letter.route.is_some_and(|route| route.name == *name))
    }

    pub fn matches_position(&self, at: &Origin) -> bool {
        (self.ids.is_empty() && self.topic.is_none()) || self.matches_id(&at.into())
    }

    pub fn matches_id(&self, id: &RecordId) -> bool {
        (self.ids.is_empty() || self.ids.contains(id)) && self.topic.as_ref().is_none_or(|topic| *topic == *id.topic)
    }
}

impl<'a> Matcher<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, seen: HashSet::default(), originals: None }
    }

    pub fn accept(&mut self, letter: &Letter) -> Result<bool> {
        if letter.metadata.has_source_timestamp() && self.filter.since.or(self.filter.until).is_some() {
            static WARNING: Once = Once::new();
            let fix = "leave the time out, or give that of the source records";
            let format = letter.metadata.format;
            WARNING.call_once(|| tracing::warn!(format, mend = fix, "these dead letters have their source record's time, so the filter does not go by when they were parked"));
        }
        Ok(self.flow().is_continue()
            && self.filter.matches_state(letter.state)
            && self.filter.matches_position(letter.at)
            && self.filter.matches_route(letter)
            && self.filter.matches_metadata(letter, letter.parked_at())
            && self.meets_condition(letter)?
            // The same record parked anew, after it was dealt with, is no copy.
            && self.seen.insert(letter.identity_hash ^ letter.state as u128))
    }

    fn meets_condition(&mut self, letter: &Letter) -> Result<bool> {
        let Some(condition) = &self.filter.condition else { return Ok(true) };
        let original = self.originals.get_or_insert_with(|| OriginalFetcher::new(letter.context)).fetch(letter)?;
        condition.is_met(letter, original.as_ref().ok())
    }

    /// Breaks at the limit.
    pub fn flow(&self) -> ControlFlow<()> {
        let is_full = self.filter.limit.is_some_and(|limit| self.seen.len() >= limit);
        if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl HeaderFilter {
    pub(super) fn matches(&self, letter: &Letter) -> bool {
        let is_named = |found: &[u8]| self.name.as_ref().is_none_or(|name| found.eq_ignore_ascii_case(name.as_bytes()));
        let mut values = letter.metadata.own_headers().filter(|it| is_named(it.name)).filter_map(|it| it.value);
        // Spring writes a header's text as a JSON string.
        values.any(|value| [value, unquoted(value)].contains(&self.value.as_bytes()))
    }
}

impl FromStr for HeaderFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
        Ok(Self { name: Some(name.to_ascii_lowercase()), value: value.into() })
    }
}

/// Matches the message as it stands, or its cluster as `stats` shows it.
fn message_contains(message: &str, part: &str) -> bool {
    let mut cluster = String::new();
    if part.contains('#') {
        cluster_of(message, &mut cluster);
    }
    message.contains(part) || cluster.contains(part)
}

fn is_in_cluster(letter: &Letter, id: &str) -> bool {
    let mut cluster = String::new();
    cluster_of(letter.cause().unwrap_or_default(), &mut cluster);
    cluster_id(&error_group(letter), &cluster) == id
}

/// Matches the start of the digest, with or without what stands before it in the label.
fn is_of_plugin(label: &str, wanted: &str) -> bool {
    let digits = |text: &str| text.rsplit(':').next().unwrap_or_default().to_ascii_lowercase();
    digits(label).starts_with(&digits(wanted))
}

impl TimeBound {
    pub(super) fn time(self, now: Millis) -> Millis {
        match self {
            Self::At(time) => time,
            Self::Ago(span) => now - span,
        }
    }
}

impl FromStr for TimeBound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let in_utc = || text.parse::<jiff::civil::DateTime>()?.to_zoned(TimeZone::UTC).map(|time| time.timestamp());
        let time = text.parse().or_else(|_| in_utc()).map(|time: jiff::Timestamp| Self::At(time.as_millisecond()));
        time.or_else(|_| text.parse().map(|span: ConfigDuration| Self::Ago(span.millis())))
            .map_err(|_| "write a time like 2026-03-01 or 2026-03-01T14:00:00Z, or an age like 90m or 2d")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_time_in_utc_unless_it_says_otherwise_or_an_age() {
        let moments: [TimeBound; 4] =
            ["1970-01-02", "1970-01-01T01:00", "1970-01-01T03:00:00+02:00", "90m"].map(|it| it.parse().unwrap());
        assert_eq!(
            moments,
            [TimeBound::At(86_400_000), TimeBound::At(3_600_000), TimeBound::At(3_600_000), TimeBound::Ago(5_400_000)]
        );
        assert!("yesterday".parse::<TimeBound>().is_err());
    }
}
