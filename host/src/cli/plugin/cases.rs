//! The input of `nixie plugin try`: records and failures, one to a line.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::cli::lines::{Lines, parse_object};
use crate::record::{Class, Content, Failure, Header, Origin, Record, Redrive, Timestamp};

pub const MAX_BYTES: u64 = 64 << 20;

pub struct TestCase {
    pub line: usize,
    pub record: Arc<Record>,
    pub attempt: u32,
    /// If a failure is given, only the classifier runs.
    pub failure: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CaseJson {
    key: Option<Box<RawValue>>,
    key_base64: Option<String>,
    value: Option<Box<RawValue>>,
    value_base64: Option<String>,
    headers: BTreeMap<String, Option<String>>,
    topic: Option<Arc<str>>,
    partition: i32,
    offset: Option<i64>,
    timestamp: Option<i64>,
    attempt: Option<NonZeroU32>,
    redrives: u32,
    failure: Option<FailureJson>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FailureJson {
    error_type: String,
    #[serde(default)]
    message: String,
    hint: Option<Class>,
    retry_after_ms: Option<u32>,
    #[serde(default)]
    details: BTreeMap<String, String>,
}

/// With `is_raw`, each line is a record's value.
pub fn parse(lines: &Lines, is_raw: bool, topic: &str) -> Result<Vec<TestCase>> {
    let mut offsets = 0..;
    lines.parse("case", |line, text| {
        let hint = |error: anyhow::Error| match error.to_string() {
            error if error.starts_with("invalid") => anyhow!("{error}; correct the field that has it"),
            error => anyhow!("{error}; or add --raw, if each line is a record's value"),
        };
        let given = match is_raw {
            true => CaseJson { value: Some(to_raw_value(text)?), ..CaseJson::default() },
            false => parse_object(text).map_err(hint)?,
        };
        given.into_case(line, topic, offsets.next().unwrap_or_default())
    })
}

impl CaseJson {
    fn into_case(self, line: usize, topic: &str, offset: i64) -> Result<TestCase> {
        let key = bytes("key", self.key, self.key_base64)?;
        let value = bytes("value", self.value, self.value_base64)?;
        let headers = self.headers.iter();
        let headers =
            headers.map(|(name, value)| Header { name: name.as_bytes(), value: value.as_deref().map(str::as_bytes) });
        let origin = Origin {
            topic: self.topic.unwrap_or_else(|| topic.into()),
            partition: self.partition,
            offset: self.offset.unwrap_or(offset),
            timestamp: self.timestamp.map(|millis| Timestamp { millis, log_append: false }),
        };
        let redrive = Redrive::counted(self.redrives);
        let record =
            Record { redrive, ..Record::fresh(origin, Content::new(key.as_deref(), value.as_deref(), headers)) };
        let failure = self.failure.map(|FailureJson { error_type, message, hint, retry_after_ms, details }| Failure {
            error_type,
            message,
            hint,
            retry_after: retry_after_ms.map(Into::into),
            details: details.into_iter().collect(),
            backtrace: None,
            overload: None,
            is_outcome_unknown: false,
        });
        Ok(TestCase { line, record: Arc::new(record), attempt: self.attempt.map_or(1, NonZeroU32::get), failure })
    }
}

/// A string stands for its text, and any other JSON for itself, as it is written.
fn bytes(field: &str, plain: Option<Box<RawValue>>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    Ok(match (plain.as_deref().map(RawValue::get), base64) {
        (None, None) => None,
        (None, Some(text)) => {
            Some(BASE64_STANDARD.decode(text).with_context(|| format!("`{field}_base64` is not padded base64"))?)
        }
        (Some(_), Some(_)) => bail!("it has `{field}` and `{field}_base64`; keep one"),
        (Some(json), None) if json.starts_with('"') => Some(serde_json::from_str::<String>(json)?.into()),
        (Some(json), None) => Some(without_spaces(json)),
    })
}

/// Expected results hold forwarded values in this compact form.
fn without_spaces(json: &str) -> Vec<u8> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_kept = |byte: &u8| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(is_kept).collect()
}
