//! Hides what a route's `mask` names, in whatever people are shown of a record.
//!
//! A [`Masker`] is made for one record. It knows the texts that are hidden there, so it also hides their echoes: in the
//! key, in other fields and headers, and in a failure's message.

mod echoes;
mod json;
mod markers;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

pub use markers::{MaskedValue, has_marker, has_masked_text};

use crate::config::Mask;
use crate::record::{Content, Header};
use crate::registry::{Frame, Part, Registry};
use echoes::{Echoes, Place};
use markers::HiddenPart;

pub const MASKED: &str = "[masked]";

pub struct Masker<'a> {
    mask: &'a Mask,
    registry: &'a Registry,
    echoes: Echoes,
    /// Some hidden texts are not known, so the key, any header and a message could repeat them.
    hides_all: bool,
}

impl<'a> Masker<'a> {
    /// `records` are the versions of one record, such as before and after a fix.
    pub fn new(mask: &'a Mask, registry: &'a Registry, records: &[&Content]) -> Self {
        let mut masker = Self { mask, registry, echoes: Echoes::default(), hides_all: false };
        let mut hidden = Vec::new();
        for record in records {
            let headers = record.headers().filter(|header| mask.hides_header(header.name));
            // A service quotes a token without its `Bearer`.
            let with_last_word =
                |value: &[u8]| [value.into(), value.rsplit(|it| *it == b' ').next().unwrap_or(value).into()];
            hidden.extend(headers.filter_map(|header| header.value).flat_map(with_last_word));
            match masker.readable_value(record) {
                Some(value) => {
                    let parts = masker.hidden_parts(&value, Place::Record);
                    hidden.extend(parts.iter().flat_map(|part| part.texts(&value)));
                }
                None if record.value().is_some() => masker = masker.without_value(),
                None => {}
            }
        }
        masker.echoes = Echoes::new(hidden);
        masker.hides_all |= !masker.echoes.is_complete;
        masker
    }

    /// The record has a value which this masker has not seen.
    pub fn without_value(self) -> Self {
        Self { hides_all: self.hides_all || !self.mask.fields.is_empty(), ..self }
    }

    /// Neither the value nor the headers are at hand.
    pub fn without_record(self) -> Self {
        Self { hides_all: self.hides_all || !self.mask.headers.is_empty(), ..self }.without_value()
    }

    pub fn record(&self, record: &Content) -> Content {
        let header = |Header { name, value }| {
            (name, value.map(|value| if self.mask.hides_header(name) { MASKED.into() } else { self.bytes(value) }))
        };
        let headers = Vec::from_iter(record.headers().map(header));
        let headers = headers.iter().map(|(name, value)| Header { name, value: value.as_deref() });
        let value = self.stored_value(record).map(|value| value.shown);
        Content::new(self.key(record).as_deref(), value.as_deref(), headers)
    }

    pub fn key(&self, record: &Content) -> Option<Vec<u8>> {
        // Avro and Protobuf write a number in bytes that no pattern finds.
        let decoded = self.registry.decode_blocking(record, Part::Key).ok().flatten();
        let is_hidden = decoded.is_some_and(|json| !self.matches(json.as_bytes(), Place::Record).is_empty());
        record.key().map(|key| if is_hidden { MASKED.into() } else { self.bytes(key) })
    }

    /// Masks the value as Kafka has it. One that names a schema is hidden as a whole, and is shown as JSON.
    pub fn stored_value(&self, record: &Content) -> Option<MaskedValue> {
        let value = record.value()?;
        Some(match Frame::of(record, Part::Value) {
            Some(_) if self.mask.hides_values() => MaskedValue::new(value, vec![HiddenPart::all(value)]),
            _ => self.value(value),
        })
    }

    /// Returns the masked value, as JSON if it names a schema.
    pub fn shown_value(&self, record: &Content) -> Option<Vec<u8>> {
        let readable = self.readable_value(record).map(|value| self.value(&value));
        readable.or_else(|| self.stored_value(record)).map(|value| value.plain)
    }

    pub fn value(&self, value: &[u8]) -> MaskedValue {
        MaskedValue::new(value, self.hidden_parts(value, Place::Record))
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into()
    }

    /// Masks what a person has written, such as a reason.
    pub fn remark(&self, text: &str) -> String {
        String::from_utf8_lossy(&replaced(text.as_bytes(), self.matches(text.as_bytes(), Place::Record))).into()
    }

    pub fn message(&self, message: &str) -> String {
        if self.hides_all && !message.is_empty() {
            return MASKED.into();
        }
        let message = message.as_bytes();
        String::from_utf8_lossy(&replaced(message, self.matches(message, Place::Message))).into()
    }

    /// Masks a failure's details, which stay JSON.
    pub fn details(&self, details: &[u8]) -> Option<Vec<u8>> {
        let parts = json::hidden_parts(details, &[], &self.mask.patterns, |text| self.matches(text, Place::Message))?;
        (!self.hides_all).then(|| markers::without_numbers(details, &parts))
    }

    fn bytes(&self, text: &[u8]) -> Vec<u8> {
        if self.hides_all { MASKED.into() } else { replaced(text, self.matches(text, Place::Record)) }
    }

    fn readable_value<'r>(&self, record: &'r Content) -> Option<Cow<'r, [u8]>> {
        let decoded = self.registry.decode_blocking(record, Part::Value).ok()?;
        decoded.map(|json| json.into_bytes().into()).or(record.value().map(Cow::from))
    }

    fn hidden_parts(&self, value: &[u8], place: Place) -> Vec<HiddenPart> {
        match json::hidden_parts(value, &self.mask.fields, &self.mask.patterns, |text| self.matches(text, place)) {
            Some(parts) => parts,
            None if self.mask.fields.is_empty() || value.is_empty() => {
                self.matches(value, place).into_iter().map(HiddenPart::text).collect()
            }
            // A broken value may have the fields anywhere.
            None => vec![HiddenPart::all(value)],
        }
    }

    /// Returns what the patterns and the echoes cover, in order and with no overlap.
    fn matches(&self, text: &[u8], place: Place) -> Vec<Range<usize>> {
        let patterns = self.mask.patterns.iter().map(|pattern| &pattern.0).chain([&*markers::MARKER]);
        let mut found = self.echoes.find(text, place);
        found.extend(patterns.flat_map(|pattern| pattern.find_iter(text)).map(|it| it.range()));
        found.retain(|range| !range.is_empty());
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, kept| merge(next, kept));
        found
    }
}

/// Extends `kept` over `next`, which starts no earlier, if they overlap.
fn merge(next: &Range<usize>, kept: &mut Range<usize>) -> bool {
    let overlaps = next.start < kept.end;
    if overlaps {
        kept.end = kept.end.max(next.end);
    }
    overlaps
}

fn replaced(text: &[u8], ranges: Vec<Range<usize>>) -> Vec<u8> {
    markers::without_numbers(text, &Vec::from_iter(ranges.into_iter().map(HiddenPart::text)))
}

/// Masks a reason that is about no one record.
pub fn masked_remark(mask: Option<&Mask>, text: &str) -> String {
    mask.map_or_else(|| text.into(), |mask| Masker::new(mask, &Registry::default(), &[]).remark(text))
}
