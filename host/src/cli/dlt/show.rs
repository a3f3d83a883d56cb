//! `nixie dlt show`.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::audit;
use super::selection::Scope;
use crate::cli::output::{print, print_json, quoted, table, time};
use crate::desk::export::Line;
use crate::desk::{Desk, Filter, Id, Letter, Originals, Row};
use crate::letter::{Event, State};
use crate::route::now;

const MAX_HISTORY: usize = 1000;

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

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    line: Line<'a>,
    trace_url: Option<String>,
    stack: Option<String>,
    details: Option<serde_json::Value>,
    history: Vec<Event>,
}

pub fn show(config: &Path, Options { id, json, scope }: &Options) -> Result<()> {
    let mut desk = scope.open(config)?;
    let (mut originals, mut is_found) = (Originals::new(&desk), false);
    desk.each(&Filter { ids: [id.clone()].into(), now: now(), ..Filter::default() }, |desk, letter| {
        is_found = true;
        let original = originals.of(letter)?;
        let row = Row::new(desk, letter, &original);
        let shown = Shown {
            line: Line::new(&row),
            trace_url: desk.tracing.url.as_ref().zip(row.trace_id.as_ref()).map(|(url, id)| url.of(id)),
            stack: letter.facts.stack.map(|stack| String::from_utf8_lossy(stack).into()),
            details: letter.facts.details.and_then(|details| serde_json::from_slice(details).ok()),
            history: history(desk, letter)?,
        };
        if *json { print_json(&shown) } else { print_text(letter, &row, &shown) }
    })?;
    ensure!(is_found, "{}", desk.no_such_letter(id));
    Ok(())
}

/// Also of the record's earlier and later letters.
fn history(desk: &Desk, letter: &Letter) -> Result<Vec<Event>> {
    let (mut events, origin) = (Vec::new(), letter.facts.origin());
    desk.scan_audit(&[], |entry| {
        let (facts, own) = (&entry.letter.facts, &letter.facts);
        let is_same_record = || {
            facts.offset == own.offset
                && facts.group == own.group
                && origin.is_some()
                && facts.origin().map(|it| Id::from(&it)) == origin.as_ref().map(Id::from)
        };
        if !entry.is_spent && (entry.letter.identity == letter.identity || is_same_record()) {
            events.push(entry.event.clone());
        }
        Ok(if events.len() < MAX_HISTORY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(events)
}

fn print_text(letter @ Letter { facts, .. }: &Letter, row: &Row, shown: &Shown) -> Result<()> {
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
