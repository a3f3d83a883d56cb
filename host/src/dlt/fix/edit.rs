//! What a person has made of a record, in an export or in the console.

use super::{FixError, encode};
use crate::masking::Masker;
use crate::record::Content;
use crate::registry::{DecodeError, Part, Registry, is_same_json};

/// Each outer `None` is a field that the line leaves out. It has `value`, `value_json` or both.
pub struct Edit {
    pub value: Option<Option<Vec<u8>>>,
    pub value_json: Option<String>,
    /// If the line has the key or the headers, they must be the original's.
    pub key: Option<Option<Vec<u8>>>,
    pub key_json: Option<String>,
    pub headers: Option<Content>,
}

/// Puts back what was masked when the record was shown.
pub(super) struct Unmasker<'a> {
    pub masker: Option<&'a Masker<'a>>,
    pub original: &'a Content,
    pub registry: &'a Registry,
}

impl Unmasker<'_> {
    pub fn value(&self, edited: &[u8]) -> Vec<u8> {
        let shown = self.masker.and_then(|masker| masker.stored_value(self.original));
        shown.map_or_else(|| edited.into(), |shown| shown.restore(edited))
    }

    pub fn json(&self, edited: &str) -> String {
        let shown = self.masker.and_then(|masker| Some(masker.value(self.decoded(Part::Value)?.as_bytes())));
        shown.map_or_else(|| edited.into(), |shown| String::from_utf8_lossy(&shown.restore(edited.as_bytes())).into())
    }

    fn decoded(&self, part: Part) -> Option<String> {
        self.registry.decode_blocking(self.original, part).ok()?
    }
}

impl Edit {
    /// A key or headers that are as they were shown count as left out.
    pub(super) fn unmasked(&self, unmasker: &Unmasker) -> Self {
        let shown = unmasker.masker.map(|masker| masker.record(unmasker.original));
        let shown_key_json = unmasker.masker.and_then(|masker| Some(masker.text(&unmasker.decoded(Part::Key)?)));
        Self {
            value: self.value.as_ref().map(|value| value.as_deref().map(|value| unmasker.value(value))),
            value_json: self.value_json.as_deref().map(|json| unmasker.json(json)),
            key: self.key.clone().filter(|key| shown.as_ref().is_none_or(|shown| shown.key() != key.as_deref())),
            key_json: self.key_json.clone().filter(|json| Some(json) != shown_key_json.as_ref()),
            headers: self
                .headers
                .clone()
                .filter(|it| shown.as_ref().is_none_or(|shown| !shown.headers().eq(it.headers()))),
        }
    }

    /// Returns whichever of the two forms of the value was edited.
    pub(super) fn value_for(&self, original: &Content, registry: &Registry) -> Result<Option<Vec<u8>>, FixError> {
        let is_original = |json: &str, part| match registry.decode_blocking(original, part) {
            Err(error @ DecodeError::Outage(_)) => Err(error),
            decoded => Ok(decoded.ok().flatten().map(|decoded| is_same_json(decoded.as_bytes(), json.as_bytes()))),
        };
        if self.key.as_ref().is_some_and(|key| key.as_deref() != original.key())
            || self.key_json.as_ref().map(|json| is_original(json, Part::Key)).transpose()?.flatten() == Some(false)
        {
            return Err(FixError::KeyEdited);
        }
        if self.headers.as_ref().is_some_and(|edited| !edited.headers().eq(original.headers())) {
            return Err(FixError::HeadersEdited);
        }
        let edited_bytes = self.value.as_ref().filter(|value| value.as_deref() != original.value());
        match (&self.value_json, edited_bytes) {
            (Some(json), None) => Ok(Some(encode(json.as_bytes(), original, registry)?)),
            (Some(json), Some(_)) if is_original(json, Part::Value)? != Some(true) => Err(FixError::EditedTwice),
            _ => Ok(self.value.clone().flatten()),
        }
    }
}
