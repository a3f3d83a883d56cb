//! Each route's status, with what flows through its topics. All of it comes from Kafka, so any process tells the same.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::backend::{Backend, Ready, Station};
use super::refusal::{Answer, answer};
use crate::clock::now;
use crate::desk::{Backlog, Desk};
use crate::fleet::RouteStatus;
use crate::record::Millis;
use crate::setup::ClusterSnapshot;

/// So that many viewers cost Kafka no more than one.
const FRESH_FOR: Duration = Duration::from_secs(1);
const SURVEY_FRESH_FOR: Duration = Duration::from_secs(60);
const RATE_WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Lookout {
    survey: Option<(ClusterSnapshot, Instant)>,
    watches: BTreeMap<String, Watch>,
    last: Option<(Value, Instant)>,
    /// Each route's last pause or resume. Whoever gave a new one wants to see it at once.
    orders: Vec<Option<i64>>,
}

struct Watch {
    desk: Desk,
    backlog: Backlog,
    /// By topic, the oldest first.
    samples: BTreeMap<String, VecDeque<Sample>>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    written: i64,
    settled: i64,
}

#[derive(Serialize)]
struct Overview<'a> {
    #[serde(flatten)]
    status: RouteStatus<'a>,
    owner: Option<&'a str>,
    flow: Vec<TopicFlow>,
    /// Why the sources and retry topics are not known.
    lag_problem: Option<String>,
    /// Why the open letters are not known.
    letters_problem: Option<String>,
}

/// One of a route's topics.
#[derive(Default, Serialize)]
struct TopicFlow {
    topic: String,
    kind: &'static str,
    delay_ms: Option<Millis>,
    /// Offsets a second.
    written_rate: Option<f64>,
    settled_rate: Option<f64>,
    lag: Option<i64>,
    open_letters: Option<usize>,
    oldest_letter_at: Option<Millis>,
}

pub async fn overview(Ready(backend): Ready) -> Answer {
    let shared = backend.clone();
    backend.lookout.with(Lookout::default, move |lookout| answer(lookout.look(&shared)?)).await
}

impl Lookout {
    fn look(&mut self, backend: &Backend) -> Result<&Value> {
        let orders = Vec::from_iter(backend.stations.values().map(|station| station.board().last_order()));
        let has_news = std::mem::replace(&mut self.orders, orders.clone()) != orders;
        let last = match self.last.take().filter(|(_, at)| at.elapsed() < FRESH_FOR && !has_news) {
            Some(last) => last,
            None => (json!({ "at": now(), "routes": self.routes(backend)? }), Instant::now()),
        };
        Ok(&self.last.insert(last).0)
    }

    fn routes(&mut self, backend: &Backend) -> Result<Vec<Value>> {
        let (Some(config), Desk { cluster, tracing, .. }) = (&backend.config, &backend.prototype) else {
            return Ok(Vec::new());
        };
        let survey = match self.survey.take().filter(|(_, at)| at.elapsed() < SURVEY_FRESH_FOR) {
            Some(survey) => survey,
            None => (Handle::current().block_on(ClusterSnapshot::take(cluster, config))?, Instant::now()),
        };
        let (survey, _) = &*self.survey.insert(survey);
        let look = |(name, station @ Station { route, .. }): (&String, &Station)| {
            let watch = self.watches.entry(name.clone()).or_insert_with(|| Watch {
                desk: Desk::of_routes(cluster, std::slice::from_ref(route), tracing),
                backlog: Backlog::new(route.group()),
                samples: BTreeMap::new(),
            });
            watch.look(station, survey)
        };
        Ok(backend.stations.iter().map(look).collect())
    }
}

impl Watch {
    fn look(&mut self, station @ Station { route, .. }: &Station, survey: &ClusterSnapshot) -> Value {
        let board = station.board();
        let status = RouteStatus::ask(&self.desk.cluster, survey, route, &board, station.problem());
        // A partition with no leader is when the instances' own reports are needed most.
        let lag_problem = status.as_ref().err().map(|error| format!("{error:#}"));
        let status = status.unwrap_or_else(|_| RouteStatus::new(route, &board, Vec::new(), 0, station.problem()));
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
                ..rated(&mut self.samples, topic, written, written - lag)
            });
        }
        let letters_problem = self.backlog.count(&mut self.desk).err().map(|error| format!("{error:#}"));
        for (topic, pile) in self.backlog.piles().filter(|_| letters_problem.is_none()) {
            let kind = match &**topic {
                topic if route.topics.iter().any(|it| route.dead_letter_topic(it) == topic) => "dead-letter",
                topic if route.topics.iter().any(|it| route.quarantine_topic(it) == topic) => "quarantine",
                _ => "compensation",
            };
            let (open_letters, oldest_letter_at) = (Some(pile.count), pile.oldest);
            let rated = rated(&mut self.samples, topic, pile.end, 0);
            flow.push(TopicFlow { kind, open_letters, oldest_letter_at, settled_rate: None, ..rated });
        }
        json!(Overview { status, owner: route.owner.as_deref(), flow, lag_problem, letters_problem })
    }
}

/// With its rates since the oldest sample in the window. The first look has none.
fn rated(samples: &mut BTreeMap<String, VecDeque<Sample>>, topic: &str, written: i64, settled: i64) -> TopicFlow {
    let (samples, at) = (samples.entry(topic.into()).or_default(), Instant::now());
    samples.retain(|sample| at - sample.at < RATE_WINDOW);
    let oldest = samples.front().copied();
    samples.push_back(Sample { at, written, settled });
    let rate = |growth: i64, since: Instant| growth.max(0) as f64 / (at - since).as_secs_f64();
    TopicFlow {
        topic: topic.into(),
        written_rate: oldest.map(|oldest| rate(written - oldest.written, oldest.at)),
        settled_rate: oldest.map(|oldest| rate(settled - oldest.settled, oldest.at)),
        ..TopicFlow::default()
    }
}
