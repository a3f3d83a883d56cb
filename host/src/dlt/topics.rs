//! The catalogue: which topics hold dead letters, whose they are, and which audit topic has their states. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DltError, Letter, RecordId};
use crate::config::{MAX_RETRY_TOPICS, Route};
use crate::letter::LetterMetadata;

/// librdkafka wants a group even of a reader that joins none.
const NO_GROUP: &str = "nixie-dlt";

/// This is a position in [`DltTopics::audit_topics`].
pub(super) type AuditTopicId = usize;

#[derive(Default)]
pub struct DltTopics {
    letter_topics: Vec<LetterTopic>,
    audit_topics: Vec<AuditTopic>,
    /// There are no routes if a topic was named directly.
    routes: Vec<RouteTopics>,
    /// These are all routes of the config, also those whose dead letters are not read.
    configured: Vec<Arc<Route>>,
}

struct LetterTopic {
    name: Arc<str>,
    /// This audit topic has the states of its dead letters, unless their source has another.
    audit_topic: AuditTopicId,
    /// Records that name no group belong to this route. An output has none, since there they are ordinary records.
    default_route: Option<usize>,
}

pub(super) struct AuditTopic {
    pub name: String,
    pub reader_group: String,
}

struct RouteTopics {
    route: Arc<Route>,
    audit_topic_by_source: BTreeMap<String, AuditTopicId>,
}

impl DltTopics {
    pub fn of_routes(routes: &[Arc<Route>]) -> Self {
        let mut topics = Self { configured: routes.into(), ..Self::default() };
        for (index, route) in routes.iter().enumerate() {
            let mut audit_topic_by_source = BTreeMap::new();
            for source in &route.topics {
                let audit_topic = topics.add_audit_topic(&route.audit_topic(source), route.group());
                topics.add_letter_topic(&route.dead_letter_topic(source), audit_topic, Some(index));
                topics.add_letter_topic(&route.quarantine_topic(source), audit_topic, Some(index));
                audit_topic_by_source.insert(source.clone(), audit_topic);
            }
            for topic in route.compensation_topics() {
                topics.add_letter_topic(topic, audit_topic_by_source[&route.topics[0]], None);
            }
            topics.routes.push(RouteTopics { route: route.clone(), audit_topic_by_source });
        }
        topics
    }

    pub fn of_topic(topic: &str, audit_topic: &str) -> Self {
        let mut topics = Self::default();
        let audit_topic = topics.add_audit_topic(audit_topic, NO_GROUP);
        topics.add_letter_topic(topic, audit_topic, None);
        topics
    }

    pub fn among(self, configured: Vec<Arc<Route>>) -> Self {
        Self { configured, ..self }
    }

    /// Whether a record that is sent to this topic would be lost there, or damage a route's state.
    pub(super) fn is_internal(&self, topic: &str) -> bool {
        let is_of_route = |route: &Arc<Route>| {
            let of_source = |source: &String| {
                let retries = (1..=MAX_RETRY_TOPICS).map(|retry_tier| route.retry_topic(source, retry_tier));
                Vec::from_iter(retries.chain([route.audit_topic(source), route.overflow_topic(source)]))
            };
            route
                .topics
                .iter()
                .flat_map(of_source)
                .chain([route.control_topic(), route.checkpoint_topic()])
                .any(|it| it == topic)
        };
        self.audit_topic_names().any(|it| it == topic) || self.configured.iter().any(is_of_route)
    }

    pub(super) fn configured_route(&self, group: &str) -> Option<&Arc<Route>> {
        self.configured.iter().find(|route| route.group() == group)
    }

    pub(super) fn is_source(&self, topic: &str) -> bool {
        self.configured.iter().any(|route| route.topics.iter().any(|source| source == topic))
    }

    /// Whether audit events about this dead letter may hold what the record says. For one of nixie's own, that takes
    /// its route's word.
    pub(super) fn audits_values(&self, letter: &Letter) -> bool {
        let of_group = || self.configured_route(letter.metadata.group.as_deref()?);
        letter.route.or_else(of_group).map_or(!letter.metadata.is_own, |route| route.dead_letter.audit_values)
    }

