//! A letter as one flat row, with the same names for every format.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::originals::Original;
use super::{Desk, Letter};
use crate::letter::State;
use crate::record::{Content, Millis};

#[derive(Serialize)]
pub struct Row<'a> {
    pub id: String,
    pub state: State,
    pub class: Option<&'a str>,
    pub trace_id: Option<String>,
    route: Option<&'a str>,
    pub format: &'static str,
    /// Why the original record cannot be had. The key and the value are then the letter's.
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
    #[serde(skip)]
    pub record: &'a Content,
}

#[derive(Serialize)]
pub struct WithPayload<'a> {
    #[serde(flatten)]
    row: &'a Row<'a>,
    payload_base64: Option<String>,
}

impl<'a> Row<'a> {
    pub fn new(desk: &Desk, letter @ Letter { facts, .. }: &'a Letter, original: &'a Original) -> Self {
        let record = original.as_ref().unwrap_or(letter.stored);
        Self {
            id: letter.at.to_string(),
            state: letter.state,
            class: facts.class.as_deref(),
            trace_id: desk.trace_id(letter),
            route: letter.route.map(|route| &*route.name),
            format: facts.format,
            problem: original.as_ref().err().map(String::as_str),
            parked_at: letter.parked_at(),
            redrives: facts.redrives,
            owner: facts.owner.as_deref(),
            processor: facts.processor.as_deref(),
            classifier: facts.classifier.as_deref(),
            original_topic: facts.topic.as_deref(),
            original_partition: facts.partition,
            original_offset: facts.offset,
            original_key: record.key().map(String::from_utf8_lossy),
            original_timestamp: facts.timestamp.map(|timestamp| timestamp.millis),
            error_type: facts.error_type.as_deref(),
            error_message: facts.message.as_deref(),
            retry_count: facts.attempts,
            consumer_group: facts.group.as_deref(),
            first_fail_ts: facts.first_failure_at,
            record,
        }
    }

    pub fn with_payload(&self) -> WithPayload<'_> {
        WithPayload { row: self, payload_base64: self.record.value().map(|value| BASE64_STANDARD.encode(value)) }
    }
}
