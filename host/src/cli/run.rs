//! `nixie run`.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::Daemon;
use super::{Misconfigured, print};
use crate::config::Config;
use crate::console::Console;
use crate::kafka::{Cluster, Embedded, Settings};
use crate::plugin::Runtime;
use crate::route::Reloader;
use crate::telemetry::Telemetry;
use crate::{admin, setup};

#[derive(clap::Args)]
pub struct Options {
    /// Use a broker inside the process, to try a config with no Kafka at hand; its address is printed
    #[arg(long)]
    embedded: bool,
    /// Stop when the records that the sources hold now are settled, and no retry is waiting
    #[arg(long)]
    until_caught_up: bool,
}

pub async fn run(path: &Path, (config, settings): (Config, Settings), options: Options) -> Result<()> {
    // From the start, since the signal would otherwise end the process.
    let hangups = signal(SignalKind::hangup())?;
    // First of all, so that a liveness probe has its answer while plugins compile.
    let listener = admin::bind(config.admin.listen).await?;
    let telemetry = Telemetry::start(&config.tracing, listener.is_some(), None).await.map_err(Misconfigured)?;
    let admin = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let console = Console::new(&config.admin, admin.unwrap_or(admin::USUAL));
    if let Some(listener) = listener {
        tokio::spawn(admin::serve(listener, telemetry.clone(), console.clone()));
    }
    let outcome = async {
        let (runtime, config) = (Runtime::new(&telemetry)?, Arc::new(config));
        let reloader = Reloader::load(&runtime, path, &config).await.map_err(Misconfigured)?;
        let settings = settings.for_routes(config.routes.len());
        let cluster =
            Arc::new(if options.embedded { Cluster::embedded(Embedded::start()?)? } else { Cluster::new(settings)? });
        let configured = |route: &str| reloader.configured(route);
        let daemon =
            Daemon::start(config.clone(), &runtime, &cluster, configured, console.clone(), options.embedded).await?;
        tokio::spawn(reloader.run(hangups));
        for finding in setup::of_config(&config) {
            tracing::warn!("{finding}");
        }
        if options.embedded {
            print(format_args!("The embedded broker listens on {}", cluster.settings().brokers()))?;
        }
        daemon.run(options.until_caught_up, || admin.iter().for_each(|address| announce(&console, address))).await
    };
    let outcome = outcome.await;
    telemetry.stop().await;
    outcome
}

fn announce(console: &Console, address: &SocketAddr) {
    tracing::info!(%address, "admin listens");
    match console.why_not_served() {
        Some(cause) => tracing::info!(cause, "console is not served"),
        None => tracing::info!(url = %format_args!("http://{address}/"), "console is served"),
    }
}
