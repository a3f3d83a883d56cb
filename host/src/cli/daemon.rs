//! A config's routes, from their start to the signal that stops them.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::refuse_errors;
use super::signals::Signals;
use crate::config::{Config, Route};
use crate::console::{Backend, Console, Station};
use crate::control::LACKS;
use crate::desk::Desk;
use crate::fleet::{self, ControlTopic};
use crate::kafka::{Cluster, TopicLookup, TopicSpec};
use crate::plugin::Runtime;
use crate::record::Role;
use crate::route::{self, Configured, ReleaseManager, RouteContext};
use crate::setup::{self, ClusterSnapshot};
use crate::telemetry::Phase;

const TRIAL_PARTITIONS: i32 = 3;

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
        configured: impl Fn(&str) -> watch::Receiver<Arc<Configured>>,
        console: Arc<Console>,
        is_trial: bool,
    ) -> Result<Self> {
        let survey = prepare(cluster, &config, is_trial).await?;
        let (mut routes, mut stations) = (Vec::new(), Vec::new());
        for (name, control) in fleet::connect(cluster, &Vec::from_iter(config.routes.values())).await? {
            let control = control.map(Arc::new).inspect_err(|cause| {
                let (route, lacks) = (&name, LACKS);
                tracing::warn!(route, %cause, lacks, "route runs without its control topic, until a restart");
            });
            if let Ok(control) = control.clone() {
                // If it fails, the next start or the next deployment does it.
                tokio::spawn(async move { control.tidy().await });
            }
            let route = Arc::new(config.routes[&name].clone());
            let keeper = ReleaseManager::start(runtime, configured(&name), control.clone().ok()).await;
            routes.push((route.clone(), keeper.with_context(|| format!("route `{name}`"))?));
            stations.push(Station { route, control, configured: Some(configured(&name)) });
        }
        let served = Vec::from_iter(routes.iter().map(|(route, _)| route.clone()));
        let (desk, telemetry) = (Desk::of_routes(cluster, &served, &config.tracing), runtime.telemetry.clone());
        console.open(Backend::new(desk, Some(config), stations, &telemetry));
        Ok(Self { routes, context: RouteContext { cluster: cluster.clone(), survey, telemetry }, console })
    }

    pub fn control(&self, route: &str) -> Option<&Arc<ControlTopic>> {
        self.routes.iter().find(|(known, _)| known.name == route)?.1.control()
    }

    /// `announce` is called once every route runs.
    pub async fn run(self, until_caught_up: bool, announce: impl FnOnce()) -> Result<()> {
        let Self { routes, context, console } = self;
        let RouteContext { cluster, survey, telemetry } = &context;
        let awaited = routes.iter().filter(|_| until_caught_up);
        let waits = awaited.map(|(route, _)| route::until_caught_up(cluster, survey, route));
        let caught_up = try_join_all(waits.collect::<Result<Vec<_>>>()?);

        let mut signals = Signals::listen()?;
        let (stop, mut running) = (watch::Sender::new(()), JoinSet::new());
        for (route, keeper) in routes {
            let plugins = keeper.versions().borrow().plugins.clone();
            let [processor, classifier] = Role::ALL.map(|role| plugins.label(role));
            tracing::info!(route = route.name, group = route.group(), processor, classifier, "route starts");
            running.spawn(route::start(&context, &route, keeper, None, stop.subscribe())?);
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

/// Refuses a cluster that cannot serve the config, and creates nixie's own topics. A trial also gets its
/// sources and outputs.
pub async fn prepare(cluster: &Cluster, config: &Config, is_trial: bool) -> Result<ClusterSnapshot> {
    let mut survey = ClusterSnapshot::take(cluster, config).await?;
    for route in config.routes.values().filter(|_| is_trial) {
        for need in survey.needs(route).into_iter().filter(|need| !need.purpose.is_own()) {
            if let TopicLookup::Nothing = survey.found(&need.topic) {
                survey.create(cluster, &need.topic, &TopicSpec::for_trial(TRIAL_PARTITIONS)).await?;
            }
        }
    }
    let may_create = config.kafka.create_topics || is_trial;
    let findings = setup::of_cluster(cluster, config, &survey, may_create);
    refuse_errors(&findings)?;
    // The route says itself what it lacks, once it has tried.
    for finding in findings.iter().filter(|it| it.severity == setup::Severity::Warning && it.code != "no-control-topic")
    {
        tracing::warn!("{finding}");
    }
    let is_control = |topic: &str| config.routes.values().any(|route| route.control_topic() == topic);
    let created = if may_create { survey.create_missing(cluster, config, is_control).await? } else { Vec::new() };
    for topic in created {
        tracing::info!(topic, "topic created");
    }
    Ok(survey)
}
