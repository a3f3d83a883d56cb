//! `nixie run`.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Misconfigured, print, refuse_errors};
use crate::config::Config;
use crate::kafka::{Cluster, Embedded, Found, Settings, TopicSpec};
use crate::plugin::Runtime;
use crate::record::Role;
use crate::route::{self, Keeper, Reloader, Surroundings};
use crate::setup::{self, Survey};
use crate::telemetry::{Phase, Telemetry};
use crate::{admin, fleet};

const TRIAL_PARTITIONS: i32 = 3;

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
    if let Some(listener) = listener {
        tokio::spawn(admin::serve(listener, telemetry.clone()));
    }
    let outcome = async {
        let (runtime, config) = (Runtime::new(&telemetry)?, Arc::new(config));
        let reloader = Reloader::load(&runtime, path, &config).await.map_err(Misconfigured)?;
        let settings = settings.for_routes(config.routes.len());
        let cluster =
            Arc::new(if options.embedded { Cluster::embedded(Embedded::start()?)? } else { Cluster::new(settings)? });
        let survey = prepare(&cluster, &config, options.embedded).await?;
        let keepers = start_keepers(&runtime, &cluster, &config, &reloader).await?;
        tokio::spawn(reloader.run(hangups));
        let surroundings = Surroundings { cluster, survey, telemetry: telemetry.clone() };
        run_routes(&config, keepers, &surroundings, &options, admin).await
    };
    let outcome = outcome.await;
    telemetry.stop().await;
    outcome
}

/// One for each route, in order.
async fn start_keepers(
    runtime: &Arc<Runtime>,
    cluster: &Arc<Cluster>,
    config: &Config,
    reloader: &Reloader,
) -> Result<Vec<Keeper>> {
    let mut keepers = Vec::new();
    for (route, control) in fleet::connect(cluster, &Vec::from_iter(config.routes.values())).await? {
        let control = control.inspect_err(|cause| {
            tracing::warn!(route, %cause, lacks = fleet::LACKS, "route runs without its control topic, until a restart");
        });
        let control = control.ok().map(Arc::new);
        if let Some(control) = control.clone() {
            // If it fails, the next start or the next deployment does it.
            tokio::spawn(async move { control.tidy().await });
        }
        let keeper = Keeper::start(runtime, reloader.configured(&route), control).await;
        keepers.push(keeper.with_context(|| format!("route `{route}`"))?);
    }
    Ok(keepers)
}

async fn run_routes(
    config: &Config,
    keepers: Vec<Keeper>,
    surroundings @ Surroundings { cluster, survey, telemetry }: &Surroundings,
    options: &Options,
    admin: Option<SocketAddr>,
) -> Result<()> {
    let routes: Vec<_> = config.routes.values().cloned().map(Arc::new).collect();
    for finding in setup::of_config(config) {
        tracing::warn!("{finding}");
    }
    if options.embedded {
        print(format_args!("The embedded broker listens on {}", cluster.settings().brokers()))?;
    }
    let waits =
        routes.iter().filter(|_| options.until_caught_up).map(|route| route::until_caught_up(cluster, survey, route));
    let caught_up = try_join_all(waits.collect::<Result<Vec<_>>>()?);

    let mut signals = Signals::listen()?;
    let (stop, mut running) = (watch::Sender::new(()), JoinSet::new());
    for (keeper, route) in keepers.into_iter().zip(&routes) {
        let plugins = keeper.versions().borrow().plugins.clone();
        let [processor, classifier] = Role::ALL.map(|role| plugins.label(role));
        tracing::info!(route = route.name, group = route.group(), processor, classifier, "route starts");
        running.spawn(route::start(surroundings, route, keeper, None, stop.subscribe())?);
    }
    telemetry.health.enter(Phase::Running);
    admin.iter().for_each(|address| tracing::info!(%address, "admin listens"));

    // A route ends by itself only if it fails. The others then stop too, so that the failure is seen.
    let caught_up = tokio::spawn(caught_up);
    let mut outcome = tokio::select! {
        () = signals.next() => Ok(()),
        Some(ended) = running.join_next() => ended?,
        waited = caught_up, if options.until_caught_up => waited?.map(drop),
    };
    tracing::info!("stopping");
    telemetry.health.enter(Phase::Stopping);
    stop.send_replace(());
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

/// Refuses a cluster that cannot serve the config, and creates nixie's own topics. A trial also gets its
/// sources and outputs.
pub async fn prepare(cluster: &Cluster, config: &Config, is_trial: bool) -> Result<Survey> {
    let mut survey = Survey::take(cluster, config).await?;
    for route in config.routes.values().filter(|_| is_trial) {
        for need in survey.needs(route).into_iter().filter(|need| !need.purpose.is_own()) {
            if let Found::Nothing = survey.found(&need.topic) {
                survey.create(cluster, &need.topic, &TopicSpec::for_trial(TRIAL_PARTITIONS)).await?;
            }
        }
    }
    let findings = setup::of_cluster(cluster, config, &survey, config.kafka.create_topics || is_trial);
    refuse_errors(&findings)?;
    // The route says itself what it lacks, once it has tried.
    for finding in findings.iter().filter(|it| it.severity == setup::Severity::Warning && it.code != "no-control-topic")
    {
        tracing::warn!("{finding}");
    }
    let is_control = |topic: &str| config.routes.values().any(|route| route.control_topic() == topic);
    let may_create = config.kafka.create_topics || is_trial;
    let created = if may_create { survey.create_missing(cluster, config, is_control).await? } else { Vec::new() };
    for topic in created {
        tracing::info!(topic, "topic created");
    }
    Ok(survey)
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
