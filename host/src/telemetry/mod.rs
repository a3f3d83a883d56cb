//! Logs, and trace context.

mod throttle;
mod trace;

use std::io::IsTerminal;

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use throttle::Throttle;
pub use trace::pass_on_trace;

/// Logs go to stderr, at the level in `NIXIE_LOG` if that is set.
pub fn start_logs(default_level: tracing::Level) -> Result<()> {
    let level = match std::env::var("NIXIE_LOG") {
        Ok(text) => text.parse().map_err(|_| anyhow!("NIXIE_LOG is {text:?}; set it to error, warn, info or debug"))?,
        Err(_) => default_level,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    // Only nixie's own lines: a library's may quote a URL or a payload.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("nixie", level)).init();
    Ok(())
}
