//! What `{dlt}.audit` holds besides skips: each action on a letter, and the opening of each batch.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::LetterMetadata;
use super::audit::{KEY_BYTES, VALUE_BYTES};
use super::evidence::json;
use super::facts::Text;
use crate::record::{Content, Millis, sha256};

pub const VERSION: u32 = 1;
/// Another system's evidence has no cap of its own.
const TEXT_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    /// It was about to be sent, and nothing says whether it was.
    Uncertain,
    Redriven,
    Discarded,
    Quarantined,
    Skipped,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Open, Self::Uncertain, Self::Redriven, Self::Discarded, Self::Quarantined, Self::Skipped];

    pub fn name(self) -> &'static str {
        ["open", "uncertain", "redriven", "discarded", "quarantined", "skipped"][self as usize]
    }

    /// Somebody has yet to deal with it.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Open | Self::Uncertain)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Redrive,
    Discard,
    Quarantine,
    Skip,
    Batch,
}

impl Action {
    pub fn name(self) -> &'static str {
        ["redrive", "discard", "quarantine", "skip", "batch"][self as usize]
    }

    /// What it makes of a letter.
    pub fn state(self) -> State {
        [State::Redriven, State::Discarded, State::Quarantined, State::Skipped, State::Open][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Intent,
    Done,
    /// Nothing was sent after all, and the letter is as it was.
    Undone,
}

/// It reads skips too, which share the names of their fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub version: u32,
    pub action: Action,
    pub step: Option<Step>,
    pub at: Millis,
    pub operator: Option<String>,
    pub principal: Option<String>,
    pub reason: Option<String>,
    pub batch: Option<String>,
    /// The letter's place and parking time.
    pub id: Option<String>,
    pub parked_at: Option<Millis>,
    /// The offset of the letter's last event, as the writer knew it. The event is void if another came between.
    pub after: Option<i64>,
    pub state: Option<State>,
    pub new_id: Option<String>,
    pub fix: Option<String>,
    /// Why it was undone.
    pub cause: Option<String>,
    pub consumer_group: Option<String>,
    pub original_topic: Option<String>,
    pub original_partition: Option<i32>,
    pub original_offset: Option<i64>,
    pub original_key: Option<String>,
    pub original_timestamp: Option<Millis>,
    pub class: Option<String>,
    pub error_type: Option<String>,
    pub error_message: Option<String>,
    pub retry_count: Option<u32>,
    pub first_fail_ts: Option<Millis>,
    pub redrives: u32,
    pub owner: Option<String>,
    pub processor: Option<String>,
    pub classifier: Option<String>,
    pub traceparent: Option<String>,
    pub trace_ids: Vec<String>,
    pub value_sha256_before: Option<String>,
    /// With the two below: the value that was sent, or skipped.
    pub value_sha256: Option<String>,
    pub value_length: Option<usize>,
    pub value_base64: Option<String>,
}

/// All that decides a letter's state, for reading many events.
#[derive(Deserialize)]
pub struct Mark {
    pub version: u32,
    pub action: Action,
    pub step: Option<Step>,
    pub at: Millis,
    pub batch: Option<String>,
    pub parked_at: Option<Millis>,
    pub after: Option<i64>,
    pub state: Option<State>,
}

/// It fixes a batch's selection, for a run that resumes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub version: u32,
    pub action: Action,
    pub at: Millis,
    pub operator: String,
    pub batch: String,
    /// Of the filters, the fix and the target.
    pub fingerprint: String,
    /// Where each topic's partitions ended.
    pub ends: BTreeMap<String, Vec<i64>>,
}

impl Event {
    pub fn about(self, facts: &LetterMetadata, with_values: bool) -> Self {
        let capped = |text: &Text| text.as_deref().map(|text| text[..text.floor_char_boundary(TEXT_BYTES)].to_owned());
        let key = facts.key.as_deref().filter(|_| with_values);
        Self {
            consumer_group: capped(&facts.group),
            original_topic: capped(&facts.topic),
            original_partition: facts.partition,
            original_offset: facts.offset,
            original_key: key.map(|key| String::from_utf8_lossy(&key[..key.len().min(KEY_BYTES)]).into()),
            original_timestamp: facts.timestamp.map(|timestamp| timestamp.millis),
            class: capped(&facts.class),
            error_type: capped(&facts.error_type),
            error_message: capped(&facts.message),
            retry_count: facts.attempts,
            first_fail_ts: facts.first_failure_at,
            redrives: facts.redrives,
            owner: capped(&facts.owner),
            processor: capped(&facts.processor),
            classifier: capped(&facts.classifier),
            traceparent: capped(&facts.traceparent),
            ..self
        }
    }

    /// The new value itself is kept only if it differs, since the letter has the old one.
    pub fn with_change(self, before: Option<&[u8]>, after: Option<&[u8]>, with_values: bool) -> Self {
        let (value_sha256_before, is_changed) = (before.map(sha256), before != after);
        let kept = after.filter(|_| is_changed && with_values);
        Self {
            value_sha256: if is_changed { after.map(sha256) } else { value_sha256_before.clone() },
            value_sha256_before,
            value_length: after.map(<[u8]>::len),
            value_base64: kept.map(|value| BASE64_STANDARD.encode(&value[..value.len().min(VALUE_BYTES)])),
            ..self
        }
    }

    pub fn record(&self, identity: &str) -> Content {
        Content::new(Some(identity.as_bytes()), Some(&json(self)), [])
    }
}

impl Opening {
    pub fn record(&self) -> Content {
        Content::new(Some(format!("batch/{}", self.batch).as_bytes()), Some(&json(self)), [])
    }
}
