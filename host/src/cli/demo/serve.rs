//! `nixie demo --serve`: two routes with live traffic, to explore in the console.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;

use super::traffic;
use crate::cli::{console, print};
use crate::clock::now;
use crate::config::Config;
use crate::control::{Stage, Stamp};
use crate::daemon::Daemon;
use crate::fleet::{ControlTopic, new_release};
use crate::kafka::{Cluster, Producer};
use crate::plugin::{Component, ComponentSource, Runtime};
use crate::releases::ConfiguredRoutes;
use crate::telemetry::Telemetry;

const SHADOW: &str = "builtin:library-classifier";
const THINGS_TO_TRY: &str = "\
Loans and clicks keep coming until Ctrl-C. Some things to try:
  1. Under Letters, open the largest cluster, and redrive all of it with the fix `.ms |= tonumber`.
  2. Open a loan that is out of stock, edit it to `payload=ok`, and find it under Audit.
  3. Under Plugins, see where the shadow disagrees, and promote it.";

pub async fn serve(
    config: Config,
    cluster: Arc<Cluster>,
    listen: Option<SocketAddr>,
    telemetry: &Arc<Telemetry>,
) -> Result<()> {
    let (console, address) = console::serve(&config.admin, listen, telemetry).await?;
    let runtime = Runtime::new(telemetry)?;
    let configured = ConfiguredRoutes::load(&runtime, &config).await?;
    let daemon = Daemon::start(Arc::new(config), &runtime, &cluster, &configured, console, true).await?;
    // An earlier demo on a real cluster may have left its release there.
    if let Some(control) = daemon.control("inventory").filter(|it| it.board.borrow().current().next().is_none()) {
        deploy_shadow(&runtime, control).await?;
    }
    let mut traffic = JoinSet::new();
    traffic.spawn(traffic::flow(Producer::new(cluster.settings(), None, None)));
    print(format_args!("The console is at http://{address}/\n\n{THINGS_TO_TRY}"))?;
    let outcome = daemon.run(false, || ()).await;
    traffic.shutdown().await;
    outcome
}

async fn deploy_shadow(runtime: &Runtime, control: &ControlTopic) -> Result<()> {
    let source = ComponentSource::read(SHADOW)?;
    let component = Component::compile(runtime, &source)?;
    let stamp = Stamp { at: now(), by: "demo".into() };
    let mut release =
        new_release(&component, &source, Some(Default::default()), Stage::Shadow { allow_http: false }, stamp);
    control.upload(&mut release, &source.bytes).await?;
    control.enact(&release).await.map(drop)
}
