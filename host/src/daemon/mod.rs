//! Assembles a running nixie from a config: the topics, the releases, the console and the routes.
//!
//! [`run`] is the whole of `nixie run`. It builds a [`Daemon`], which runs the routes until a signal stops them.

mod process;
mod single_route;
mod topics;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use process::{RunOptions, run};
pub use single_route::SingleRoute;

use crate::config::{Config, Route};
use crate::console::{Backend, Console, RouteHandle};
use crate::control::DEPENDENT_FEATURES;
use crate::dlt::{DltContext, DltTopics};
use crate::fleet::{self, ControlTopic};
use crate::kafka::Cluster;
use crate::plugin::Runtime;
use crate::record::Role;
use crate::releases::{ConfiguredRoutes, ReleaseManager};
use crate::route::{self, RouteContext};
use crate::signals::Signals;
use crate::telemetry::Phase;

pub struct Daemon {
    routes: Vec<(Arc<Route>, ReleaseManager)>,
    context: RouteContext,
    console: Arc<Console>,
}

impl Daemon {
    /// Prepares the cluster, loads the releases and opens the console. No route has joined its group yet.
    pub async fn start(
        config: Arc<Config>,
        runtime: &Arc<Runtime>,
        cluster: &Arc<Cluster>,
        configured: &ConfiguredRoutes,
        console: Arc<Console>,
        creates_all_topics: bool,
    ) -> Result<Self> {
        let snapshot = topics::prepare(cluster, &config, creates_all_topics).await?;
        let mut routes = Vec::new();
        let mut handles = Vec::new();
        for (name, control) in fleet::connect(cluster, &Vec::from_iter(config.routes.values())).await? {
            let control = control.map(Arc::new).inspect_err(|cause| {
                let route = &name;
                let lacks = DEPENDENT_FEATURES;
                tracing::warn!(route, %cause, lacks, "route runs without its control topic, until a restart");
            });
            if let Ok(control) = control.clone() {
                // If it fails, the next start or the next deployment does it.
                tokio::spawn(async move { control.collect_garbage().await });
            }
            let route = Arc::new(config.routes[&name].clone());
            let releases = ReleaseManager::start(runtime, configured.subscribe(&name), control.clone().ok()).await;
            routes.push((route.clone(), releases.with_context(|| format!("route `{name}`"))?));
            handles.push(RouteHandle::new(route, control, Some(configured.subscribe(&name))));
        }
        let served = Vec::from_iter(routes.iter().map(|(route, _)| route.clone()));
        let dlt =
            DltContext::new(cluster, DltTopics::of_routes(&served), &config.tracing).with_registry(&runtime.registry);
        let telemetry = runtime.telemetry.clone();
        console.open(Backend::new(dlt, handles, &telemetry));
        Ok(Self { routes, context: RouteContext { cluster: cluster.clone(), snapshot, telemetry }, console })
    }

    pub fn control(&self, route: &str) -> Option<&Arc<ControlTopic>> {
        self.routes.iter().find(|(known, _)| known.name == route)?.1.control()
    }

    /// Runs the routes until a signal comes or one fails. `announce` is called once every route runs.
    pub async fn run(self, until_caught_up: bool, announce: impl FnOnce()) -> Result<()> {
        let Self { routes, context, console } = self;
        let RouteContext { cluster, snapshot, telemetry } = &context;
        let awaited = routes.iter().filter(|_| until_caught_up);
        let waits = awaited.map(|(route, _)| route::until_caught_up(cluster, snapshot, route));
        let caught_up = try_join_all(waits.collect::<Result<Vec<_>>>()?);

        let mut signals = Signals::listen()?;
        let stop = watch::Sender::new(());
        let mut running = JoinSet::new();
        for (route, releases) in routes {
            let plugins = releases.versions().borrow().plugins.clone();
            let [processor, classifier] = Role::ALL.map(|role| plugins.label(role));
            tracing::info!(route = route.name, group = route.group(), processor, classifier, "route starts");
            running.spawn(route::start(&context, &route, releases, None, stop.subscribe())?);
        }
        telemetry.health.enter(Phase::Running);
        announce();

        // A route ends by itself only if it fails. The others then stop too, so that the failure is seen.
        let caught_up = tokio::spawn(caught_up);
        let mut outcome = tokio::select! {
            () = signals.next() => Ok(()),
            Some(ended) = running.join_next() => ended?,
            waited = caught_up, if until_caught_up => waited?.map(drop),
        };
        tracing::info!("stopping");
        telemetry.health.enter(Phase::Stopping);
        stop.send_replace(());
        running.spawn(async move {
            console.close().await;
            Ok(())
        });
        loop {
            tokio::select! {
                ended = running.join_next() => match ended {
                    Some(ended) => outcome = outcome.and(ended?),
                    None => return outcome,
                },
                () = signals.next() => bail!("stopped at once, so some records will be processed again"),
            }
        }
    }
}
