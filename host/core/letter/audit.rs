//! The audit event that settles a skipped record.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::FailedRecord;
use super::envelope::FailureFields;
use super::event::VERSION;
use super::evidence::{Details, json};
use crate::record::{Class, Content, Millis, sha256};

/// These caps keep a record from making an event too large to write.
pub(super) const VALUE_BYTES: usize = 16 * 1024;
pub(super) const KEY_BYTES: usize = 1024;

#[derive(Serialize)]
struct Skip<'a> {
    version: u32,
    action: &'static str,
    at: Millis,
    principal: Option<&'a str>,
    #[serde(flatten)]
    summary: FailureFields<'a>,
    redrives: u32,
    class: Class,
    owner: Option<&'a str>,
    details: Option<Details<'a>>,
    processor: &'a str,
    classifier: Option<&'a str>,
    traceparent: &'a str,
    value_length: Option<usize>,
    value_sha256: Option<String>,
    value_base64: Option<String>,
}

impl FailedRecord<'_> {
    /// The event is keyed by the record's identity: its group, origin and redrive count.
    pub fn skip_event(&self, now: Millis, principal: Option<&str>, with_values: bool) -> Content {
        let record = self.record;
        let classified = &self.evidence.classified;
        let start = |bytes: Option<&'_ [u8]>, cap: usize| {
            Some(bytes.filter(|_| with_values)?.iter().take(cap).copied().collect::<Vec<u8>>())
        };
        let key = start(record.content.key(), KEY_BYTES);
        let value = record.content.value();
        let mut summary = self.summary();
        summary.original_key = key.as_deref().map(String::from_utf8_lossy);
        // A service's answer may quote the record.
        if !with_values {
            summary.error_message = "";
        }
        let event = Skip {
            version: VERSION,
            action: "skip",
            at: now,
            principal,
            summary,
            redrives: record.redrives(),
            class: classified.class(),
            owner: self.owner,
            details: with_values.then(|| self.details()),
            processor: &classified.processor,
            classifier: classified.classifier.as_deref(),
            traceparent: &self.traceparent,
            value_length: value.map(<[u8]>::len),
            value_sha256: value.map(sha256),
            value_base64: start(value, VALUE_BYTES).map(|value| BASE64_STANDARD.encode(value)),
        };
        let identity = format!("{}:{}:{}", self.group, record.origin, record.redrives());
        Content::new(Some(identity.as_bytes()), Some(&json(&event)), [])
    }
}
