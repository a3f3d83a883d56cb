//! `nixie run`.

use std::path::Path;

use anyhow::Result;

use super::print;
use crate::config::Config;
use crate::daemon::{self, RunOptions};
use crate::kafka::Settings;

#[derive(clap::Args)]
pub struct Options {
    /// Use a broker inside the process, to try a config with no Kafka at hand; its address is printed
    #[arg(long)]
    embedded: bool,
    /// Stop when the records now on the source topics are settled, and no retry is waiting
    #[arg(long)]
    until_caught_up: bool,
}

pub async fn run(path: &Path, (config, settings): (Config, Settings), options: Options) -> Result<()> {
    let options = RunOptions { embedded: options.embedded, until_caught_up: options.until_caught_up };
    let print_address = |address: &str| print(format_args!("The embedded broker listens on {address}"));
    daemon::run(path, config, settings, options, print_address).await
}