    /// Returns the route whose `mask` applies, also if the dead letter's topic was named directly.
    pub(super) fn masking_route<'a>(&'a self, letter: &Letter<'a>) -> Option<&'a Arc<Route>> {
        let of_group = || self.configured_route(letter.metadata.group.as_deref()?);
        let of_topic = || self.masking_routes().find(|route| route.source_parked_on(&letter.at.topic).is_some());
        letter.route.or_else(of_group).or_else(of_topic)
    }

    /// Lists the routes whose `mask` may hide something of these dead letters.
    pub fn masking_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        let is_read = |route: &Route| !self.has_routes() || self.of_group(route.group()).is_some();
        self.configured.iter().filter(move |route| route.mask().is_some() && is_read(route))
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.iter().map(|it| &it.route)
    }

    pub fn letter_topics(&self) -> impl Iterator<Item = &str> {
        self.letter_topics.iter().map(|topic| &*topic.name)
    }

    pub(super) fn audit_topics(&self) -> &[AuditTopic] {
        &self.audit_topics
    }

    pub(super) fn audit_topic_names(&self) -> impl Iterator<Item = &str> {
        self.audit_topics.iter().map(|topic| &*topic.name)
    }

    /// Iterates over the dead-letter topics, and then the audit topics.
    pub(super) fn all(&self) -> impl Iterator<Item = &str> {
        self.letter_topics().chain(self.audit_topic_names())
    }

    pub(super) fn has_routes(&self) -> bool {
        !self.routes.is_empty()
    }

    pub(super) fn reader_group(&self) -> &str {
        self.routes().next().map_or(NO_GROUP, |route| route.group())
    }

    pub(super) fn route_of_group(&self, group: &str) -> Option<&Arc<Route>> {
        self.of_group(group).map(|it| &it.route)
    }

    /// Returns the route and the audit topic of a record on `topic`, or `None` if it is no dead letter of these routes.
    pub(super) fn owner(&self, topic: &str, metadata: &LetterMetadata) -> Option<(Option<&Arc<Route>>, AuditTopicId)> {
        let topic = self.letter_topics.iter().find(|known| &*known.name == topic)?;
        let owner = match &metadata.group {
            _ if !self.has_routes() => None,
            Some(group) if metadata.is_own || topic.default_route.is_some() => Some(self.of_group(group)?),
            _ => Some(&self.routes[topic.default_route?]),
        };
        let of_source = owner.and_then(|it| it.audit_topic_by_source.get(metadata.topic.as_deref()?));
        Some((owner.map(|it| &it.route), of_source.copied().unwrap_or(topic.audit_topic)))
    }

    /// Returns the error for an id at which no dead letter was found.
    pub(super) fn not_found(&self, id: &RecordId) -> DltError {
        let id = id.clone();
        match self.letter_topics().any(|topic| topic == &*id.topic) {
            true => DltError::NoSuchLetter { id },
            false => DltError::NotOnLetterTopic { id, topics: self.letter_topics().map(String::from).collect() },
        }
    }

    fn of_group(&self, group: &str) -> Option<&RouteTopics> {
        self.routes.iter().find(|it| it.route.group() == group)
    }

    fn add_audit_topic(&mut self, name: &str, reader_group: &str) -> AuditTopicId {
        self.audit_topics.iter().position(|known| known.name == name).unwrap_or_else(|| {
            self.audit_topics.push(AuditTopic { name: name.into(), reader_group: reader_group.into() });
            self.audit_topics.len() - 1
        })
    }

    fn add_letter_topic(&mut self, name: &str, audit_topic: AuditTopicId, default_route: Option<usize>) {
        if self.letter_topics().all(|known| known != name) {
            self.letter_topics.push(LetterTopic { name: name.into(), audit_topic, default_route });
        }
    }
}
