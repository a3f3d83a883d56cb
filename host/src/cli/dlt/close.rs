//! `nixie dlt discard` and `quarantine`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::execute::{Execution, Line, SHOWN};
use super::selection::topic_name;
use super::{Selection, list};
use crate::cli::output::{counted, print, print_json, table};
use crate::desk::errand::{self, Deed};
use crate::letter::State;

#[derive(clap::Args)]
pub struct DiscardOptions {
    /// Why, for the audit
    #[arg(long, value_name = "TEXT", value_parser = errand::reason)]
    reason: String,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct QuarantineOptions {
    /// Where the copies go [default: the route's quarantine topic]
    #[arg(long, value_name = "TOPIC", value_parser = topic_name)]
    pub to_topic: Option<String>,
    #[command(flatten)]
    pub common: DiscardOptions,
}

pub async fn close(config: &Path, deed: Deed, options: &DiscardOptions) -> Result<ExitCode> {
    let DiscardOptions { reason, execution, selection } = options;
    let (mut desk, action) = (selection.scope.open(config)?, deed.action());
    let errand = execution.errand(deed, selection.filter(Some(State::Open)), Some(reason.clone()));
    let prepared = desk.prepare(errand).await?;
    if execution.execute {
        return execution.run(&mut desk, &prepared).await;
    }

    let plan = &prepared.plan;
    let (letters, count) = (plan.moves.iter().map(|it| desk.chosen(&it.chosen)), plan.moves.len());
    if execution.json {
        for letter in letters {
            let fields = serde_json::json!({ "id": letter.at.to_string(), "state": letter.state });
            print_json(&Line { kind: "letter", fields })?;
        }
    } else if count > 0 {
        print(table(["ID", "ERROR"], letters.take(SHOWN).map(|letter| [letter.at.to_string(), list::error(&letter)])))?;
        print(if count > SHOWN { format!(" and {} more\n", count - SHOWN) } else { String::new() })?;
    }
    execution.print_warnings(&prepared.warnings(&desk))?;
    match execution.json {
        true => {
            print_json(&Line { kind: "summary", fields: serde_json::json!({ "dry_run": true, "letters": count }) })?
        }
        false => print(format_args!("Dry run: --execute would {} {}.", action.name(), counted(count, "letter")))?,
    }
    Ok(ExitCode::SUCCESS)
}
