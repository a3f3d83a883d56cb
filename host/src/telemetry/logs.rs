//! Log lines on stderr.

use std::io::IsTerminal;

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::stderr::Stderr;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object to a line
    Json,
}

/// `NIXIE_LOG` overrides the default level.
pub fn start_logs(format: LogFormat, default_level: tracing::Level) -> Result<()> {
    let level = std::env::var("NIXIE_LOG").map_or(Ok(default_level), |text| {
        text.parse().map_err(|_| anyhow!("NIXIE_LOG is {text:?}; set it to error, warn, info or debug"))
    });
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only nixie's own lines: a library's may quote a URL or a payload.
    let own = Targets::new().with_target("nixie", *level.as_ref().unwrap_or(&default_level));
    tracing_subscriber::registry().with(lines).with(own).init();
    level.map(drop)
}
