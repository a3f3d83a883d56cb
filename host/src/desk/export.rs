//! A letter as a line that a person can edit, and such a line read back.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Id, Row};
use crate::record::{Content, Header};

type Object = Map<String, Value>;

#[derive(Serialize)]
pub struct Line<'a> {
    #[serde(flatten)]
    row: &'a Row<'a>,
    #[serde(flatten)]
    record: Object,
}

/// What an edited line says of its record. It may leave out the key and the headers.
pub struct Edit {
    pub id: Id,
    pub value: Option<Vec<u8>>,
    key: Option<Option<Vec<u8>>>,
    headers: Option<Content>,
}

impl<'a> Line<'a> {
    pub fn new(row: &'a Row) -> Self {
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

/// As text where that loses nothing, and otherwise as `NAME_base64`.
pub fn field(name: &str, bytes: Option<&[u8]>) -> (String, Value) {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => (name.into(), text.into()),
        Err(bytes) => (format!("{name}_base64"), BASE64_STANDARD.encode(bytes).into()),
    }
}

impl Edit {
    pub fn read(mut line: Object) -> Result<Self> {
        let id = line.get("id").and_then(Value::as_str).context("it has no `id`; keep that of the export")?;
        let id = id.parse().map_err(anyhow::Error::msg)?;
        let value = take(&mut line, "value")?
            .context("it has no `value`; edit the lines of `nixie dlt export`, with null for a tombstone")?;
        let headers = line.remove("headers").map(read_headers).transpose().context("`headers`")?;
        Ok(Self { id, value, key: take(&mut line, "key")?, headers })
    }

    pub fn check_against(&self, original: &Content) -> Result<()> {
        let is_same_key = self.key.as_ref().is_none_or(|key| key.as_deref() == original.key());
        ensure!(is_same_key, "the file changes its key, which would break its order; restore the key");
        let are_same_headers = self.headers.as_ref().is_none_or(|edited| edited.headers().eq(original.headers()));
        ensure!(are_same_headers, "the file changes its headers, and only the value can be fixed; restore them");
        Ok(())
    }
}

fn read_headers(list: Value) -> Result<Content> {
    let read = |mut header: Object| Ok((take(&mut header, "name")?.flatten(), take(&mut header, "value")?.flatten()));
    let pairs: Vec<_> = serde_json::from_value::<Vec<Object>>(list)?.into_iter().map(read).collect::<Result<_>>()?;
    let headers =
        pairs.iter().map(|(name, value)| Header { name: name.as_deref().unwrap_or_default(), value: value.as_deref() });
    Ok(Content::new(None, None, headers))
}

/// The outer `None` is a field that is absent.
fn take(line: &mut Object, name: &str) -> Result<Option<Option<Vec<u8>>>> {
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
