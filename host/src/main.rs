//! Consumes Kafka topics through sandboxed WebAssembly plugins, with retries and dead letters that lose nothing.

mod admin;
mod cli;
mod clock;
mod config;
mod console;
mod daemon;
mod dlt;
mod fleet;
mod http_client;
mod kafka;
mod masking;
mod memory;
mod oauth;
mod open_files;
mod plugin;
mod registry;
mod releases;
mod retries;
mod route;
mod setup;
mod signals;
mod telemetry;
mod words;

use std::process::ExitCode;

use nixie_core::{checkpoint, control, delivery, letter, record};

use cli::{Arguments, ReaderLeft};
use config::Misconfigured;
use telemetry::LogFormat;

/// Records are allocated on one thread and freed on another, and compiling a plugin leaves much to give back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Not among the commands, where completions would offer it.
    if std::env::args_os().nth(1).is_some_and(|first| first == dlt::fix::WORKER_COMMAND) {
        return dlt::fix::work().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let arguments = Arguments::of_process();
    open_files::raise_limit();
    let log_format = arguments.log_format;
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but adds no third crypto library to the build")]
    rustls::crypto::ring::default_provider().install_default().expect("nothing has run yet");
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(arguments.run());
        // A plugin may still be compiling, and nothing depends on that.
        runtime.shutdown_background();
        outcome
    });
    let status = outcome.unwrap_or_else(|error: anyhow::Error| {
        if error.is::<ReaderLeft>() {
            return ExitCode::SUCCESS;
        }
        match log_format {
            LogFormat::Text => {
                telemetry::write_to_stderr(format!("error: {}\n", cli::printable(&format!("{error:#}"))))
            }
            LogFormat::Json => tracing::error!("{error:#}"),
        }
        ExitCode::from(if error.is::<Misconfigured>() { 2 } else { 1 })
    });
    telemetry::flush_stderr();
    status
}
