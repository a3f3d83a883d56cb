//! Keeps `{group}.dlt` committed, and the gauges of open letters current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::KeyValue;
use tokio::task::{JoinSet, spawn_blocking};

use super::{Observer, Status};
use crate::clock::now;
use crate::config::{Route, Tracing};
use crate::desk::{Backlog, Desk};
use crate::kafka::Cluster;
use crate::record::Millis;
use crate::telemetry::{Gauge, GaugeValue, Telemetry, route_labels};

const INTERVAL: Duration = Duration::from_secs(5);

pub struct Watch {
    route: Arc<Route>,
    cluster: Arc<Cluster>,
    telemetry: Arc<Telemetry>,
    running: Option<JoinSet<()>>,
}

/// Takes the gauges with it, since another instance reports them from then on.
struct Publisher {
    name: String,
    telemetry: Arc<Telemetry>,
}

impl Watch {
    pub fn new(route: &Arc<Route>, cluster: &Arc<Cluster>, telemetry: &Arc<Telemetry>) -> Self {
        Self { route: route.clone(), cluster: cluster.clone(), telemetry: telemetry.clone(), running: None }
    }
}

impl Observer for Watch {
    fn looked_at(&mut self, status: &Status) {
        if !status.is_first {
            self.running = None;
        } else if self.running.is_none() {
            let publisher =
                Publisher { name: format!("{}/backlog", self.route.name), telemetry: self.telemetry.clone() };
            self.running.insert(JoinSet::new()).spawn(keep(self.route.clone(), self.cluster.clone(), publisher));
        }
    }
}

async fn keep(route: Arc<Route>, cluster: Arc<Cluster>, publisher: Publisher) {
    let desk = Desk::of_routes(&cluster, std::slice::from_ref(&route), &Tracing::default());
    let (mut state, mut last_trouble) = ((desk, Backlog::new(route.group())), None);
    loop {
        let refresh = move || {
            let outcome = state.1.refresh(&mut state.0);
            (state, outcome)
        };
        let Ok((refreshed, outcome)) = spawn_blocking(refresh).await else { return };
        state = refreshed;
        let published = readings(&route, &cluster, &state.1)
            .await
            .map(|it| publisher.telemetry.metrics.publish(&publisher.name, it));
        let trouble = outcome.and(published).err().map(|error| format!("{error:#}"));
        if let Some(cause) = trouble.as_ref().filter(|_| last_trouble.is_none()) {
            tracing::warn!(
                route = route.name,
                cause,
                "the count of open letters is not kept up; records are not affected"
            );
        }
        last_trouble = trouble;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn readings(route: &Route, cluster: &Cluster, backlog: &Backlog) -> Result<Vec<GaugeValue>> {
    let in_use = Vec::from_iter(backlog.piles().filter(|(_, pile)| pile.count > 0).map(|(topic, _)| &**topic));
    // Each time, so that the gauge follows a retention that was raised.
    let configs = cluster.configs(&in_use).await?;
    let mut readings = Vec::new();
    for (topic, pile) in backlog.piles() {
        let reading = |gauge, value| GaugeValue {
            gauge,
            value,
            labels: route_labels(route, [KeyValue::new("topic", topic.clone())]),
        };
        readings.push(reading(Gauge::OpenLetters, pile.count as i64));
        let retention =
            configs.get(&**topic).filter(|it| it.expires && it.retention < Millis::MAX).map(|it| it.retention);
        let expiry = pile
            .oldest
            .zip(retention)
            .map(|(oldest, retention)| oldest.saturating_add(retention).saturating_sub(now()));
        readings.extend(expiry.map(|millis| reading(Gauge::LetterExpiry, millis.max(0) / 1000)));
    }
    Ok(readings)
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.telemetry.metrics.publish(&self.name, Vec::new());
    }
}
