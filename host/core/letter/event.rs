//! What `{dlt}.audit` holds besides skips: each action on a dead letter, a failing record or a route, and the opening of
//! each batch.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::LetterMetadata;
use super::audit::{KEY_BYTES, VALUE_BYTES};
use super::evidence::json;
use super::metadata::Text;
use crate::record::{Content, Millis, sha256};

pub const VERSION: u32 = 1;
/// Another system's evidence has no cap of its own.
const TEXT_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LetterState {
    Open,
    /// The dead letter was about to be sent, and nothing says whether it was.
    Uncertain,
    Redriven,
    Discarded,
    Quarantined,
    Skipped,
}

impl LetterState {
    pub const ALL: [Self; 6] =
        [Self::Open, Self::Uncertain, Self::Redriven, Self::Discarded, Self::Quarantined, Self::Skipped];

    pub fn name(self) -> &'static str {
        ["open", "uncertain", "redriven", "discarded", "quarantined", "skipped"][self as usize]
    }

    /// Returns whether somebody has yet to deal with the dead letter.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Open | Self::Uncertain)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditAction {
    #[default]
    Redrive,
    Discard,
    Quarantine,
    Skip,
    Batch,
    RetryNow,
    GiveUp,
    Pause,
    Resume,
    Deploy,
    Promote,
    Rollback,
    Reveal,
}

impl AuditAction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redrive => "redrive",
            Self::Discard => "discard",
            Self::Quarantine => "quarantine",
            Self::Skip => "skip",
            Self::Batch => "batch",
            Self::RetryNow => "retry-now",
            Self::GiveUp => "give-up",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Deploy => "deploy",
            Self::Promote => "promote",
            Self::Rollback => "rollback",
            Self::Reveal => "reveal",
        }
    }

    /// Such an action is about a failing record.
    pub fn is_retry_command(self) -> bool {
        matches!(self, Self::RetryNow | Self::GiveUp)
    }

    /// The events of such an action have no state and no batch, so they change no dead letter.
    pub fn is_stateless(self) -> bool {
        !matches!(self, Self::Redrive | Self::Discard | Self::Quarantine | Self::Skip | Self::Batch)
    }

    /// Returns the state in which the action leaves a dead letter.
    pub fn state(self) -> LetterState {
        match self {
            Self::Redrive => LetterState::Redriven,
            Self::Discard => LetterState::Discarded,
            Self::Quarantine => LetterState::Quarantined,
            Self::Skip => LetterState::Skipped,
            _ => LetterState::Open,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AuditStep {
    Intent,
    Done,
    /// Nothing was sent after all, and the dead letter is as it was.
    Undone,
}

/// An audit event records one action on a dead letter. Skips have the same field names, and parse as events too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEvent {
    pub version: u32,
    pub action: AuditAction,
    pub step: Option<AuditStep>,
    pub at: Millis,
    pub operator: Option<String>,
    pub principal: Option<String>,
    pub reason: Option<String>,
    pub batch: Option<String>,
    /// The id and the parking time identify the dead letter.
    pub id: Option<String>,
    pub parked_at: Option<Millis>,
    /// This is the offset of the previous event that the writer knew of. The event is void if another came between.
    pub after: Option<i64>,
    pub state: Option<LetterState>,
    pub new_id: Option<String>,
    pub fix: Option<String>,
    /// The cause says why the action was undone.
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
    /// This field and the next two describe the value that was sent or skipped.
    pub value_sha256: Option<String>,
    pub value_length: Option<usize>,
    pub value_base64: Option<String>,
    /// The key, the message and the value went through the route's `mask`, which had this fingerprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<String>,
    /// These four describe the release that was deployed, promoted or rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

/// These fields of an event decide a dead letter's state. They parse faster than a whole event.
#[derive(Deserialize)]
pub struct StateChange {
    pub version: u32,
    pub action: AuditAction,
    pub step: Option<AuditStep>,
    pub at: Millis,
    pub batch: Option<String>,
    pub id: Option<String>,
    pub parked_at: Option<Millis>,
    pub after: Option<i64>,
    pub state: Option<LetterState>,
}

/// A batch's first record pins its selection, for a run that resumes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BatchStart {
    pub version: u32,
    pub action: AuditAction,
    pub at: Millis,
    pub operator: String,
    pub batch: String,
    /// The fingerprint is a hash of the filters, the fix and the target.
    pub fingerprint: String,
    /// These were the end offsets of each topic's partitions.
    pub ends: BTreeMap<String, Vec<i64>>,
}

impl AuditEvent {
    pub const MAX_KEY_BYTES: usize = KEY_BYTES;

    pub fn about(self, metadata: &LetterMetadata, with_values: bool) -> Self {
        let capped = |text: &Text| text.as_deref().map(|text| text[..text.floor_char_boundary(TEXT_BYTES)].to_owned());
        let key = metadata.key.as_deref().filter(|_| with_values);
        Self {
            consumer_group: capped(&metadata.group),
            original_topic: capped(&metadata.topic),
            original_partition: metadata.partition,
            original_offset: metadata.offset,
            original_key: key.map(|key| String::from_utf8_lossy(&key[..key.len().min(KEY_BYTES)]).into()),
            original_timestamp: metadata.timestamp.map(|timestamp| timestamp.millis),
            class: capped(&metadata.class),
            error_type: capped(&metadata.error_type),
            // A service's answer may quote the record.
            error_message: capped(&metadata.message).filter(|_| with_values),
            retry_count: metadata.attempts,
            first_fail_ts: metadata.first_failure_at,
            redrives: metadata.redrives,
            owner: capped(&metadata.owner),
            processor: capped(&metadata.processor),
            classifier: capped(&metadata.classifier),
            traceparent: capped(&metadata.traceparent),
            ..self
        }
    }

    /// The new value itself is kept only if it differs, since the dead letter has the old one.
    pub fn with_change(self, before: Option<&[u8]>, after: Option<&[u8]>, with_values: bool) -> Self {
        let value_sha256_before = before.map(sha256);
        let is_changed = before != after;
        let kept = after.filter(|_| is_changed && with_values);
        Self {
            value_sha256: if is_changed { after.map(sha256) } else { value_sha256_before.clone() },
            value_sha256_before,
            value_length: after.map(<[u8]>::len),
            value_base64: kept.map(Self::encoded_value),
            ..self
        }
    }

    /// Returns as much of a value as an event keeps.
    pub fn encoded_value(value: &[u8]) -> String {
        BASE64_STANDARD.encode(&value[..value.len().min(VALUE_BYTES)])
    }

    /// The event is about a whole route, so its key is that of no dead letter.
    pub fn route_record(&self) -> Content {
        self.record(&format!("route/{}", self.consumer_group.as_deref().unwrap_or_default()))
    }

    pub fn record(&self, identity: &str) -> Content {
        Content::new(Some(identity.as_bytes()), Some(&json(self)), [])
    }

    /// The texts are capped like a dead letter's, and the key is that of no dead letter.
    pub fn retry_command_record(&self, with_values: bool) -> Content {
        let key = format!("retry/{}", self.consumer_group.as_deref().unwrap_or_default());
        self.clone().about(&LetterMetadata::of_event(self), with_values).record(&key)
    }
}

impl BatchStart {
    pub const KEY_PREFIX: &str = "batch/";

    pub fn record(&self) -> Content {
        Content::new(Some(format!("{}{}", Self::KEY_PREFIX, self.batch).as_bytes()), Some(&json(self)), [])
    }
}
