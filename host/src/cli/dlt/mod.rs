//! `nixie dlt`: find, explain, repair, redrive and archive dead letters.

pub mod advice;
pub mod audit;
mod close;
mod execute;
mod list;
mod progress;
mod redrive;
mod selection;
mod show;
mod stats;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use tokio::task::block_in_place;

use super::output::{counted, print, print_json};
use crate::dlt::batch::BatchAction;
use crate::dlt::{self, Scanner};
pub use execute::JsonLine;
pub use progress::ProgressBars;
use selection::SelectionOptions;
pub use selection::{ScopeOptions, topic_name};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters
    List(list::Options),
    /// Show one dead letter: its origin, failure, trace, history, headers and value
    Show(show::Options),
    /// Count dead letters by error type or another field, and over time
    Stats(stats::Options),
    /// Write dead letters as JSON Lines, to edit for `redrive --from`
    Export(SelectionOptions),
    /// List what was done to dead letters, failing records and routes, by whom and why
    Audit(audit::Options),
    /// Send dead letters back, with a fix if they need one; a dry run without --execute
    Redrive(redrive::Options),
    /// Close dead letters that need no more work; a dry run without --execute
    Discard(close::DiscardOptions),
    /// Set dead letters aside on the quarantine topic; a dry run without --execute
    Quarantine(close::QuarantineOptions),
    /// Copy dead letters to Parquet files; a rerun adds what is new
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
    selection: SelectionOptions,
}

impl Command {
    pub async fn run(self, config: &Path) -> Result<ExitCode> {
        let read = |command: &dyn Fn() -> Result<()>| block_in_place(command).map(|()| ExitCode::SUCCESS);
        let outcome = match self {
            Self::List(options) => read(&|| list::list(config, &options)),
            Self::Show(options) => read(&|| show::show(config, &options)),
            Self::Stats(options) => read(&|| stats::stats(config, &options)),
            Self::Export(selection) => read(&|| list::export(config, &selection)),
            Self::Audit(options) => read(&|| audit::audit(config, &options)),
            Self::Archive(options) => read(&|| archive(config, &options)),
            Self::Redrive(options) => redrive::redrive(config, &options).await,
            Self::Discard(options) => close::close(config, BatchAction::Discard, &options).await,
            Self::Quarantine(options) => {
                close::close(config, BatchAction::Quarantine(options.to_topic), &options.common).await
            }
        };
        outcome.map_err(advice::advise)
    }
}

fn archive(config: &Path, ArchiveOptions { folder, json, selection }: &ArchiveOptions) -> Result<()> {
    let mut scanner = Scanner::new(&selection.open_topics(config)?);
    let archived = dlt::archive::archive(&mut scanner, &selection.filter(None)?, folder)?;
    if archived.incomplete > 0 {
        tracing::warn!(
            letters = archived.incomplete,
            "some lack their original record; their `problem` column says why"
        );
    }
    if *json {
        return print_json(&archived);
    }
    let added = counted(archived.added, "dead letter");
    let files = counted(archived.files.len(), "file");
    print(format_args!(
        "Archived {added} in {files} under {}. It had {} of them already.",
        folder.display(),
        archived.already
    ))
}
