//! `nixie demo --serve`: two routes with live traffic, to explore in the console.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;

use super::traffic;
use crate::cli::{console, print};
use crate::config::Config;
use crate::control::Stage;
use crate::daemon::Daemon;
use crate::fleet::{ControlTopic, RouteOperator, new_release};
use crate::kafka::{Cluster, Producer};
use crate::plugin::{Component, ComponentSource, Runtime};
use crate::registry::Registry;
use crate::releases::ConfiguredRoutes;
use crate::telemetry::Telemetry;

const SHADOW: &str = "builtin:library-classifier";
const THINGS_TO_TRY: &str = "\
Loans and clicks keep coming until Ctrl-C. Some things to try:
  1. Under Dead letters, open the largest cluster, and redrive all of it with the fix `.ms |= tonumber`.
  2. Open a loan that is out of stock, edit it to `payload=ok`, and find it under Audit.
  3. Under Plugins, see where the shadow disagrees, and promote it.";

pub async fn serve(
    config: Config,
    cluster: Arc<Cluster>,
    listen: Option<SocketAddr>,
    telemetry: &Arc<Telemetry>,
) -> Result<()> {
    let (console, address) = console::serve(&config.admin, listen, telemetry).await?;
    let runtime = Runtime::new(telemetry, Registry::default())?;
    let configured = ConfiguredRoutes::load(&runtime, &config).await?;
    let daemon = Daemon::start(Arc::new(config), &runtime, &cluster, &configured, console, true).await?;
    // An earlier demo on a real cluster may have left its release there.
    if let Some(control) = daemon.control("inventory").filter(|it| it.state.borrow().current().next().is_none()) {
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
    let operator = RouteOperator::new("inventory", control, "demo".into(), None);
    let deployed = operator.deployment(None);
    let mut release =
        new_release(&component, &source, Some(Default::default()), Stage::Shadow { allow_http: false }, deployed);
    control.upload(&mut release, &source.bytes).await?;
    operator.activate(release).await?;
    Ok(())
}
