//! `nixie console`.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::net::TcpListener;
use tokio::task::block_in_place;

use super::dlt::ScopeOptions;
use super::{Misconfigured, print};
use crate::config::{Admin, Config, Listen};
use crate::console::{Backend, Console, RouteHandle};
use crate::dlt::Scanner;
use crate::signals::Signals;
use crate::telemetry::{Phase, Telemetry};
use crate::{admin, fleet};

#[derive(clap::Args)]
pub struct Options {
    /// Where to serve it [default: `admin.listen`, or 127.0.0.1:9464 if that is free]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    scope: ScopeOptions,
}

pub async fn console(path: &Path, Options { listen, scope }: Options) -> Result<()> {
    ensure!(
        scope.reveal.is_none(),
        Misconfigured(anyhow!("an operator reveals each dead letter on its page; drop --reveal"))
    );
    let (dlt, config) = scope.open_with_config(path)?;
    let admin = if config.is_some() { Config::load(path).map(|whole| whole.admin) } else { Admin::from_environment() };
    // `console = false` is for the instances that share the config.
    let admin = Admin { console: true, ..admin.map_err(Misconfigured)? };
    let telemetry = Telemetry::start(&dlt.tracing, true, None).await.map_err(Misconfigured)?;
    let (console, address) = serve(&admin, listen, &telemetry).await?;

    // A wrong broker or topic is then an error now, and not on the first page.
    block_in_place(|| Scanner::new(&dlt).bounds())?;
    let mut controls = fleet::connect(&dlt.cluster, &Vec::from_iter(dlt.topics.routes().map(|route| &**route))).await?;
    let handles =
        Vec::from_iter(dlt.topics.routes().filter_map(|route| {
            Some(RouteHandle::new(route.clone(), controls.remove(&route.name)?.map(Arc::new), None))
        }));
    console.open(Backend::new(dlt, handles, &telemetry));
    let mut signals = Signals::listen()?;
    telemetry.health.enter(Phase::Running);
    print(format_args!("The console is at http://{address}/"))?;

    signals.next().await;
    telemetry.health.enter(Phase::Stopping);
    console.close().await;
    telemetry.stop().await;
    Ok(())
}

/// Serves the console for a command that is of no use without it. With no address named, any free port will do.
pub async fn serve(
    admin: &Admin,
    listen: Option<SocketAddr>,
    telemetry: &Arc<Telemetry>,
) -> Result<(Arc<Console>, SocketAddr)> {
    let configured = if let Some(Listen::At(address)) = admin.listen { Some(address) } else { None };
    let named = listen.or(configured);
    let wanted = named.unwrap_or(admin::DEFAULT_ADDRESS);
    let console = Console::new(admin, wanted);
    if let Some(cause) = console.why_not_served() {
        bail!(Misconfigured(anyhow!("{cause}, as with NIXIE_ADMIN__OPERATORS__NAME=TOKEN")));
    }
    let listener = match TcpListener::bind(wanted).await {
        Err(_) if named.is_none() => TcpListener::bind((wanted.ip(), 0)).await,
        listener => listener,
    };
    let listener =
        listener.map_err(|error| anyhow!("cannot listen on {wanted}: {error}; name another with --listen"))?;
    let address = listener.local_addr().context("the listener has no address")?;
    tokio::spawn(admin::serve(listener, telemetry.clone(), console.clone()));
    Ok((console, address))
}
