//! A dead letter as a line that a person can edit.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::LetterRow;
use crate::record::Header;

type Object = Map<String, Value>;

#[derive(Serialize)]
pub struct ExportLine<'a> {
    #[serde(flatten)]
    row: &'a LetterRow<'a>,
    #[serde(flatten)]
    record: Object,
}

impl<'a> ExportLine<'a> {
    pub fn new(row: &'a LetterRow) -> Self {
        let headers = ("headers".into(), headers(row.record.headers()));
        Self {
            row,
            record: [field("key", row.record.key()), field("value", row.record.value()), headers].into_iter().collect(),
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
