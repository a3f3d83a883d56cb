//! `nixie dlt show`.

use std::path::Path;

use anyhow::{Context, Result};

use super::audit;
use super::selection::Scope;
use crate::cli::output::{print, print_json, quoted, table, time};
use crate::desk::{Dossier, Id, Letter, Row};
use crate::letter::State;

#[derive(clap::Args)]
pub struct Options {
    /// As topic:partition:offset
    id: Id,
    /// Print it as JSON: the line of an export, with `trace_url`, `stack`, `details` and `history`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: Scope,
}

pub fn show(config: &Path, Options { id, json, scope }: &Options) -> Result<()> {
    let mut desk = scope.open(config)?;
    let shown = desk.dossier(id, |letter, row, dossier| match json {
        true => print_json(dossier),
        false => print_text(letter, row, dossier),
    })?;
    shown.with_context(|| desk.no_such_letter(id))
}

fn print_text(letter @ Letter { facts, .. }: &Letter, row: &Row, shown: &Dossier) -> Result<()> {
    let text = |text: &Option<std::borrow::Cow<str>>| text.as_deref().map(String::from);
    let known = |part: Option<String>| part.unwrap_or_else(|| "?".into());
    let origin = [text(&facts.topic), facts.partition.map(|it| it.to_string()), facts.offset.map(|it| it.to_string())];
    let is_cut = letter.state == State::Skipped;
    let fields = [
        ("State", Some(letter.state.name().into())),
        ("Problem", row.problem.map(String::from)),
        ("Route", letter.route.map(|route| route.name.clone())),
        ("Group", text(&facts.group)),
        ("Owner", text(&facts.owner)),
        ("Origin", origin.iter().any(Option::is_some).then(|| origin.map(known).join(":"))),
        ("Produced", facts.timestamp.map(|timestamp| time(timestamp.millis))),
        ("First failed", facts.first_failure_at.map(time)),
        ("Parked", letter.parked_at().map(time)),
        ("Attempts", facts.attempts.map(|attempts| attempts.to_string())),
        ("Redrives", (facts.redrives > 0).then(|| facts.redrives.to_string())),
        ("Class", text(&facts.class)),
        ("Error type", text(&facts.error_type)),
        ("Message", text(&facts.message)),
        ("Details", shown.details.as_ref().map(|details| details.to_string())),
        ("Processor", text(&facts.processor)),
        ("Classifier", text(&facts.classifier)),
        ("Trace", shown.trace_url.clone().or(row.trace_id.clone())),
        ("Format", Some(row.format.into())),
        ("Key", Some(bytes(row.record.key()))),
    ];
    print(table(["Letter", &row.id], fields.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))))?;
    // Not as a table, which would pad each of thousands to the longest.
    let headers =
        Vec::from_iter(row.record.headers().map(|it| format!("{}: {}", bytes(Some(it.name)), bytes(it.value))));
    if !headers.is_empty() {
        print(format_args!("\nHeaders:\n{}", indented(&headers.join("\n"))))?;
    }
    if !shown.history.is_empty() {
        print(format_args!("\n{}", table(audit::HEAD, shown.history.iter().map(audit::cells))))?;
    }
    if let Some(stack) = &shown.stack {
        print(format_args!("\nStack:\n{}", indented(&stack.replace('\t', "  "))))?;
    }
    match row.record.value() {
        None => print(if is_cut { "\nThe audit has no value." } else { "\nThe value is null." }),
        Some(value) => {
            let lines = Vec::from_iter(value.split(|byte| *byte == b'\n').map(|line| quoted(line, usize::MAX)));
            let what = if is_cut { "Value, as far as the audit keeps it" } else { "Value" };
            print(format_args!("\n{what}, {} bytes:\n{}", value.len(), indented(&lines.join("\n"))))
        }
    }
}

fn bytes(bytes: Option<&[u8]>) -> String {
    bytes.map_or("(null)".into(), |bytes| quoted(bytes, usize::MAX))
}

/// So that no line of a record can pass for one of nixie's.
fn indented(text: &str) -> String {
    Vec::from_iter(text.lines().map(|line| format!("  {line}"))).join("\n")
}
