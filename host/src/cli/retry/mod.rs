//! `nixie retry`: see and steer the records that are failing.

mod list;
mod omissions;
mod selection;
mod steer;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::checkpoint::RetryAction;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the failing records that wait for a retry, the oldest failure first
    List(list::Options),
    /// Make failing records due at once; a dry run without --execute
    Now(steer::Options),
    /// Dead-letter failing records, so that their followers run; a dry run without --execute
    GiveUp(steer::Options),
}

impl Command {
    pub async fn run(self, config: &Path) -> Result<ExitCode> {
        match self {
            Self::List(options) => list::list(config, &options).await.map(|()| ExitCode::SUCCESS),
            Self::Now(options) => steer::steer(config, RetryAction::Now, &options).await,
            Self::GiveUp(options) => steer::steer(config, RetryAction::GiveUp, &options).await,
        }
    }
}
