//! What a process has around its routes: the admin listener, the telemetry and the config's reloader.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::Daemon;
use crate::config::{Config, Misconfigured};
use crate::console::Console;
use crate::kafka::{Cluster, Embedded, Settings};
use crate::plugin::Runtime;
use crate::registry::Registry;
use crate::releases::Reloader;
use crate::telemetry::Telemetry;
use crate::{admin, setup};

pub struct RunOptions {
    /// Whether a broker inside the process replaces the configured cluster.
    pub embedded: bool,
    /// Whether the process stops once the records that the sources hold now are settled.
    pub until_caught_up: bool,
}

/// Runs every route of the config, which was read from `path`.
///
/// `on_embedded_broker` gets the address of the embedded broker, if there is one, once it has its topics.
pub async fn run(
    path: &Path,
    config: Config,
    settings: Settings,
    options: RunOptions,
    on_embedded_broker: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    // SIGHUP is handled from the start, since it would otherwise end the process.
    let hangups = signal(SignalKind::hangup())?;
    // The listener comes first, so that a liveness probe has its answer while plugins compile.
    let listener = admin::bind(config.admin.listen).await?;
    let telemetry = Telemetry::start(&config.tracing, listener.is_some(), None).await.map_err(Misconfigured)?;
    let admin_address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let console = Console::new(&config.admin, admin_address.unwrap_or(admin::DEFAULT_ADDRESS));
    if let Some(listener) = listener {
        tokio::spawn(admin::serve(listener, telemetry.clone(), console.clone()));
    }
    let outcome = async {
        let runtime = Runtime::new(&telemetry, Registry::new(config.registry.as_ref())?)?;
        let config = Arc::new(config);
        let reloader = Reloader::load(&runtime, path, &config).await.map_err(Misconfigured)?;
        // What is wrong with the process may keep the routes from starting, so it is told first.
        let (of_routes, of_process): (Vec<_>, Vec<_>) =
            setup::of_config(&config).into_iter().partition(|finding| finding.route.is_some());
        of_process.iter().for_each(|finding| tracing::warn!("{finding}"));
        let settings = settings.for_routes(config.routes.len());
        let cluster =
            Arc::new(if options.embedded { Cluster::embedded(Embedded::start()?)? } else { Cluster::new(settings)? });
        let daemon =
            Daemon::start(config.clone(), &runtime, &cluster, reloader.routes(), console.clone(), options.embedded)
                .await?;
        tokio::spawn(reloader.run(hangups));
        for finding in of_routes.iter().filter(|finding| finding.severity != setup::Severity::Note) {
            tracing::warn!("{finding}");
        }
        if options.embedded {
            on_embedded_broker(cluster.settings().brokers())?;
        }
        let log_address = || {
            if let Some(address) = &admin_address {
                announce(&console, address);
            }
        };
        daemon.run(options.until_caught_up, log_address).await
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
