//! The `envelope` format: the evidence and the original value as one JSON value.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::FailedRecord;
use super::evidence::json;
use crate::record::Millis;

/// Envelopes and audit events share these fields.
#[derive(Serialize)]
pub(super) struct FailureFields<'a> {
    original_topic: &'a str,
    original_partition: i32,
    original_offset: i64,
    /// This key is lossy UTF-8. The dead letter's own key is the exact one.
    pub original_key: Option<Cow<'a, str>>,
    original_timestamp: Option<Millis>,
    error_type: &'a str,
    pub error_message: &'a str,
    retry_count: u32,
    consumer_group: &'a str,
    first_fail_ts: Millis,
}

#[derive(Serialize)]
struct Envelope<'a> {
    #[serde(flatten)]
    summary: FailureFields<'a>,
    payload_base64: Option<String>,
}

impl FailedRecord<'_> {
    pub(super) fn envelope(&self) -> Vec<u8> {
        let payload_base64 = self.record.content.value().map(|value| BASE64_STANDARD.encode(value));
        json(&Envelope { summary: self.summary(), payload_base64 })
    }

    pub(super) fn summary(&self) -> FailureFields<'_> {
        let origin = &self.record.origin;
        let failure = &self.evidence.classified.failure;
        FailureFields {
            original_topic: &origin.topic,
            original_partition: origin.partition,
            original_offset: origin.offset,
            original_key: self.record.content.key().map(String::from_utf8_lossy),
            original_timestamp: origin.timestamp.map(|timestamp| timestamp.millis),
            error_type: &failure.error_type,
            error_message: &failure.message,
            retry_count: self.evidence.attempts,
            consumer_group: self.group,
            first_fail_ts: self.evidence.first_failure_at,
        }
    }
}
