//! `nixie run`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Misconfigured, print, refuse_errors};
use crate::admin;
use crate::config::Config;
use crate::kafka::{Cluster, Embedded, Found, Settings, TopicSpec};
use crate::plugin::Runtime;
use crate::route::{self, Surroundings, Swapper};
use crate::setup::{self, Survey};
use crate::telemetry::{Phase, Telemetry};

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

pub async fn run((config, settings): (Config, Settings), options: Options) -> Result<()> {
    // First of all, so that a liveness probe has its answer while plugins compile.
    let listener = admin::bind(config.admin.listen).await?;
    let telemetry = Telemetry::start(&config.tracing, listener.is_some(), None).await.map_err(Misconfigured)?;
    let admin = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    if let Some(listener) = listener {
        tokio::spawn(admin::serve(listener, telemetry.clone()));
    }
    let outcome = run_routes(&config, settings, &options, &telemetry, admin).await;
    telemetry.stop().await;
    outcome
}

async fn run_routes(
    config: &Config,
    settings: Settings,
    options: &Options,
    telemetry: &Arc<Telemetry>,
    admin: Option<SocketAddr>,
) -> Result<()> {
    let runtime = Runtime::new(telemetry)?;
    let mut routes = Vec::new();
    for route in config.routes.values().cloned().map(Arc::new) {
        routes.push((Swapper::load(&runtime, &route).await.map_err(Misconfigured)?, route));
    }
    let cluster =
        Arc::new(if options.embedded { Cluster::embedded(Embedded::start()?)? } else { Cluster::new(settings)? });
    let survey = prepare(&cluster, config, options.embedded).await?;
    for finding in setup::of_config(config) {
        tracing::warn!("{finding}");
    }
    if options.embedded {
        print(format_args!("The embedded broker listens on {}", cluster.settings().brokers()))?;
    }
    let waits = routes
        .iter()
        .filter(|_| options.until_caught_up)
        .map(|(_, route)| route::until_caught_up(&cluster, &survey, route));
    let caught_up = try_join_all(waits.collect::<Result<Vec<_>>>()?);

    let surroundings = Surroundings { cluster, survey, telemetry: telemetry.clone() };
    let mut signals = Signals::listen()?;
    let (stop, mut running) = (watch::Sender::new(()), JoinSet::new());
    for (swapper, route) in routes {
        let plugins = swapper.current();
        let (processor, classifier) = (plugins.processor_label(), plugins.classifier_label());
        tracing::info!(route = route.name, group = route.group(), processor, classifier, "route starts");
        running.spawn(route::start(&surroundings, &route, &swapper, None, stop.subscribe())?);
        tokio::spawn(swapper.watch_files());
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
    for finding in findings.iter().filter(|finding| finding.severity == setup::Severity::Warning) {
        tracing::warn!("{finding}");
    }
    for topic in survey.create_missing(cluster, config).await? {
        tracing::info!(topic, "topic created");
    }
    Ok(survey)
}

struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
