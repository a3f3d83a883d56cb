//! The ways to give a dead letter a new value.

mod edit;
mod error;
mod jq;
mod pipe;
mod worker;

use std::collections::BTreeMap;
use std::time::Duration;

pub use edit::Edit;
pub use error::{FixError, JqError, PipeError};
pub use worker::{EnvAccess, Jq, WORKER_COMMAND, work};

use super::RecordId;
use edit::Unmasker;

use crate::masking::{Masker, has_marker, has_masked_text};
use crate::record::{Content, sha256};
use crate::registry::{Frame, Part, Registry};

/// A fix may take this long for each value.
pub(super) const FIX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_VALUE_BYTES: u64 = 100_000_000;

pub enum Fix {
    None,
    Jq(Jq),
    Pipe(String),
    From(BTreeMap<RecordId, Edit>),
    /// Every dead letter gets this value.
    Value(Vec<u8>),
    /// Every dead letter gets this JSON, under its own schema.
    Json(String),
}

impl Fix {
    /// Describes the fix for the audit. A batch's fingerprint includes this text, so it must not change.
    pub fn description(&self) -> Option<String> {
        Some(match self {
            Self::None => return None,
            Self::Jq(jq) => format!("jq {}", jq.expression),
            Self::Pipe(command) => format!("pipe {command}"),
            // The hash is of the edits, so that a batch resumes however the file was saved meanwhile.
            Self::From(edits) => {
                let line = |(id, edit): (_, &Edit)| {
                    let value = edit.value.as_ref().and_then(Option::as_deref).map(sha256).unwrap_or_default();
                    let json = edit.value_json.as_ref().map(|json| format!(" {}", sha256(json.as_bytes())));
                    format!("{id} {value}{}\n", json.unwrap_or_default())
                };
                format!("file sha256:{}", sha256(String::from_iter(edits.iter().map(line)).as_bytes()))
            }
            Self::Value(value) => format!("edit sha256:{}", sha256(value)),
            Self::Json(json) => format!("edit as JSON sha256:{}", sha256(json.as_bytes())),
        })
    }

    /// Returns `None` if the value stays as it is. An expression or a command leaves a tombstone alone.
    ///
    /// Those two get the true value. A person has edited a masked one, whose hidden parts are put back.
    pub fn apply(
        &self,
        id: &RecordId,
        original: &Content,
        registry: &Registry,
        masker: Option<&Masker>,
    ) -> Result<Option<Content>, FixError> {
        let unmasked = Unmasker { masker, original, registry };
        let value = match (self, original.value()) {
            (Self::From(edits), _) => edits[id].unmasked(&unmasked).value_for(original, registry)?,
            (Self::Json(json), _) => Some(encode(unmasked.json(json).as_bytes(), original, registry)?),
            (Self::Value(value), _) => Some(unmasked.value(value)),
            (Self::None, _) | (_, None) => return Ok(None),
            (Self::Pipe(command), Some(value)) => Some(pipe::pipe(command, value)?),
            (Self::Jq(jq), Some(value)) => Some(match registry.decode_blocking(original, Part::Value)? {
                Some(json) => encode(&jq.apply(json.as_bytes())?, original, registry)?,
                None => jq.apply(value)?,
            }),
        };
        let has_mask =
            |value: Option<&[u8]>| value.is_some_and(if masker.is_some() { has_masked_text } else { has_marker });
        if has_mask(value.as_deref()) && !has_mask(original.value()) {
            return Err(FixError::StrayMarker);
        }
        Ok((value.as_deref() != original.value())
            .then(|| Content::new(original.key(), value.as_deref(), original.headers())))
    }
}

/// Returns the value for this JSON, under the original's schema and in its frame.
fn encode(json: &[u8], original: &Content, registry: &Registry) -> Result<Vec<u8>, FixError> {
    Ok(registry.encode_blocking(&Frame::of(original, Part::Value).ok_or(FixError::NotFramed)?, json)?)
}
