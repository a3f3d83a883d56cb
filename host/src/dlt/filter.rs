//! Which dead letters a command is about.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::Once;

use foldhash::fast::RandomState;
use jiff::tz::TimeZone;

use super::mask::mask;
use super::{Letter, RecordId};
use crate::config::ConfigDuration;
use crate::letter::LetterState;
use crate::record::{Millis, Origin};

/// Fewer digits would match by chance.
const MIN_TRACE_DIGITS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeBound {
    At(Millis),
    Ago(Millis),
}

/// A dead letter must match every part, and any one value of a list.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub ids: BTreeSet<RecordId>,
    pub origins: BTreeSet<RecordId>,
    pub classes: Vec<String>,
    pub error_types: Vec<String>,
    pub message: Option<String>,
    pub keys: Vec<String>,
    pub trace_id: Option<String>,
    /// A search matches a key, a trace id, or the start of a trace id.
    pub search: Option<String>,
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
}

impl Filter {
    /// `open` matches the uncertain dead letters too, so that they are not overlooked.
    pub fn matches_state(&self, state: LetterState) -> bool {
        self.state.is_none_or(|wanted| wanted == state || (wanted == LetterState::Open && state.is_pending()))
    }

    /// Checks everything except the position, the route and the state.
    pub fn matches_metadata(&self, letter @ Letter { metadata, .. }: &Letter, time: Option<Millis>) -> bool {
        let is_among = |wanted: &[String], found: Option<&[u8]>| {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(wanted.as_bytes()) == found)
        };
        let has_plugin = |digest: &String| {
            [&metadata.processor, &metadata.classifier].into_iter().flatten().any(|label| is_of_plugin(label, digest))
        };
        let has_trace = |id: &String| letter.trace_ids().any(|found| is_trace(&found, id));
        let is_searched =
            |text: &str| letter.trace_ids().any(|found| is_trace(&found, text) || begins_trace(&found, text));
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
            && self
                .search
                .as_ref()
                .is_none_or(|text| metadata.key.as_deref() == Some(text.as_bytes()) || is_searched(text))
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
        Self { filter, seen: HashSet::default() }
    }

    pub fn accept(&mut self, letter: &Letter) -> bool {
        if letter.metadata.has_source_timestamp() && self.filter.since.or(self.filter.until).is_some() {
            static WARNING: Once = Once::new();
            let fix = "leave the time out, or give that of the source records";
            let format = letter.metadata.format;
            WARNING.call_once(|| tracing::warn!(format, mend = fix, "these dead letters have their source record's time, so the filter does not go by when they were parked"));
        }
        self.flow().is_continue()
            && self.filter.matches_state(letter.state)
            && self.filter.matches_position(letter.at)
            && self.filter.matches_route(letter)
            && self.filter.matches_metadata(letter, letter.parked_at())
            // The same record parked anew, after it was dealt with, is no copy.
            && self.seen.insert(letter.identity_hash ^ letter.state as u128)
    }

    /// Breaks at the limit.
    pub fn flow(&self) -> ControlFlow<()> {
        let is_full = self.filter.limit.is_some_and(|limit| self.seen.len() >= limit);
        if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Matches the message as it stands, or masked as `stats` shows it.
fn message_contains(message: &str, part: &str) -> bool {
    let mut masked = String::new();
    if part.contains('#') {
        mask(message, &mut masked);
    }
    message.contains(part) || masked.contains(part)
}

pub fn is_trace(found: &str, wanted: &str) -> bool {
    found == wanted || trace_number(found).is_some_and(|found| Some(found) == trace_number(wanted))
}

/// Matches the start of an id as a list shows it, with or without its ellipsis.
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
        let moments: [TimeBound; 4] =
            ["1970-01-02", "1970-01-01T01:00", "1970-01-01T03:00:00+02:00", "90m"].map(|it| it.parse().unwrap());
        assert_eq!(
            moments,
            [TimeBound::At(86_400_000), TimeBound::At(3_600_000), TimeBound::At(3_600_000), TimeBound::Ago(5_400_000)]
        );
        assert!("yesterday".parse::<TimeBound>().is_err());
    }
}
