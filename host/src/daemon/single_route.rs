//! One route that its caller drives, with no control topic, console or signals. The demo uses it.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::topics;
use crate::config::{Config, Route};
use crate::kafka::Cluster;
use crate::plugin::{Plugins, Runtime};
use crate::registry::Registry;
use crate::releases::{ConfiguredPlugins, ReleaseManager, Version};
use crate::route::{self, Observer, RouteContext};
use crate::telemetry::Telemetry;

pub struct SingleRoute {
    runtime: Arc<Runtime>,
    configured: watch::Sender<Arc<ConfiguredPlugins>>,
    versions: watch::Receiver<Arc<Version>>,
    stop: watch::Sender<()>,
    running: JoinHandle<Result<()>>,
}

impl SingleRoute {
    /// Creates the config's missing topics, its sources too, and starts the route.
    pub async fn start(
        config: &Config,
        route: &Arc<Route>,
        cluster: &Arc<Cluster>,
        telemetry: &Arc<Telemetry>,
        observer: Box<dyn Observer>,
    ) -> Result<Self> {
        let runtime = Runtime::new(telemetry, Registry::default())?;
        let configured = watch::Sender::new(ConfiguredPlugins::load(&runtime, route).await?);
        let releases = ReleaseManager::start(&runtime, configured.subscribe(), None).await?;
        let versions = releases.versions();
        let snapshot = topics::prepare(cluster, config, true).await?;
        let context = RouteContext { cluster: cluster.clone(), snapshot, telemetry: telemetry.clone() };
        let stop = watch::Sender::new(());
        let running = tokio::spawn(route::start(&context, route, releases, Some(observer), stop.subscribe())?);
        Ok(Self { runtime, configured, versions, stop, running })
    }

    /// Swaps in the plugins that `changed` names, and returns them once they serve.
    pub async fn swap_plugins(&mut self, changed: &Route) -> Result<Arc<Plugins>> {
        self.configured.send_replace(ConfiguredPlugins::load(&self.runtime, changed).await?);
        self.versions.changed().await?;
        Ok(self.versions.borrow().plugins.clone())
    }

    /// Stops the route, and waits until it has drained and committed.
    pub async fn stop(self) -> Result<()> {
        self.stop.send_replace(());
        self.running.await?
    }
}
