//! Finds dead letters by one text, whatever it is.

use std::convert::Infallible;
use std::str::FromStr;

use super::{HeaderFilter, Letter, RecordId};

/// Fewer digits would match by chance.
const MIN_TRACE_DIGITS: usize = 8;

#[derive(Clone)]
pub struct Search {
    pub text: String,
    id: Option<RecordId>,
    pub(super) in_headers: HeaderFilter,
}

impl Search {
    pub(super) fn matches(&self, letter: &Letter) -> bool {
        let last_batch = letter.last_event.and_then(|event| event.batch.as_deref());
        self.matches_record(letter)
            || self.in_headers.matches(letter)
            || [last_batch, letter.metadata.batch.as_deref()].contains(&Some(&self.text))
    }

    /// Looks at what an audit event tells too: the key, the trace, the place and the origin.
    pub(super) fn matches_record(&self, letter @ Letter { metadata, .. }: &Letter) -> bool {
        let is_its = |id: &RecordId| *id == letter.at.into() || *id == letter.source_position();
        metadata.key.as_deref() == Some(self.text.as_bytes())
            || self.id.as_ref().is_some_and(is_its)
            || letter.trace_ids().any(|found| is_trace(&found, &self.text) || begins_trace(&found, &self.text))
    }
}

impl FromStr for Search {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self {
            text: text.into(),
            id: text.parse().ok(),
            in_headers: HeaderFilter { name: None, value: text.into() },
        })
    }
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
}
