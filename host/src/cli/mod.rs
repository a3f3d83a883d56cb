//! The commands. Results go to stdout, and logs to stderr.

mod check;
mod console;
mod demo;
mod dlt;
mod fleet;
mod help;
mod init;
mod lines;
#[cfg(test)]
mod manual_tests;
mod output;
mod plugin;
mod retry;
mod run;
mod topics;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{FromArgMatches, Parser, Subcommand};
use tracing::Level;

pub use output::{ReaderLeft, printable};
use output::{print, print_json, table};

use crate::config::{COMMAND_CONFIG, Config, Misconfigured, REGISTRY_URL, Route};
use crate::kafka::Settings;
use crate::telemetry::{self, LogFormat};

#[derive(Parser)]
#[command(version, about)]
pub struct Arguments {
    /// The configuration, in TOML or YAML
    #[arg(short, long, global = true, value_name = "FILE", env = "NIXIE_CONFIG", default_value = "nixie.toml")]
    config: PathBuf,
    /// A client.properties of Kafka's own tools, for the brokers and the sign-in
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// A Schema Registry, in place of the config's
    #[arg(long, global = true, value_name = "URL", env = "NIXIE_REGISTRY", hide_env_values = true)]
    registry: Option<String>,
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
    /// Write a starter config, with comments
    Init(init::Options),
    /// Run every route until SIGTERM or Ctrl-C
    Run(run::Options),
    /// Serve the web console alone, for a config's routes or for any dead-letter topic
    Console(console::Options),
    /// Check the config, plugins, topics and groups against the cluster
    Check(check::Options),
    /// List the topics and ACLs that the config needs
    Topics(topics::Options),
    /// Show each instance with its partitions, lag, plugins and troubles
    Status(fleet::StatusOptions),
    /// Stop a route's calls on every instance, until it is resumed
    Pause(fleet::PauseOptions),
    /// End a route's pause, its flood hold, or its hold for a broken deploy
    Resume(fleet::ResumeOptions),
    /// See the records that are failing, retry them now, or give them up
    #[command(subcommand)]
    Retry(Box<retry::Command>),
    /// Find, explain, repair, redrive and archive dead letters
    #[command(subcommand)]
    Dlt(Box<dlt::Command>),
    /// Write, test and release plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print the config's JSON Schema, for an editor
    Schema,
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Arguments {
    /// Ends the process if the arguments are wrong, or ask for help.
    pub fn of_process() -> Self {
        Self::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub async fn run(self) -> Result<ExitCode> {
        let level = match self.command {
            // A plugin's own lines are logged at this level.
            Command::Run(_) | Command::Console(_) | Command::Plugin(plugin::Command::Try(_)) => Level::INFO,
            _ => Level::WARN,
        };
        telemetry::start_logs(self.log_format, level).map_err(Misconfigured)?;
        if let Command::Run(_) | Command::Console(_) = self.command {
            tokio::spawn(crate::memory::purge_periodically());
            telemetry::never_block_on_stderr()?;
        }

        if let Some(file) = self.command_config {
            COMMAND_CONFIG.get_or_init(|| file);
        }
        if let Some(url) = self.registry {
            REGISTRY_URL.get_or_init(|| url);
        }
        let path = &self.config;
        match self.command {
            Command::Demo(options) => demo::demo(options).await?,
            Command::Init(options) => init::init(path, &options)?,
            Command::Run(options) => run::run(path, load_whole(path)?, options).await?,
            Command::Console(options) => console::console(path, options).await?,
            Command::Check(options) => return check::check(load_whole(path)?, options).await,
            Command::Topics(options) => topics::topics(load(path)?, options).await?,
            Command::Status(options) => fleet::status(load(path)?, options).await?,
            Command::Pause(options) => fleet::pause(path, options).await?,
            Command::Resume(options) => fleet::resume(path, options).await?,
            Command::Retry(command) => return command.run(path).await,
            Command::Dlt(command) => return command.run(path).await,
            Command::Plugin(command) => return command.run(path).await,
            Command::Schema => print(serde_json::to_string_pretty(&Config::schema())?)?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut help::command(), "nixie", &mut script);
                print(String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn load(path: &Path) -> Result<(Config, Settings), Misconfigured> {
    with_settings(Config::load_without_tokens(path).map_err(Misconfigured)?, path)
}

fn load_whole(path: &Path) -> Result<(Config, Settings), Misconfigured> {
    with_settings(Config::load(path).map_err(Misconfigured)?, path)
}

fn with_settings(config: Config, path: &Path) -> Result<(Config, Settings), Misconfigured> {
    let settings = Settings::new(&config.kafka).map_err(|error| error.context(path.display().to_string()));
    Ok((config, settings.map_err(Misconfigured)?))
}

/// A config's only route need not be named.
fn choose_route<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Route, Misconfigured> {
    let names = Vec::from_iter(config.routes.keys().map(String::as_str));
    let chosen = match (name, &names[..]) {
        (Some(name), _) | (None, &[name]) => {
            config.routes.get(name).ok_or_else(|| anyhow!("the config has no route `{name}`; name one of"))
        }
        (None, _) => Err(anyhow!("the config has several routes; add --route with one of")),
    };
    chosen.map_err(|problem| Misconfigured(anyhow!("{problem} `{}`", names.join("`, `"))))
}
