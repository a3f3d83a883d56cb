//! The commands. Results go to stdout, and logs to stderr.

mod check;
mod demo;
mod run;
mod topics;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use tracing::Level;

use crate::config::Config;
use crate::kafka::Settings;
use crate::setup::{Finding, Severity};
use crate::telemetry::{self, LogFormat};

#[derive(Parser)]
#[command(version, about)]
pub struct Arguments {
    /// The configuration, in TOML or YAML
    #[arg(short, long, global = true, value_name = "FILE", env = "NIXIE_CONFIG", default_value = "nixie.toml")]
    config: PathBuf,
    /// How log lines are written
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "NIXIE_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play a small scenario through the engine, with no set-up
    Demo(demo::Options),
    /// Run every route until SIGTERM or Ctrl-C
    Run(run::Options),
    /// Check the config, plugins, topics and groups against the cluster
    Check(check::Options),
    /// List the topics and ACLs that the config needs
    Topics(topics::Options),
}

/// The user's files or flags are at fault: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Misconfigured(anyhow::Error);

impl Arguments {
    pub async fn run(self) -> Result<ExitCode> {
        let level = if matches!(self.command, Command::Run(_)) { Level::INFO } else { Level::WARN };
        telemetry::start_logs(self.log_format, level).map_err(Misconfigured)?;
        let load = || {
            let config = Config::load(&self.config)?;
            let settings =
                Settings::new(&config.kafka).map_err(|error| error.context(self.config.display().to_string()))?;
            Ok((config, settings))
        };
        match self.command {
            Command::Demo(options) => demo::demo(options).await?,
            Command::Run(options) => run::run(load().map_err(Misconfigured)?, options).await?,
            Command::Check(options) => return check::check(load().map_err(Misconfigured)?, options).await,
            Command::Topics(options) => topics::topics(load().map_err(Misconfigured)?, options).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Fails with the errors among the findings, one to a line.
fn refuse_errors(findings: &[Finding]) -> Result<()> {
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.severity == Severity::Error).map(Finding::to_string).collect();
    if !errors.is_empty() {
        bail!("{}", errors.join("\n"));
    }
    Ok(())
}

/// A reader that has left, as `head` does, is no fault.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", printable(&text.to_string())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot write the result: {error}"),
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Text from a file, a plugin or a broker must not steer the terminal. The escape is JSON's.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.chars().map(escape).collect()
}

fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(head).add_rows(rows);
    table.trim_fmt()
}
