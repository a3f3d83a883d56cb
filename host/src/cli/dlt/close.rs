//! `nixie dlt discard` and `quarantine`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use tokio::task::block_in_place;

use super::execute::{ExecutionOptions, JsonLine, SHOWN};
use super::selection::topic_name;
use super::{SelectionOptions, list};
use crate::cli::output::{counted, print, print_json, table};
use crate::dlt::CancelToken;
use crate::dlt::batch::{BatchAction, PreparedBatch, parse_reason};
use crate::letter::LetterState;

#[derive(clap::Args)]
pub struct DiscardOptions {
    /// Why, for the audit
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: String,
    #[command(flatten)]
    execution: ExecutionOptions,
    #[command(flatten)]
    selection: SelectionOptions,
}

#[derive(clap::Args)]
pub struct QuarantineOptions {
    /// Where the copies go [default: the route's quarantine topic]
    #[arg(long, value_name = "TOPIC", value_parser = topic_name)]
    pub to_topic: Option<String>,
    #[command(flatten)]
    pub common: DiscardOptions,
}

pub async fn close(config: &Path, action: BatchAction, options: &DiscardOptions) -> Result<ExitCode> {
    let DiscardOptions { reason, execution, selection } = options;
    let context = selection.open(config)?;
    let verb = action.audit_action().name();
    let request = execution.request(action, selection.filter(Some(LetterState::Open))?, Some(reason.clone()));
    let prepared = block_in_place(|| PreparedBatch::prepare(&context, request, &CancelToken::default()))?;
    if execution.execute {
        return execution.run(&context, prepared).await;
    }

    let letters = prepared.letters();
    let count = prepared.plan.letters.len();
    if execution.json {
        for letter in letters {
            let fields = serde_json::json!({ "id": letter.at.to_string(), "state": letter.state });
            print_json(&JsonLine { kind: "letter", fields })?;
        }
    } else if count > 0 {
        print(table(
            ["ID", "ERROR"],
            letters.take(SHOWN).map(|letter| [letter.at.to_string(), letter.with_masked(list::error)]),
        ))?;
        print(if count > SHOWN { format!(" and {} more\n", count - SHOWN) } else { String::new() })?;
    }
    execution.print_warnings(prepared.warnings(&CancelToken::default()))?;
    match execution.json {
        true => {
            print_json(&JsonLine { kind: "summary", fields: serde_json::json!({ "dry_run": true, "letters": count }) })?
        }
        false => print(format_args!("Dry run: --execute would {verb} {}.", counted(count, "dead letter")))?,
    }
    Ok(ExitCode::SUCCESS)
}
