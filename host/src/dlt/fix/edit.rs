//! What one line of an edited export says of its record.

use super::{FixError, encode};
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

impl Edit {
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
