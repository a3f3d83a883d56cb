//! Why a fix gave no new value.

use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::registry::DecodeError;

#[derive(Debug, thiserror::Error)]
pub enum FixError {
    #[error(transparent)]
    Jq(#[from] JqError),
    #[error(transparent)]
    Pipe(#[from] PipeError),
    #[error(transparent)]
    Schema(#[from] DecodeError),
    #[error("its value names no schema, so it has no `value_json`; give the new value as `value`")]
    NotFramed,
    #[error("the file changes its value both as bytes and in `value_json`; restore one")]
    EditedTwice,
    #[error("the file changes its key, which would break its order; restore the key")]
    KeyEdited,
    #[error("the file changes its headers, and only the value can be fixed; restore them")]
    HeadersEdited,
    #[error(
        "the new value has a `[masked:…]` that stands for nothing there; keep each one as it was shown, with its quotes, \
         or replace it whole"
    )]
    StrayMarker,
    /// This is another error, without what it has quoted of a masked value.
    #[error("{0}")]
    Masked(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The worker process sends these to its parent as JSON.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum JqError {
    #[error("jq cannot import modules; write the whole expression")]
    Imports,
    #[error("jq: expected {expected} at {at}; fix the expression")]
    Syntax { expected: String, at: String },
    #[error("jq: there is no {kind} `{name}`; fix the expression")]
    Undefined { kind: String, name: String },
    #[error("its value is not JSON ({cause})")]
    NotJson { cause: String },
    #[error("jq gives no result; end a `select` with `// .`")]
    NoResult,
    #[error("jq gives several results; make it give one")]
    SeveralResults,
    #[error("jq gives a result that is not JSON: {cause}")]
    ResultNotJson { cause: String },
    #[error("jq gives over 100 MB; fix the expression")]
    ResultTooLarge,
    #[error("jq fails: {cause}")]
    Failed { cause: String },
    #[error("jq cannot start its process: {cause}")]
    NotStarted { cause: String },
    #[error("jq crashes, as it does when it recurses too deeply; fix the expression")]
    Crashed,
    #[error("jq fails inside jaq; write the expression another way")]
    Panicked,
    #[error("jq does not end; fix the expression")]
    Timeout,
    #[error("jq takes over {limit_mib} MiB of memory; fix the expression")]
    OutOfMemory { limit_mib: usize },
}

#[derive(Debug, thiserror::Error)]
pub enum PipeError {
    #[error("pipe cannot start `sh`: {0}")]
    NotStarted(std::io::Error),
    #[error("pipe writes over 100 MB; fix the command")]
    OutputTooLarge,
    #[error("pipe does not end in 30 s; fix the command")]
    Timeout,
    #[error("pipe ends with {status}{}{stderr}", if .stderr.is_empty() { "" } else { ": " })]
    Failed { status: ExitStatus, stderr: String },
    #[error("pipe writes nothing; have it write the new value to stdout")]
    NoOutput,
}
