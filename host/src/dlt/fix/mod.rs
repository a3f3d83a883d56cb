//! The ways to give a dead letter a new value.

mod error;
mod jq;
mod pipe;
mod worker;

use std::collections::BTreeMap;
use std::time::Duration;

pub use error::{FixError, JqError, PipeError};
pub use worker::{EnvAccess, Jq, WORKER_COMMAND, work};

use super::RecordId;

use crate::record::{Content, sha256};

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
}

/// An edit is what one line of an edited export says of its record.
pub struct Edit {
    pub value: Option<Vec<u8>>,
    /// The line may leave out the key and the headers. If it has them, they must be the original's.
    pub key: Option<Option<Vec<u8>>>,
    pub headers: Option<Content>,
}

impl Edit {
    fn check_against(&self, original: &Content) -> Result<(), FixError> {
        if self.key.as_ref().is_some_and(|key| key.as_deref() != original.key()) {
            return Err(FixError::KeyEdited);
        }
        if self.headers.as_ref().is_some_and(|edited| !edited.headers().eq(original.headers())) {
            return Err(FixError::HeadersEdited);
        }
        Ok(())
    }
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
                    format!("{id} {}\n", edit.value.as_deref().map(sha256).unwrap_or_default())
                };
                format!("file sha256:{}", sha256(String::from_iter(edits.iter().map(line)).as_bytes()))
            }
            Self::Value(value) => format!("edit sha256:{}", sha256(value)),
        })
    }

    /// Returns `None` if the value stays as it is. An expression or a command leaves a tombstone alone.
    pub fn apply(&self, id: &RecordId, original: &Content) -> Result<Option<Content>, FixError> {
        let value = match (self, original.value()) {
            (Self::From(edits), _) => {
                edits[id].check_against(original)?;
                edits[id].value.clone()
            }
            (Self::Value(value), _) => Some(value.clone()),
            (Self::None, _) | (_, None) => return Ok(None),
            (Self::Pipe(command), Some(value)) => Some(pipe::pipe(command, value)?),
            (Self::Jq(jq), Some(value)) => Some(jq.apply(value)?),
        };
        Ok((value.as_deref() != original.value())
            .then(|| Content::new(original.key(), value.as_deref(), original.headers())))
    }
}
