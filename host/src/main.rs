//! Consumes Kafka topics through sandboxed WebAssembly plugins, with retries and dead letters that lose nothing.

mod cli;
mod config;
mod delivery;
mod kafka;
mod letter;
mod plugin;
mod record;
mod route;
mod setup;
mod telemetry;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use cli::{Arguments, Misconfigured};

/// Records are allocated on one thread and freed on another, and compiling a plugin leaves much to give back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(arguments.run());
        // A plugin may still be compiling, and nothing depends on that.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error: anyhow::Error| {
        let _ = writeln!(std::io::stderr(), "error: {}", cli::printable(&format!("{error:#}")));
        ExitCode::from(if error.is::<Misconfigured>() { 2 } else { 1 })
    })
}
