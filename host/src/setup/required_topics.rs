//! The topics of a route, and how nixie's own are to be made.

use serde::Serialize;

use super::ClusterSnapshot;
use crate::config::Route;
use crate::kafka::{TopicConfig, TopicMetadata, TopicSpec};
use crate::letter::{EVIDENCE_ROOM, Format};
use crate::record::Millis;

/// Kafka's default, for a source whose own is not known.
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
/// Chunks are written before their dead letter, and must not expire before it.
const OVERFLOW_MARGIN: Millis = 86_400_000;
/// A checkpoint says which of the first release's retry records are done, and those can last a segment longer.
const CHECKPOINT_MARGIN: Millis = 7 * 86_400_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Source,
    Retry,
    DeadLetter,
    Quarantine,
    Audit,
    Overflow,
    Output,
    Control,
    Checkpoint,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        ["source", "retry", "dead-letter", "quarantine", "audit", "overflow", "output", "control", "checkpoint"]
            [self as usize]
    }

    /// Whether the topic is one that nixie may create.
    pub fn is_own(self) -> bool {
        !matches!(self, Self::Source | Self::Output)
    }

    pub fn is_read(self) -> bool {
        self != Self::Output
    }
}

pub struct RequiredTopic<'a> {
    pub topic: String,
    pub purpose: Purpose,
    /// The source that it serves. An output, the control topic and the checkpoint topic have none.
    pub source: Option<&'a str>,
    /// Only nixie's own topics have a spec, and only once their source exists.
    pub spec: Option<TopicSpec>,
}

impl TopicSpec {
    /// Returns a spec with one replica, and Kafka's default size limit and retention.
    pub fn with_defaults(partitions: i32) -> Self {
        let retention = Some(7 * 86_400_000);
        Self {
            partitions,
            replicas: 1,
            min_insync_replicas: None,
            max_message_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            retention,
            shorter_retentions: [None; 3],
        }
    }

    /// `wanted` adds a margin to a retention. A cluster may refuse that, or the source's retention, but not `least`.
    fn retaining(self, least: Millis, of_source: Millis, wanted: impl Fn(Millis) -> Millis) -> Self {
        let like_source = least.max(of_source);
        let mut shorter = [wanted(least), like_source, least].map(Some);
        shorter.sort_by_key(|retention| std::cmp::Reverse(*retention));
        Self { retention: Some(wanted(like_source)), shorter_retentions: shorter, ..self }
    }

    /// Makes the topic's writes as durable as those of another topic.
    pub fn replicated_like(self, other: &TopicMetadata, config: Option<TopicConfig>) -> Self {
        // A topic with fewer replicas than that would take no write.
        let in_sync = config.map(|config| config.min_insync_replicas.min(other.replicas)).filter(|count| *count > 1);
        Self {
            replicas: self.replicas.max(other.replicas),
            min_insync_replicas: self.min_insync_replicas.max(in_sync),
            ..self
        }
    }
}

