//! Each route's status, with what flows through its topics. All of it comes from Kafka, so any process tells the same.
//!
//! Each route is read apart, so that one whose partition has no leader does not hold up the others.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::RouteHandle;
use super::advice::describe_error;
use super::backend::{Backend, FRESH_FOR, PATIENCE, Ready};
use super::error::{ApiResult, json_response};
use super::flow::{FlowMeter, TopicFlow};
use super::refreshed::Refreshed;
use crate::clock::now;
use crate::dlt::{Backlog, DltContext, DltTopics};
use crate::fleet::{RouteLag, RouteStatus, holds_revision};
use crate::record::Millis;

/// The first count reads every dead letter, and the rest of the page does not wait for that.
const COUNT_PATIENCE: Duration = Duration::from_millis(700);
const COUNT_FRESH_FOR: Duration = Duration::from_secs(2);
/// While a slow reading is under way, the last is shown for this long.
const SHOWN_FOR: Duration = Duration::from_secs(10);

/// There is one monitor for each route, in their order.
pub struct RouteMonitors(Vec<RouteMonitor>);

struct RouteMonitor {
    lag: Refreshed<FlowMeter, Result<(RouteLag, Vec<TopicFlow>), String>>,
    letters: Refreshed<(Backlog, FlowMeter), Result<Vec<TopicFlow>, String>>,
}

#[derive(Serialize)]
struct RouteOverview<'a> {
    #[serde(flatten)]
    status: RouteStatus<'a>,
    owner: Option<&'a str>,
    /// These two are the ceilings of each instance's limits.
    concurrency: usize,
    rate_limit: Option<f64>,
    revision: String,
    flow: Vec<TopicFlow>,
    /// This says why the open dead letters are not known.
    letters_problem: Option<String>,
}

pub async fn overview(Ready(backend): Ready) -> ApiResult {
    let new = || Arc::new(RouteMonitors(backend.routes.values().map(|it| RouteMonitor::new(&backend, it)).collect()));
    let monitors = backend.monitors.with(new, |monitors| Ok(monitors.clone())).await?;
    let routes = || backend.routes.values().zip(&monitors.0);
    let outage = backend.ping().await.err();
    if outage.is_none() {
        routes().for_each(|(handle, monitor)| monitor.refresh(&backend, handle));
    }
    let mut described = Vec::new();
    for (handle, monitor) in routes() {
        described.push(monitor.describe(handle, outage.as_ref()).await);
    }
    let (problem, answered_at) = outage.unzip();
    json_response(json!({ "at": answered_at.unwrap_or_else(now), "problem": problem, "routes": described }))
}

impl RouteMonitor {
    fn new(Backend { dlt, .. }: &Backend, RouteHandle { route, .. }: &RouteHandle) -> Self {
        let context = DltContext::new(&dlt.cluster, DltTopics::of_routes(std::slice::from_ref(route)), &dlt.tracing);
        let backlog = Backlog::new(&context, route.group());
        Self { lag: Refreshed::new(FlowMeter::default()), letters: Refreshed::new((backlog, FlowMeter::default())) }
    }

    fn refresh(&self, backend: &Backend, handle: &RouteHandle) {
        let (cluster, route) = (backend.dlt.cluster.clone(), handle.route.clone());
        self.lag.refresh(FRESH_FOR, move |meter| {
            let lag = RouteLag::fetch(&cluster, &route).map_err(|error| format!("{error:#}"))?;
            let flow = meter.of_lag(&route, &lag);
            Ok((lag, flow))
        });
        let route = handle.route.clone();
        self.letters.refresh(COUNT_FRESH_FOR, move |(backlog, meter)| {
            backlog.count().map_err(|error| describe_error(&error))?;
            Ok(meter.of_backlog(&route, backlog))
        });
    }

    async fn describe(&self, handle: &RouteHandle, outage: Option<&(String, Millis)>) -> Value {
        let (lag, letters) = match outage {
            Some((problem, _)) => (Err(problem.clone()), Err(problem.clone())),
            None => {
                let slow = || Err("Kafka is slow to answer; check that the route's partitions have leaders".into());
                let lag = self.lag.current(PATIENCE).await.or_else(|| self.lag.last(SHOWN_FOR));
                let lag = lag.as_deref().cloned().unwrap_or_else(slow);
                let letters = self.letters.current(COUNT_PATIENCE).await.or_else(|| self.letters.last(SHOWN_FOR));
                (lag, letters.as_deref().cloned().unwrap_or_else(|| Err("they are still being counted".into())))
            }
        };
        let (route, state) = (handle.current_route(), handle.state());
        let flow = lag.iter().flat_map(|(_, flow)| flow).chain(letters.iter().flatten()).cloned().collect();
        let known_at = outage.map_or_else(now, |(_, answered_at)| *answered_at);
        json!(RouteOverview {
            status: RouteStatus::new(&route, &state, lag.map(|(lag, _)| lag), handle.problem(), known_at),
            owner: route.owner.as_deref(),
            concurrency: route.concurrency,
            rate_limit: route.rate_limit,
            revision: holds_revision(&state),
            flow,
            letters_problem: letters.err(),
        })
    }
}
