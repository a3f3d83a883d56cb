//! A dead letter as a line that a person can edit, and the way back.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Decoded, LetterRow};
use crate::record::{Content, Header};

type Object = Map<String, Value>;

#[derive(Serialize)]
pub struct ExportLine<'a> {
    #[serde(flatten)]
    row: &'a LetterRow<'a>,
    #[serde(flatten)]
    record: Object,
    #[serde(flatten)]
    pub decoded: Decoded,
}

impl<'a> ExportLine<'a> {
    pub fn new(row: &'a LetterRow, decoded: Decoded) -> Self {
        let headers = ("headers".into(), headers(row.record.headers()));
        Self {
            row,
            record: [field("key", row.record.key()), field("value", row.record.value()), headers].into_iter().collect(),
            decoded,
        }
    }
}

pub fn headers<'h>(headers: impl Iterator<Item = Header<'h>>) -> Value {
    headers.map(|it| Object::from_iter([field("name", Some(it.name)), field("value", it.value)])).collect()
}

/// Returns the field as text if that loses nothing, and otherwise as `NAME_base64`.
pub fn field(name: &str, bytes: Option<&[u8]>) -> (String, Value) {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => (name.into(), text.into()),
        Err(bytes) => (format!("{name}_base64"), BASE64_STANDARD.encode(bytes).into()),
    }
}

pub fn read_headers(list: Value) -> Result<Content> {
    let read = |mut header: Object| {
        Ok((take_field(&mut header, "name")?.flatten(), take_field(&mut header, "value")?.flatten()))
    };
    let pairs: Vec<_> = serde_json::from_value::<Vec<Object>>(list)?.into_iter().map(read).collect::<Result<_>>()?;
    let headers =
        pairs.iter().map(|(name, value)| Header { name: name.as_deref().unwrap_or_default(), value: value.as_deref() });
    Ok(Content::new(None, None, headers))
}

/// The outer `None` is a field that is absent.
pub fn take_field(line: &mut Object, name: &str) -> Result<Option<Option<Vec<u8>>>> {
    Ok(match (line.remove(name), line.remove(&format!("{name}_base64"))) {
        (None, None) => None,
        (Some(Value::Null), None) => Some(None),
        (Some(Value::String(text)), None) => Some(Some(text.into())),
        (None, Some(Value::String(text))) => {
            Some(Some(BASE64_STANDARD.decode(text).with_context(|| format!("`{name}_base64` is not padded base64"))?))
        }
        (Some(_), Some(_)) => bail!("it has `{name}` and `{name}_base64`; keep one"),
        // Writing it out again here could change its numbers and its order.
        _ => bail!("`{name}` is not a string; write it as one, as jq's `tojson` does"),
    })
}