impl ClusterSnapshot {
    pub fn required_topics<'a>(&self, route: &'a Route) -> Vec<RequiredTopic<'a>> {
        let mut required_topics = Vec::new();
        for source in &route.topics {
            let retries = self.retry_topics(route, source).into_iter().map(|topic| (topic, Purpose::Retry));
            let parked = [
                (route.dead_letter_topic(source), Purpose::DeadLetter),
                (route.quarantine_topic(source), Purpose::Quarantine),
                (route.audit_topic(source), Purpose::Audit),
                (route.overflow_topic(source), Purpose::Overflow),
            ];
            for (topic, purpose) in [(source.clone(), Purpose::Source)].into_iter().chain(retries).chain(parked) {
                let spec = self.facts(source).and_then(|facts| spec(route, purpose, facts, self.config(source)));
                required_topics.push(RequiredTopic { topic, purpose, source: Some(source), spec });
            }
        }
        let outputs = route.outputs.values();
        required_topics.extend(outputs.map(|topic| RequiredTopic {
            topic: topic.to_string(),
            purpose: Purpose::Output,
            source: None,
            spec: None,
        }));
        let spec = self.replicated_like_sources(route, TopicSpec { retention: None, ..TopicSpec::with_defaults(2) });
        required_topics.push(RequiredTopic {
            topic: route.control_topic(),
            purpose: Purpose::Control,
            source: None,
            spec,
        });
        required_topics.push(RequiredTopic {
            topic: route.checkpoint_topic(),
            purpose: Purpose::Checkpoint,
            source: None,
            spec: self.checkpoint_spec(route),
        });
        required_topics
    }

    /// Whether the route runs, with fewer features, if it cannot use this topic.
    pub fn is_optional(&self, route: &Route, purpose: Purpose) -> bool {
        purpose == Purpose::Control || (purpose == Purpose::Checkpoint && !self.has_retry_topics(route))
    }

    pub fn has_retry_topics(&self, route: &Route) -> bool {
        route.topics.iter().any(|source| !self.retry_topics(route, source).is_empty())
    }

    /// Redriven records wait on it too, so it must take what a retry topic takes.
    fn checkpoint_spec(&self, route: &Route) -> Option<TopicSpec> {
        let of_source = |source: &String| spec(route, Purpose::Retry, self.facts(source)?, self.config(source));
        let retries = Vec::from_iter(route.topics.iter().filter_map(of_source));
        let of_retries = retries.iter().filter_map(|it| it.retention).max()?;
        let spec = TopicSpec {
            max_message_bytes: retries.iter().map(|it| it.max_message_bytes).fold(DEFAULT_MAX_MESSAGE_BYTES, Ord::max),
            ..TopicSpec::with_defaults(1)
        };
        let spec = spec.retaining(least_of_retries(route), of_retries, |it| it.saturating_add(CHECKPOINT_MARGIN));
        self.replicated_like_sources(route, spec)
    }

    /// Returns `None` while no source exists.
    fn replicated_like_sources(&self, route: &Route, spec: TopicSpec) -> Option<TopicSpec> {
        let sources = route.topics.iter().filter_map(|source| Some((self.facts(source)?, self.config(source))));
        sources.fold(None, |so_far: Option<TopicSpec>, (facts, config)| {
            Some(so_far.unwrap_or(spec).replicated_like(facts, config))
        })
    }
}

fn least_of_retries(route: &Route) -> Millis {
    route.dead_letter.retention.millis().max(2 * route.delays().into_iter().max().unwrap_or(0))
}

fn spec(route: &Route, purpose: Purpose, source: &TopicMetadata, config: Option<TopicConfig>) -> Option<TopicSpec> {
    let largest = config.map_or(DEFAULT_MAX_MESSAGE_BYTES, |config| config.max_message_bytes);
    let (partitions, max_message_bytes) = match purpose {
        Purpose::Source | Purpose::Output | Purpose::Control | Purpose::Checkpoint => return None,
        Purpose::Retry => (source.partitions, largest + EVIDENCE_ROOM),
        // An envelope holds the value in base64, and the evidence a second time.
        Purpose::DeadLetter | Purpose::Quarantine if route.dead_letter.format == Format::Envelope => {
            (1, largest.div_ceil(3) * 4 + 2 * EVIDENCE_ROOM)
        }
        Purpose::DeadLetter | Purpose::Quarantine => (1, largest + EVIDENCE_ROOM),
        Purpose::Audit | Purpose::Overflow => (1, DEFAULT_MAX_MESSAGE_BYTES),
    };
    let least = if purpose == Purpose::Retry { least_of_retries(route) } else { route.dead_letter.retention.millis() };
    let wanted = |retention: Millis| match purpose {
        Purpose::Audit => retention.max(route.dead_letter.audit_retention.millis()),
        Purpose::Overflow => retention.saturating_add(OVERFLOW_MARGIN),
        _ => retention,
    };
    let spec = TopicSpec { max_message_bytes, ..TopicSpec::with_defaults(partitions) };
    let spec = spec.retaining(least, config.map_or(0, |config| config.retention), wanted);
    Some(spec.replicated_like(source, config))
}
