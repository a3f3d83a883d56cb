//! What flows through each of a route's topics.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::config::Route;
use crate::dlt::Backlog;
use crate::fleet::RouteLag;
use crate::record::Millis;

const RATE_WINDOW: Duration = Duration::from_secs(30);

/// Each topic has its samples here, oldest first.
#[derive(Default)]
pub struct FlowMeter(BTreeMap<String, VecDeque<OffsetSample>>);

#[derive(Clone, Copy)]
struct OffsetSample {
    at: Instant,
    written: i64,
    settled: i64,
}

/// A flow describes one of a route's topics.
#[derive(Clone, Default, Serialize)]
pub struct TopicFlow {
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

impl FlowMeter {
    /// Describes the sources and the retry topics.
    pub fn of_lag(&mut self, route: &Route, lag: &RouteLag) -> Vec<TopicFlow> {
        let mut flow = Vec::new();
        for partitions in lag.partitions.chunk_by(|one, next| one.topic == next.topic) {
            let topic = &partitions[0].topic;
            let (written, lag) = partitions.iter().fold((0, 0), |(end, lag), it| (end + it.end, lag + it.lag));
            let is_its =
                |retry_tier: usize| route.topics.iter().any(|source| route.retry_topic(source, retry_tier) == *topic);
            let delay_ms =
                (1..).zip(route.delays()).find(|(retry_tier, _)| is_its(*retry_tier)).map(|(_, delay)| delay);
            let kind = if route.topics.contains(topic) { "source" } else { "retry" };
            flow.push(TopicFlow { kind, delay_ms, lag: Some(lag), ..self.with_rates(topic, written, written - lag) });
        }
        flow
    }

    /// Describes the topics that take dead letters.
    pub fn of_backlog(&mut self, route: &Route, backlog: &Backlog) -> Vec<TopicFlow> {
        let mut flow = Vec::new();
        for (topic, backlog) in backlog.topics() {
            let kind = match &**topic {
                topic if route.topics.iter().any(|it| route.dead_letter_topic(it) == topic) => "dead-letter",
                topic if route.topics.iter().any(|it| route.quarantine_topic(it) == topic) => "quarantine",
                _ => "compensation",
            };
            let (open_letters, oldest_letter_at) = (backlog.count, backlog.oldest);
            let rates = self.with_rates(topic, backlog.end, 0);
            flow.push(TopicFlow { kind, open_letters, oldest_letter_at, settled_rate: None, ..rates });
        }
        flow
    }

    /// The rates are since the oldest sample in the window, so the first call has none.
    fn with_rates(&mut self, topic: &str, written: i64, settled: i64) -> TopicFlow {
        let samples = self.0.entry(topic.into()).or_default();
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
}
