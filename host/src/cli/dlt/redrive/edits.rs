//! Reads the edited export that `redrive --from` takes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use crate::cli::dlt::selection::record_id;
use crate::cli::lines::{self, Lines};
use crate::dlt::RecordId;
use crate::dlt::fix::Edit;
use crate::dlt::view::export::{read_headers, take_field};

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
    let mut json = |name| match line.remove(name) {
        Some(Value::String(json)) => Ok(Some(json)),
        Some(_) => bail!("`{name}` is not a string; write it as one, as jq's `tojson` does"),
        None => Ok(None),
    };
    let (key_json, value_json) = (json("key_json")?, json("value_json")?);
    let value = take_field(&mut line, "value")?;
    ensure!(
        value.is_some() || value_json.is_some(),
        "it has no `value`; edit the lines of `nixie dlt export`, with null for a tombstone"
    );
    let headers = line.remove("headers").map(read_headers).transpose().context("`headers`")?;
    Ok((id, Edit { value, value_json, key: take_field(&mut line, "key")?, key_json, headers }))
}
