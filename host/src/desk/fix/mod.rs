//! The ways to give a letter a new value.

mod jq;
mod pipe;
mod worker;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

pub use worker::{Jq, Variables, WORKER_COMMAND, work};

use super::Id;
use super::export::Edit;
use crate::record::{Content, sha256};

/// For each value.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
const MAX_VALUE_BYTES: u64 = 100_000_000;

pub enum Fix {
    None,
    Jq(Jq),
    Pipe(String),
    From(BTreeMap<Id, Edit>),
    /// The same for every letter.
    Value(Vec<u8>),
}

impl Fix {
    /// For the audit.
    pub fn description(&self) -> Option<String> {
        Some(match self {
            Self::None => return None,
            Self::Jq(jq) => format!("jq {}", jq.expression),
            Self::Pipe(command) => format!("pipe {command}"),
            // Of what it says, so that a batch resumes however the file was saved meanwhile.
            Self::From(edits) => {
                let line = |(id, edit): (_, &Edit)| {
                    format!("{id} {}\n", edit.value.as_deref().map(sha256).unwrap_or_default())
                };
                format!("file sha256:{}", sha256(String::from_iter(edits.iter().map(line)).as_bytes()))
            }
            Self::Value(value) => format!("edit sha256:{}", sha256(value)),
        })
    }

    /// `None` if the value stays as it is. A tombstone has nothing for an expression or a command to work on.
    pub fn apply(&self, id: &Id, original: &Content) -> Result<Option<Content>> {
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
