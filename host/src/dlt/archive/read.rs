//! Reads an archive back, each row as the dead letter that it was made from.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use super::{files, table};
use crate::dlt::RecordId;
use crate::dlt::view::export;
use crate::letter::LetterState;
use crate::record::{Content, Millis, Origin, Timestamp};

/// What a row says besides the dead letter's own bytes.
#[derive(Clone)]
pub struct ArchivedFacts {
    pub identity: String,
    /// The dead letter had this state when it was archived.
    pub state: LetterState,
    /// This says why the row lacks the original record.
    pub problem: Option<String>,
}

#[derive(Deserialize)]
struct Row {
    letter: String,
    id: String,
    parked_at: Option<Millis>,
    state: LetterState,
    format: String,
    problem: Option<String>,
    headers: String,
    key_base64: Option<String>,
    payload_base64: Option<String>,
    stored_key_base64: Option<String>,
    stored_value_base64: Option<String>,
}

/// An overflowed dead letter has its whole value again. Skipped records are left out: the audit topic has those.
pub fn each_letter(
    folder: &Path,
    mut each: impl FnMut(&Origin, &Content, &ArchivedFacts) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    let paths = files(folder)
        .with_context(|| format!("cannot read {}; name the folder of `nixie dlt archive`", folder.display()))?;
    ensure!(!paths.is_empty(), "{} has no archive; name the folder of `nixie dlt archive`", folder.display());
    for path in paths {
        let mut read = || {
            for row in table::rows(File::open(&path)?)? {
                let row: Row = serde_json::from_value(Value::Object(row?))?;
                if row.format != "audit" && row.visit(&mut each)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            anyhow::Ok(ControlFlow::Continue(()))
        };
        if read()
            .map_err(|error| anyhow!("cannot read {}: {error}; move it out of the archive", path.display()))?
            .is_break()
        {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

impl Row {
    fn visit(self, each: impl FnOnce(&Origin, &Content, &ArchivedFacts) -> ControlFlow<()>) -> Result<ControlFlow<()>> {
        let decode = |text: Option<String>| text.map(|text| BASE64_STANDARD.decode(text)).transpose();
        let key = decode(self.stored_key_base64.or(self.key_base64))?;
        let value = decode(self.stored_value_base64.or(self.payload_base64))?;
        let headers = export::read_headers(serde_json::from_str(&self.headers)?)?;
        let RecordId { topic, partition, offset } = self.id.parse().map_err(anyhow::Error::msg)?;
        let timestamp = self.parked_at.map(|millis| Timestamp { millis, log_append: false });
        Ok(each(
            &Origin { topic, partition, offset, timestamp },
            &Content::new(key.as_deref(), value.as_deref(), headers.headers()),
            &ArchivedFacts { identity: self.letter, state: self.state, problem: self.problem },
        ))
    }
}
