//! Which failing records a command is about.

use std::collections::BTreeSet;

use super::FailingRecord;
use crate::checkpoint::key_hash;
use crate::dlt::{RecordId, is_trace};

/// A record must match every part, and any one value of a list.
#[derive(Debug, Clone, Default)]
pub struct RetryFilter {
    pub keys: Vec<String>,
    pub origins: BTreeSet<RecordId>,
    pub classes: Vec<String>,
    pub error_types: Vec<String>,
    pub trace_id: Option<String>,
    /// The limit keeps those that have been failing longest.
    pub limit: Option<usize>,
}

impl RetryFilter {
    pub(super) fn matches_all(&self) -> bool {
        let Self { keys, origins, classes, error_types, trace_id, limit: _ } = self;
        keys.is_empty() && origins.is_empty() && classes.is_empty() && error_types.is_empty() && trace_id.is_none()
    }

    /// The index has each key's hash, so other keys' records need not be read.
    pub(super) fn key_hashes(&self) -> BTreeSet<u64> {
        self.keys.iter().map(|key| key_hash(Some(key.as_bytes()))).collect()
    }

    /// Returns `None` if the answer depends on a field that is not known. The key's hash must have matched.
    pub(super) fn matches(&self, record: &FailingRecord) -> Option<bool> {
        let is_among = |wanted: &[String], found: Option<&[u8]>| match wanted {
            [] => Some(true),
            _ => found.map(|found| wanted.iter().any(|wanted| wanted.as_bytes() == found)),
        };
        let parts = [
            // The hash is enough for a record that cannot be read.
            is_among(&self.keys, record.key.as_deref()).or(Some(true)),
            is_among(&self.classes, record.class.map(|class| class.name().as_bytes())),
            is_among(&self.error_types, record.error_type.as_deref().map(str::as_bytes)),
            match self.origins.is_empty() {
                true => Some(true),
                false => record.origin.as_ref().map(|origin| self.origins.contains(&origin.into())),
            },
            match &self.trace_id {
                None => Some(true),
                Some(wanted) => record.trace_id.as_ref().map(|found| is_trace(found, wanted)),
            },
        ];
        if parts.contains(&Some(false)) { Some(false) } else { (!parts.contains(&None)).then_some(true) }
    }
}
