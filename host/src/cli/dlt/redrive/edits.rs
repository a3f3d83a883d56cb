//! Reads the edited export that `redrive --from` takes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::cli::dlt::selection::record_id;
use crate::cli::lines::{self, Lines};
use crate::dlt::RecordId;
use crate::dlt::fix::Edit;
use crate::record::{Content, Header};

const MAX_FILE_BYTES: u64 = 512 << 20;

type Object = Map<String, Value>;

pub fn read_edits(path: &Path) -> Result<BTreeMap<RecordId, Edit>> {
    let mut edits = BTreeMap::new();
    Lines::read(path, MAX_FILE_BYTES)?.parse("dead letter", |_, line| {
        let (id, edit) = read_edit(lines::object(line)?)?;
        ensure!(!edits.contains_key(&id), "{id} is in the file twice; keep one line");
        edits.insert(id, edit);
        Ok(())
    })?;
    Ok(edits)
}

fn read_edit(mut line: Object) -> Result<(RecordId, Edit)> {
    let id = line.get("id").and_then(Value::as_str).context("it has no `id`; keep that of the export")?;
    let id = record_id(id).map_err(anyhow::Error::msg)?;
    let value = take(&mut line, "value")?
        .context("it has no `value`; edit the lines of `nixie dlt export`, with null for a tombstone")?;
    let headers = line.remove("headers").map(read_headers).transpose().context("`headers`")?;
    Ok((id, Edit { value, key: take(&mut line, "key")?, headers }))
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
