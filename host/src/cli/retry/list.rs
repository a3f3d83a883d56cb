//! `nixie retry list`.

use std::path::Path;

use anyhow::Result;
use tokio::task::block_in_place;

use super::omissions;
use super::selection::SelectionOptions;
use crate::cli::output::{counted, error_text, excerpt, print, print_json, quoted, table, time};
use crate::clock::now;
use crate::retries::{FailingRecord, RetryContext, RetryFilter, Selection};

/// The table has this many rows without `--limit`, and at most `MAX_ROWS` with it.
const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 100_000;
const KEY_CHARS: usize = 24;
const ERROR_CHARS: usize = 70;
const UNKNOWN: &str = "(unknown)";

#[derive(clap::Args)]
pub struct Options {
    /// Print each failing record as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub async fn list(config: &Path, Options { json, selection }: &Options) -> Result<()> {
    let context = selection.connect(config).await?;
    let filter = selection.filter();
    block_in_place(|| if *json { list_as_json(&context, &filter) } else { list_as_table(&context, &filter) })
}

fn list_as_json(context: &RetryContext, filter: &RetryFilter) -> Result<()> {
    let mut selection = Selection::load(context, filter)?;
    while let Some(page) = selection.next_page()? {
        page.iter().try_for_each(|record| print_json(&record.row(context)))?;
    }
    omissions::warn(selection);
    Ok(())
}

fn list_as_table(context: &RetryContext, filter: &RetryFilter) -> Result<()> {
    let mut selection = Selection::load(context, filter)?;
    let shown = selection.take(table_rows(filter))?;
    let (more, _) = selection.count_rest()?;
    match (omissions::warn(selection), shown.is_empty()) {
        (true, true) => print("No failing record matches."),
        (false, true) => print("No failing record is known to match."),
        (_, false) => print_table(context, &shown, more),
    }
}

pub fn table_rows(filter: &RetryFilter) -> usize {
    filter.limit.map_or(DEFAULT_ROWS, |limit| limit.min(MAX_ROWS))
}

pub fn print_table(context: &RetryContext, records: &[FailingRecord], more: usize) -> Result<()> {
    let head = ["ROUTE", "ORIGIN", "KEY", "ERROR", "ATTEMPTS", "SINCE", "DUE", "FOLLOWERS", "TRACE"];
    print(table(head, records.iter().map(|record| cells(context, record))))?;
    if more > 0 {
        print(format_args!("\nAnd {}; --json lists them.", counted(more, "more failing record")))?;
    }
    Ok(())
}

fn cells(context: &RetryContext, record @ FailingRecord { entry, .. }: &FailingRecord) -> [String; 9] {
    let or_unknown = |text: Option<String>| text.unwrap_or_else(|| UNKNOWN.into());
    let message = record.message.as_deref().unwrap_or_default();
    let error = record.error_type.as_ref().map(|error_type| error_text(error_type, message));
    [
        context.route(entry.partition).name.clone(),
        or_unknown(record.origin.as_ref().map(ToString::to_string)),
        or_unknown(record.problem.is_none().then(|| quoted(record.key.as_deref().unwrap_or_default(), KEY_CHARS))),
        or_unknown(error.map(|error| excerpt(&error, ERROR_CHARS))),
        entry.attempts.to_string(),
        time(entry.first_failure_at),
        if entry.due_at <= now() { "now".into() } else { time(entry.due_at) },
        or_unknown(entry.followers.map(|count| count.to_string())),
        or_unknown(record.trace_id.clone()),
    ]
}
