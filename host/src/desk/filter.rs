//! Which letters a command is about.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use jiff::tz::TimeZone;

use super::Letter;
use super::mask::mask;
use crate::config::{ConfigDuration, Tracing};
use crate::letter::{LetterMetadata, State};
use crate::record::{Millis, Origin, is_topic_name};

const CONTEXT_HEADERS: [&str; 3] = ["traceparent", "b3", "x-b3-traceid"];
/// Fewer would match by chance.
const MIN_TRACE_DIGITS: usize = 8;

/// A letter's place.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    At(Millis),
    Ago(Millis),
}

/// A letter must match every part, and any one value of a list.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub ids: BTreeSet<Id>,
    pub origins: BTreeSet<Id>,
    pub classes: Vec<String>,
    pub error_types: Vec<String>,
    pub message: Option<String>,
    pub keys: Vec<String>,
    pub trace_id: Option<String>,
    /// A key, or a trace id or its start.
    pub search: Option<String>,
    pub route: Option<String>,
    /// The one that the letter lies on.
    pub topic: Option<String>,
    pub group: Option<String>,
    pub plugin: Option<String>,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// What "ago" counts from.
    pub now: Millis,
    /// `None` is every state.
    pub state: Option<State>,
    pub limit: Option<usize>,
}

/// A filter at work: it also leaves out copies, and keeps to the limit.
pub struct Sieve<'a> {
    filter: &'a Filter,
    tracing: &'a Tracing,
    seen: HashSet<u128, RandomState>,
}

impl Filter {
    /// `open` has the uncertain ones too, so that they are not overlooked.
    pub fn takes_state(&self, state: State) -> bool {
        self.state.is_none_or(|wanted| wanted == state || (wanted == State::Open && state.is_pending()))
    }

    /// All but its place, its route and its state.
    pub fn takes_facts(&self, facts: &LetterMetadata, time: Option<Millis>, tracing: &Tracing) -> bool {
        let is_among = |wanted: &[String], found: Option<&[u8]>| {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(wanted.as_bytes()) == found)
        };
        let has_plugin = |digest: &String| {
            [&facts.processor, &facts.classifier].into_iter().flatten().any(|label| is_of_plugin(label, digest))
        };
        let has_trace = |id: &String| trace_ids(facts, tracing).any(|found| is_trace(&found, id));
        let is_searched =
            |text: &str| trace_ids(facts, tracing).any(|found| is_trace(&found, text) || begins_trace(&found, text));
        (self.origins.is_empty() || facts.origin().is_some_and(|origin| self.origins.contains(&(&origin).into())))
            && self.message.as_ref().is_none_or(|part| facts.message.as_ref().is_some_and(|it| says(it, part)))
            && is_among(&self.classes, facts.class.as_deref().map(str::as_bytes))
            && is_among(&self.error_types, facts.error_type.as_deref().map(str::as_bytes))
            && is_among(&self.keys, facts.key.as_deref())
            && self.group.as_ref().is_none_or(|group| facts.group.as_deref() == Some(group))
            && self.plugin.as_ref().is_none_or(has_plugin)
            && self.since.is_none_or(|since| time.is_some_and(|time| time >= since.time(self.now)))
            && self.until.is_none_or(|until| time.is_some_and(|time| time < until.time(self.now)))
            && self.trace_id.as_ref().is_none_or(has_trace)
            && self
                .search
                .as_ref()
                .is_none_or(|text| facts.key.as_deref() == Some(text.as_bytes()) || is_searched(text))
    }

    pub fn takes_route(&self, letter: &Letter) -> bool {
        self.route.as_ref().is_none_or(|name| letter.route.is_some_and(|route| route.name == *name))
    }

    pub fn takes_place(&self, at: &Origin) -> bool {
        (self.ids.is_empty() && self.topic.is_none()) || self.takes_id(&at.into())
    }

    pub fn takes_id(&self, id: &Id) -> bool {
        (self.ids.is_empty() || self.ids.contains(id)) && self.topic.as_ref().is_none_or(|topic| *topic == *id.topic)
    }
}

impl<'a> Sieve<'a> {
    pub fn new(filter: &'a Filter, tracing: &'a Tracing) -> Self {
        Self { filter, tracing, seen: HashSet::default() }
    }

    pub fn admits(&mut self, letter: &Letter) -> bool {
        self.flow().is_continue()
            && self.filter.takes_state(letter.state)
            && self.filter.takes_place(letter.at)
            && self.filter.takes_route(letter)
            && self.filter.takes_facts(&letter.facts, letter.parked_at(), self.tracing)
            // The same record parked anew, after it was dealt with, is no copy.
            && self.seen.insert(letter.hash ^ letter.state as u128)
    }

