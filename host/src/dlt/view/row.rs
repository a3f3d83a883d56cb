//! A dead letter as one flat row, with the same names for every format.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::dlt::Letter;
use crate::dlt::originals::Original;
use crate::letter::LetterState;
use crate::record::{Content, Millis};

#[derive(Serialize)]
pub struct LetterRow<'a> {
    pub id: String,
    pub state: LetterState,
    pub class: Option<&'a str>,
    pub trace_id: Option<String>,
    route: Option<&'a str>,
    pub format: &'static str,
    /// The problem says why the original record is unavailable. The key and the value are then the dead letter's.
    pub problem: Option<&'a str>,
    pub parked_at: Option<Millis>,
    redrives: u32,
    owner: Option<&'a str>,
    processor: Option<&'a str>,
    classifier: Option<&'a str>,
    original_topic: Option<&'a str>,
    original_partition: Option<i32>,
    original_offset: Option<i64>,
    pub original_key: Option<Cow<'a, str>>,
    original_timestamp: Option<Millis>,
    error_type: Option<&'a str>,
    error_message: Option<&'a str>,
    retry_count: Option<u32>,
    consumer_group: Option<&'a str>,
    first_fail_ts: Option<Millis>,
    /// The route's `mask` applies to what is shown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    #[serde(skip)]
    pub record: &'a Content,
}

#[derive(Serialize)]
pub struct WithPayload<'a> {
    #[serde(flatten)]
    row: &'a LetterRow<'a>,
    payload_base64: Option<String>,
}

impl<'a> LetterRow<'a> {
    /// It masks nothing. What is for people goes through `with_shown`.
    pub(in crate::dlt) fn new(letter @ Letter { metadata, .. }: &'a Letter, original: &'a Original) -> Self {
        let record = original.as_ref().unwrap_or(letter.stored);
        Self {
            id: letter.at.to_string(),
            state: letter.state,
            class: metadata.class.as_deref(),
            trace_id: letter.trace_id(),
            route: letter.route.map(|route| &*route.name),
            format: metadata.format,
            problem: original.as_ref().err().map(String::as_str),
            parked_at: letter.parked_at(),
            redrives: metadata.redrives,
            owner: metadata.owner.as_deref(),
            processor: metadata.processor.as_deref(),
            classifier: metadata.classifier.as_deref(),
            original_topic: metadata.topic.as_deref(),
            original_partition: metadata.partition,
            original_offset: metadata.offset,
            original_key: record.key().map(String::from_utf8_lossy),
            original_timestamp: metadata.timestamp.map(|timestamp| timestamp.millis),
            error_type: metadata.error_type.as_deref(),
            error_message: metadata.message.as_deref(),
            retry_count: metadata.attempts,
            consumer_group: metadata.group.as_deref(),
            first_fail_ts: metadata.first_failure_at,
            masked: false,
            record,
        }
    }

    pub fn with_payload(&self) -> WithPayload<'_> {
        WithPayload { row: self, payload_base64: self.record.value().map(|value| BASE64_STANDARD.encode(value)) }
    }
}
