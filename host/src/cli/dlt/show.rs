//! `nixie dlt show`.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::audit;
use super::selection::{ScopeOptions, record_id};
use crate::cli::output::{print, print_json, quoted, table, time};
use crate::dlt::view::{LetterDetail, LetterRow, Visibility, with_detail};
use crate::dlt::{Letter, RecordId, Scanner};
use crate::letter::LetterState;

#[derive(clap::Args)]
pub struct Options {
    /// As topic:partition:offset
    #[arg(value_parser = record_id)]
    id: RecordId,
    /// Print it as JSON: the line of an export, with `trace_url`, `stack`, `details` and `history`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: ScopeOptions,
}

pub fn show(config: &Path, Options { id, json, scope }: &Options) -> Result<()> {
    let mut scanner = Scanner::new(&scope.open_for(config, Some(id))?);
    with_detail(&mut scanner, id, Visibility::Usual, |letter, row, detail| {
        Ok(if *json { print_json(detail) } else { print_text(letter, row, detail) }?)
    })?;
    Ok(())
}

fn print_text(letter @ Letter { metadata, .. }: &Letter, row: &LetterRow, detail: &LetterDetail) -> Result<()> {
    let text = |text: &Option<std::borrow::Cow<str>>| text.as_deref().map(String::from);
    let known = |part: Option<String>| part.unwrap_or_else(|| "?".into());
    let origin =
        [text(&metadata.topic), metadata.partition.map(|it| it.to_string()), metadata.offset.map(|it| it.to_string())];
    let is_cut = letter.state == LetterState::Skipped;
    let decoded = &detail.line.decoded;
    let fields = [
        ("State", Some(letter.state.name().into())),
        ("Problem", row.problem.map(String::from)),
        ("Route", letter.route.map(|route| route.name.clone())),
        ("Group", text(&metadata.group)),
        ("Owner", text(&metadata.owner)),
        ("Origin", origin.iter().any(Option::is_some).then(|| origin.map(known).join(":"))),
        ("Produced", metadata.timestamp.map(|timestamp| time(timestamp.millis))),
        ("First failed", metadata.first_failure_at.map(time)),
        ("Parked", letter.parked_at().map(time)),
        ("Attempts", metadata.attempts.map(|attempts| attempts.to_string())),
        ("Redrives", (metadata.redrives > 0).then(|| metadata.redrives.to_string())),
        ("Class", text(&metadata.class)),
        ("Error type", text(&metadata.error_type)),
        ("Message", text(&metadata.message)),
        ("Details", detail.details.as_ref().and_then(without_empty_fields).map(|details| details.to_string())),
        ("Processor", text(&metadata.processor)),
        ("Classifier", text(&metadata.classifier)),
        ("Trace", detail.trace_url.clone().or(row.trace_id.clone())),
        ("Format", Some(row.format.into())),
        ("Masked", row.masked.then(|| "--reveal REASON shows all, and is audited".into())),
        ("Schema", decoded.schema_id.clone()),
        ("Not decoded", decoded.schema_problem.clone()),
        ("Key", Some(bytes(decoded.key_json.as_deref().map(str::as_bytes).or(row.record.key())))),
    ];
    print(table(["Letter", &row.id], fields.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))))?;
    // Headers are not printed as a table, which would pad each of thousands to the longest.
    let headers =
        Vec::from_iter(row.record.headers().map(|it| format!("{}: {}", bytes(Some(it.name)), bytes(it.value))));
    if !headers.is_empty() {
        print(format_args!("\nHeaders:\n{}", indented(&headers.join("\n"))))?;
    }
    if !detail.history.is_empty() {
        print(format_args!("\n{}", table(audit::HEAD, detail.history.iter().map(|past| audit::cells(&past.event)))))?;
    }
    if let Some(stack) = &detail.stack {
        print(format_args!("\nStack:\n{}", indented(&stack.replace('\t', "  "))))?;
    }
    match row.record.value() {
        None => print(if is_cut { "\nThe audit has no value." } else { "\nThe value is null." }),
        Some(value) => {
            let shown = decoded.value_json.as_deref().map_or(value, str::as_bytes);
            let form = if decoded.value_json.is_some() { ", as JSON" } else { "" };
            let lines = Vec::from_iter(shown.split(|byte| *byte == b'\n').map(|line| quoted(line, usize::MAX)));
            let what = if is_cut { "Value, as far as the audit keeps it" } else { "Value" };
            print(format_args!("\n{what}, {} bytes{form}:\n{}", value.len(), indented(&lines.join("\n"))))
        }
    }
}

/// Returns `None` if nothing is left.
fn without_empty_fields(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(name, field)| Some((name.clone(), without_empty_fields(field)?)));
            Some(serde_json::Map::from_iter(kept)).filter(|kept| !kept.is_empty()).map(Value::Object)
        }
        _ => Some(value.clone()),
    }
}

fn bytes(bytes: Option<&[u8]>) -> String {
    bytes.map_or("(null)".into(), |bytes| quoted(bytes, usize::MAX))
}

/// Indenting keeps a line of a record from passing for one of nixie's.
fn indented(text: &str) -> String {
    Vec::from_iter(text.lines().map(|line| format!("  {line}"))).join("\n")
}
