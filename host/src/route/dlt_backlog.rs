//! A task beside the route's own. It keeps `{group}.dlt` committed, and the gauges of open dead letters current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::KeyValue;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};

use crate::clock::now;
use crate::config::{Route, Tracing};
use crate::dlt::{Backlog, DltContext, DltTopics};
use crate::kafka::Cluster;
use crate::record::Millis;
use crate::telemetry::{Gauge, GaugeValue, Telemetry, route_labels};

const INTERVAL: Duration = Duration::from_secs(5);

/// The routes take turns, since each reader holds tens of megabytes of fetched records.
static TURN: Semaphore = Semaphore::const_new(1);

pub struct BacklogTask {
    route: Arc<Route>,
    cluster: Arc<Cluster>,
    telemetry: Arc<Telemetry>,
    running: Option<JoinSet<()>>,
}

/// It withdraws the gauges when it is dropped, since another instance reports them from then on.
struct GaugePublisher {
    name: String,
    telemetry: Arc<Telemetry>,
}

impl BacklogTask {
    pub fn new(route: &Arc<Route>, cluster: &Arc<Cluster>, telemetry: &Arc<Telemetry>) -> Self {
        Self { route: route.clone(), cluster: cluster.clone(), telemetry: telemetry.clone(), running: None }
    }

    pub fn set_running(&mut self, should_run: bool) {
        if !should_run {
            self.running = None;
        } else if self.running.is_none() {
            let name = format!("{}/backlog", self.route.name);
            let publisher = GaugePublisher { name, telemetry: self.telemetry.clone() };
            let task = keep_current(self.route.clone(), self.cluster.clone(), publisher);
            self.running.insert(JoinSet::new()).spawn(task);
        }
    }
}

async fn keep_current(route: Arc<Route>, cluster: Arc<Cluster>, publisher: GaugePublisher) {
    let context = DltContext::new(&cluster, DltTopics::of_routes(std::slice::from_ref(&route)), &Tracing::default());
    let mut backlog = Backlog::new(&context, route.group());
    let mut last_error = None;
    loop {
        let Ok(turn) = TURN.acquire().await else { return };
        let refresh = move || {
            let outcome = backlog.refresh();
            drop(turn);
            (backlog, outcome)
        };
        let Ok(refreshed) = spawn_blocking(refresh).await else { return };
        let outcome;
        (backlog, outcome) = refreshed;
        let published = readings(&route, &cluster, &backlog)
            .await
            .map(|it| publisher.telemetry.metrics.publish(&publisher.name, it));
        let error = outcome.map_err(anyhow::Error::from).and(published).err().map(|error| format!("{error:#}"));
        if let Some(cause) = error.as_ref().filter(|_| last_error.is_none()) {
            tracing::warn!(
                route = route.name,
                cause,
                "the count of open dead letters is not kept up; records are not affected"
            );
        }
        last_error = error;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn readings(route: &Route, cluster: &Cluster, backlog: &Backlog) -> Result<Vec<GaugeValue>> {
    let in_use = Vec::from_iter(backlog.topics().filter(|(_, open)| open.count > Some(0)).map(|(topic, _)| &**topic));
    // The configs are read each time, so that the gauge follows a retention that was raised.
    let configs = cluster.configs(&in_use).await?;
    let mut readings = Vec::new();
    for (topic, open) in backlog.topics() {
        let reading = |gauge, value| GaugeValue {
            gauge,
            value,
            labels: route_labels(route, [KeyValue::new("topic", topic.clone())]),
        };
        readings.extend(open.count.map(|count| reading(Gauge::OpenLetters, count as i64)));
        let retention =
            configs.get(&**topic).filter(|it| it.expires && it.retention < Millis::MAX).map(|it| it.retention);
        let expiry = open
            .oldest
            .zip(retention)
            .map(|(oldest, retention)| oldest.saturating_add(retention).saturating_sub(now()));
        readings.extend(expiry.map(|millis| reading(Gauge::LetterExpiry, millis.max(0) / 1000)));
    }
    Ok(readings)
}

impl Drop for GaugePublisher {
    fn drop(&mut self) {
        self.telemetry.metrics.publish(&self.name, Vec::new());
    }
}
