//! Each route's status, with what flows through its topics. All of it comes from Kafka, so any process tells the same.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::advice::describe_error;
use super::backend::{Backend, Ready, RouteHandle};
use super::error::{ApiResult, json_response};
use crate::clock::now;
use crate::dlt::{Backlog, DltContext, DltTopics};
use crate::fleet::RouteStatus;
use crate::kafka::Cluster;
use crate::record::Millis;
use crate::setup::ClusterSnapshot;

/// An overview is reused for this long, so that many viewers cost Kafka no more than one.
const FRESH_FOR: Duration = Duration::from_secs(1);
const SNAPSHOT_FRESH_FOR: Duration = Duration::from_secs(60);
const RATE_WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct OverviewCache {
    snapshot: Option<(ClusterSnapshot, Instant)>,
    monitors: BTreeMap<String, RouteMonitor>,
    last: Option<(Value, Instant)>,
    /// This has each route's last pause or resume. Whoever gave a new one wants to see it at once.
    last_commands: Vec<Option<i64>>,
}

struct RouteMonitor {
    backlog: Backlog,
    /// Each topic has its samples here, oldest first.
    samples: BTreeMap<String, VecDeque<OffsetSample>>,
}

#[derive(Clone, Copy)]
struct OffsetSample {
    at: Instant,
    written: i64,
    settled: i64,
}

#[derive(Serialize)]
struct RouteOverview<'a> {
    #[serde(flatten)]
    status: RouteStatus<'a>,
    owner: Option<&'a str>,
    flow: Vec<TopicFlow>,
    /// This says why the lag of the sources and retry topics is not known.
    lag_problem: Option<String>,
    /// This says why the open dead letters are not known.
    letters_problem: Option<String>,
}

/// A flow describes one of a route's topics.
#[derive(Default, Serialize)]
struct TopicFlow {
    topic: String,
    kind: &'static str,
    delay_ms: Option<Millis>,
    /// The rates are in offsets a second.
    written_rate: Option<f64>,
    settled_rate: Option<f64>,
    lag: Option<i64>,
    open_letters: Option<usize>,
    oldest_letter_at: Option<Millis>,
}

pub async fn overview(Ready(backend): Ready) -> ApiResult {
    let shared = backend.clone();
    backend
        .overview_cache
        .with(OverviewCache::default, move |overview_cache| json_response(overview_cache.refresh(&shared)?))
        .await
}

impl OverviewCache {
    fn refresh(&mut self, backend: &Backend) -> Result<&Value> {
        let last_commands =
            Vec::from_iter(backend.routes.values().map(|route_handle| route_handle.state().last_command_offset()));
        let has_news = std::mem::replace(&mut self.last_commands, last_commands.clone()) != last_commands;
        let last = match self.last.take().filter(|(_, at)| at.elapsed() < FRESH_FOR && !has_news) {
            Some(last) => last,
            None => (json!({ "at": now(), "routes": self.routes(backend)? }), Instant::now()),
        };
        Ok(&self.last.insert(last).0)
    }

    fn routes(&mut self, backend: &Backend) -> Result<Vec<Value>> {
        let (Some(config), DltContext { cluster, tracing, .. }) = (&backend.config, &backend.dlt) else {
            return Ok(Vec::new());
        };
        let snapshot = match self.snapshot.take().filter(|(_, at)| at.elapsed() < SNAPSHOT_FRESH_FOR) {
            Some(snapshot) => snapshot,
            None => (Handle::current().block_on(ClusterSnapshot::take(cluster, config))?, Instant::now()),
        };
        let (snapshot, _) = &*self.snapshot.insert(snapshot);
        let refresh = |(name, route_handle @ RouteHandle { route, .. }): (&String, &RouteHandle)| {
            let monitor = self.monitors.entry(name.clone()).or_insert_with(|| RouteMonitor {
                backlog: Backlog::new(
                    &DltContext::new(cluster, DltTopics::of_routes(std::slice::from_ref(route)), tracing),
                    route.group(),
                ),
                samples: BTreeMap::new(),
            });
            monitor.refresh(cluster, route_handle, snapshot)
        };
        Ok(backend.routes.iter().map(refresh).collect())
    }
}

impl RouteMonitor {
    fn refresh(
        &mut self,
        cluster: &Cluster,
        route_handle @ RouteHandle { route, .. }: &RouteHandle,
        snapshot: &ClusterSnapshot,
    ) -> Value {
        let state = route_handle.state();
        let status = RouteStatus::fetch(cluster, snapshot, route, &state, route_handle.problem());
        // A partition with no leader is when the instances' own reports are needed most.
        let lag_problem = status.as_ref().err().map(|error| format!("{error:#}"));
        let status = status.unwrap_or_else(|_| RouteStatus::new(route, &state, None, 0, route_handle.problem()));
        let mut flow = Vec::new();
        for partitions in status.lags.chunk_by(|one, next| one.topic == next.topic) {
            let topic = &partitions[0].topic;
            let (written, lag) = partitions.iter().fold((0, 0), |(end, lag), it| (end + it.end, lag + it.lag));
            let is_its =
                |retry_tier: usize| route.topics.iter().any(|source| route.retry_topic(source, retry_tier) == *topic);
            let delay_ms =
                (1..).zip(route.delays()).find(|(retry_tier, _)| is_its(*retry_tier)).map(|(_, delay)| delay);
            let kind = if route.topics.contains(topic) { "source" } else { "retry" };
            flow.push(TopicFlow {
                kind,
                delay_ms,
                lag: Some(lag),
                ..flow_with_rates(&mut self.samples, topic, written, written - lag)
            });
        }
        let letters_problem = self.backlog.count().err().map(|error| describe_error(&error));
        for (topic, backlog) in self.backlog.topics().filter(|_| letters_problem.is_none()) {
            let kind = match &**topic {
                topic if route.topics.iter().any(|it| route.dead_letter_topic(it) == topic) => "dead-letter",
                topic if route.topics.iter().any(|it| route.quarantine_topic(it) == topic) => "quarantine",
                _ => "compensation",
            };
            let open_letters = backlog.count;
            let oldest_letter_at = backlog.oldest;
            let rates = flow_with_rates(&mut self.samples, topic, backlog.end, 0);
            flow.push(TopicFlow { kind, open_letters, oldest_letter_at, settled_rate: None, ..rates });
        }
        json!(RouteOverview { status, owner: route.owner.as_deref(), flow, lag_problem, letters_problem })
    }
}

/// Returns a topic's flow, with its rates since the oldest sample in the window. The first call has no rates.
fn flow_with_rates(
    samples: &mut BTreeMap<String, VecDeque<OffsetSample>>,
    topic: &str,
    written: i64,
    settled: i64,
) -> TopicFlow {
    let samples = samples.entry(topic.into()).or_default();
    let at = Instant::now();
    samples.retain(|sample| at - sample.at < RATE_WINDOW);
    let oldest = samples.front().copied();
    samples.push_back(OffsetSample { at, written, settled });
    let rate = |growth: i64, since: Instant| growth.max(0) as f64 / (at - since).as_secs_f64();
    TopicFlow {
        topic: topic.into(),
        written_rate: oldest.map(|oldest| rate(written - oldest.written, oldest.at)),
        settled_rate: oldest.map(|oldest| rate(settled - oldest.settled, oldest.at)),
        ..TopicFlow::default()
    }
}
