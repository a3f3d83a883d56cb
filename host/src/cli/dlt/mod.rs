//! `nixie dlt`: find, explain, repair, redrive and archive letters.

pub mod audit;
mod close;
mod execute;
mod list;
mod redrive;
mod selection;
mod show;
mod stats;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::output::{counted, print, print_json};
use crate::desk::errand::Deed;
use selection::Selection;
pub use selection::{Scope, topic_name};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List letters
    List(list::Options),
    /// Show one letter: its origin, failure, trace, history, headers and value
    Show(show::Options),
    /// Count letters by error type or another field, and over time
    Stats(stats::Options),
    /// Write letters as JSON Lines, to edit for `redrive --from`
    Export(Selection),
    /// List what was done to letters, by whom and why
    Audit(audit::Options),
    /// Send letters back, with a fix if they need one; a dry run without --execute
    Redrive(redrive::Options),
    /// Close letters that need no more work; a dry run without --execute
    Discard(close::DiscardOptions),
    /// Set letters aside on the quarantine topic; a dry run without --execute
    Quarantine(close::QuarantineOptions),
    /// Copy letters to Parquet files; a rerun adds what is new
    Archive(ArchiveOptions),
}

#[derive(clap::Args)]
pub struct ArchiveOptions {
    /// It gets a folder dt=YYYY-MM-DD for each day of parking
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Command {
    pub async fn run(self, config: &Path) -> Result<ExitCode> {
        match self {
            Self::List(options) => list::list(config, &options)?,
            Self::Show(options) => show::show(config, &options)?,
            Self::Stats(options) => stats::stats(config, &options)?,
            Self::Export(selection) => list::export(config, &selection)?,
            Self::Audit(options) => audit::audit(config, &options)?,
            Self::Redrive(options) => return redrive::redrive(config, &options).await,
            Self::Discard(options) => return close::close(config, Deed::Discard, &options).await,
            Self::Quarantine(options) => {
                return close::close(config, Deed::Quarantine(options.to_topic), &options.common).await;
            }
            Self::Archive(options) => archive(config, &options)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn archive(config: &Path, ArchiveOptions { folder, json, selection }: &ArchiveOptions) -> Result<()> {
    let archived = selection.scope.open(config)?.archive(&selection.filter(None), folder)?;
    if archived.incomplete > 0 {
        tracing::warn!(
            letters = archived.incomplete,
            "some lack their original record; their `problem` column says why"
        );
    }
    if *json {
        return print_json(&archived);
    }
    let (added, files) = (counted(archived.added, "letter"), counted(archived.files.len(), "file"));
    print(format_args!(
        "Archived {added} in {files} under {}. It had {} of them already.",
        folder.display(),
        archived.already
    ))
}
