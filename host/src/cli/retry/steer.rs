//! `nixie retry now` and `give-up`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use tokio::task::block_in_place;

use super::selection::SelectionOptions;
use super::{list, omissions};
use crate::checkpoint::RetryAction;
use crate::cli::dlt::JsonLine;
use crate::cli::output::{counted, print, print_json};
use crate::dlt::batch::{parse_name, parse_reason};
use crate::fleet::local_operator;
use crate::retries::command::{self, CONFIRM_TIMEOUT, CommandOutcome, CommandRequest, CommandResult};
use crate::retries::{RetryContext, Selection};

#[derive(clap::Args)]
pub struct Options {
    /// Why, for the audit
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: String,
    /// Carry it out; without this, it is a dry run
    #[arg(long)]
    execute: bool,
    /// Who does it [default: USER@HOST]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    operator: Option<String>,
    /// Print each record and the summary as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub async fn steer(config: &Path, action: RetryAction, options: &Options) -> Result<ExitCode> {
    let context = options.selection.connect(config).await?;
    let filter = options.selection.filter();
    block_in_place(|| {
        let mut selection = Selection::load(&context, &filter)?;
        if !options.execute {
            match options.json {
                true => dry_run_as_json(&context, selection)?,
                false => dry_run(&context, selection, action, list::table_rows(&filter))?,
            }
            return Ok(ExitCode::SUCCESS);
        }
        let operator = options.operator.clone().unwrap_or_else(local_operator);
        let outcome =
            command::execute(&mut selection, &CommandRequest { action, operator, reason: options.reason.clone() });
        omissions::warn(selection);
        let outcome = outcome?;
        if options.json { print_outcome_as_json(&context, &outcome) } else { print_outcome(&outcome) }?;
        Ok(if outcome.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn dry_run(context: &RetryContext, mut selection: Selection, action: RetryAction, rows: usize) -> Result<()> {
    let shown = selection.take(rows)?;
    let (more, more_followers) = selection.count_rest()?;
    let is_whole = omissions::warn(selection);
    command::require_topics(context, &shown)?;
    if !shown.is_empty() {
        list::print_table(context, &shown, more)?;
        print("")?;
    }
    let records = counted(shown.len() + more, "failing record");
    if action == RetryAction::Now {
        return print(format_args!("Dry run: --execute would make {records} due."));
    }
    let followers = shown.iter().filter_map(|record| record.entry.followers).fold(more_followers, u64::saturating_add);
    let followers = counted(followers as usize, if is_whole { "follower" } else { "known follower" });
    print(format_args!("Dry run: --execute would dead-letter {records}, and {followers} would then run."))
}

fn dry_run_as_json(context: &RetryContext, mut selection: Selection) -> Result<()> {
    let mut count = 0;
    while let Some(page) = selection.next_page()? {
        command::require_topics(context, &page)?;
        count += page.len();
        page.iter().try_for_each(|record| print_json(&JsonLine { kind: "record", fields: record.row(context) }))?;
    }
    omissions::warn(selection);
    print_json(&JsonLine { kind: "summary", fields: json!({ "dry_run": true, "records": count }) })
}

fn print_outcome(outcome: &CommandOutcome) -> Result<()> {
    if outcome.records.is_empty() {
        return print("No failing record is known to match, so nothing was done.");
    }
    let timeout = CONFIRM_TIMEOUT.as_secs();
    for result in CommandResult::ALL.into_iter().filter(|result| outcome.count(*result) > 0) {
        let records = counted(outcome.count(result), "record");
        print(match result {
            CommandResult::Due => format!("{records} made due."),
            CommandResult::DeadLettered => format!("{records} dead-lettered."),
            CommandResult::Finished => format!("{records} stopped failing first, with no new dead letter."),
            CommandResult::Pending => format!(
                "The command for {records} was accepted, but no dead letter was seen within {timeout} s; \
                 see `nixie retry list` and `nixie status`."
            ),
            CommandResult::Stored => {
                format!("No instance runs. The command for {records} is stored, and is carried out when one starts.")
            }
            CommandResult::Unconfirmed => format!(
                "The command for {records} is stored, but no instance confirmed it within {timeout} s. \
                 It is carried out when one reads it; see `nixie status`."
            ),
        })?;
    }
    outcome.errors.iter().try_for_each(|error| print(format_args!("It stopped early: {error:#}.")))
}

fn print_outcome_as_json(context: &RetryContext, outcome: &CommandOutcome) -> Result<()> {
    for record in &outcome.records {
        let origin = record.origin.as_ref();
        let fields = json!({
            "route": context.route(record.partition).name,
            "original_topic": origin.map(|origin| &*origin.topic),
            "original_partition": origin.map(|origin| origin.partition),
            "original_offset": origin.map(|origin| origin.offset),
            "result": record.result.name(),
        });
        print_json(&JsonLine { kind: "record", fields })?;
    }
    let mut fields = outcome.summary();
    fields["dry_run"] = false.into();
    print_json(&JsonLine { kind: "summary", fields })
}