    /// Breaks at the limit.
    pub fn flow(&self) -> ControlFlow<()> {
        let is_full = self.filter.limit.is_some_and(|limit| self.seen.len() >= limit);
        if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Every text that finds the letter by trace.
pub(super) fn trace_ids(facts: &LetterMetadata, tracing: &Tracing) -> impl Iterator<Item = String> {
    let names = || CONTEXT_HEADERS.into_iter().chain(tracing.headers.iter().map(String::as_str));
    let headers =
        facts.headers.iter().filter(move |it| names().any(|name| it.name.eq_ignore_ascii_case(name.as_bytes())));
    let values = headers.filter_map(|header| Some(String::from_utf8_lossy(header.value?).into_owned()));
    values.chain(facts.traceparent.iter().chain(&facts.trace_ids).map(|id| id.to_string()))
}

/// As it stands, or as `stats` shows its cluster.
fn says(message: &str, part: &str) -> bool {
    let mut masked = String::new();
    if part.contains('#') {
        mask(message, &mut masked);
    }
    message.contains(part) || masked.contains(part)
}

fn is_trace(found: &str, wanted: &str) -> bool {
    found == wanted || trace_number(found).is_some_and(|found| Some(found) == trace_number(wanted))
}

/// As a list shows it, with or without its ellipsis.
fn begins_trace(found: &str, start: &str) -> bool {
    let start = start.trim_end_matches('…');
    let is_its = |digits| trace_number(found).is_some_and(|id| id >> (128 - 4 * start.len()) == digits);
    (MIN_TRACE_DIGITS..32).contains(&start.len()) && u128::from_str_radix(start, 16).is_ok_and(is_its)
}

/// The text may be a whole W3C or B3 context, and an id may have 64 bits or 128.
fn trace_number(text: &str) -> Option<u128> {
    let mut fields = text.trim().split('-');
    let id = fields.next().filter(|first| first.len() != 2).or_else(|| fields.next())?;
    u128::from_str_radix(id, 16).ok().filter(|_| matches!(id.len(), 16 | 32))
}

/// By the start of its digest, with or without what stands before that in the label.
fn is_of_plugin(label: &str, wanted: &str) -> bool {
    let digits = |text: &str| text.rsplit(':').next().unwrap_or_default().to_ascii_lowercase();
    digits(label).starts_with(&digits(wanted))
}

impl Moment {
    pub(super) fn time(self, now: Millis) -> Millis {
        match self {
            Self::At(time) => time,
            Self::Ago(span) => now - span,
        }
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let in_utc = || text.parse::<jiff::civil::DateTime>()?.to_zoned(TimeZone::UTC).map(|time| time.timestamp());
        let time = text.parse().or_else(|_| in_utc()).map(|time: jiff::Timestamp| Self::At(time.as_millisecond()));
        time.or_else(|_| text.parse().map(|span: ConfigDuration| Self::Ago(span.millis())))
            .map_err(|_| "write a time like 2026-03-01 or 2026-03-01T14:00:00Z, or an age like 90m or 2d")
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let mut parts = text.trim().rsplitn(3, ':');
            let (offset, partition) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let topic = parts.next().filter(|topic| is_topic_name(topic))?.into();
            (partition >= 0 && offset >= 0).then_some(Self { topic, partition, offset })
        };
        parse().ok_or("an id is topic:partition:offset, as `nixie dlt list` shows it")
    }
}

impl From<&Origin> for Id {
    fn from(at: &Origin) -> Self {
        Self { topic: at.topic.clone(), partition: at.partition, offset: at.offset }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_is_found_in_any_spelling_and_a_span_id_is_not_one() {
        let context = "00-0000000000000000a3ce929d0e0e4736-00f067aa0ba902b7-01";
        for wanted in ["A3CE929D0E0E4736", "0000000000000000a3ce929d0e0e4736", context, "a3ce929d0e0e4736-1234-1"] {
            assert!(is_trace(context, wanted), "{wanted}");
        }
        assert!(!is_trace(context, "00f067aa0ba902b7"));
        assert!(is_trace("order-7", "order-7") && !is_trace("order-7", "order-8"));
    }

    #[test]
    fn a_trace_is_found_by_eight_digits_of_its_start() {
        let begins = |start| begins_trace("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", start);
        assert_eq!(["4bf92f35", "4BF92F357", "4bf92f35…"].map(begins), [true; 3]);
        assert_eq!(["4bf92f3", "4bf92f36", "0e0e4736", "…", ""].map(begins), [false; 5]);
    }

    #[test]
    fn a_moment_is_a_time_in_utc_unless_it_says_otherwise_or_an_age() {
        let moments: [Moment; 4] =
            ["1970-01-02", "1970-01-01T01:00", "1970-01-01T03:00:00+02:00", "90m"].map(|it| it.parse().unwrap());
        assert_eq!(
            moments,
            [Moment::At(86_400_000), Moment::At(3_600_000), Moment::At(3_600_000), Moment::Ago(5_400_000)]
        );
        assert!("yesterday".parse::<Moment>().is_err());
    }
}
