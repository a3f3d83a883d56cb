//! Compares the topics that a config needs with those that the cluster has.

mod config_findings;
mod findings;
mod group_findings;
mod required_topics;
mod topic_findings;

use std::collections::BTreeMap;

use anyhow::Result;

pub use config_findings::{of_config, of_registry, of_sign_in};
pub use findings::{Severity, refuse_errors};
pub use group_findings::{EARLIER_RELEASE_RUNS, STOP_EARLIER_RELEASE, of_groups};
pub use required_topics::Purpose;
use required_topics::RequiredTopic;
pub use topic_findings::{of_cluster, of_creation};

use crate::config::{Config, MAX_RETRY_TOPICS, Route};
use crate::kafka::{Cluster, Denied, TopicConfig, TopicLookup, TopicMetadata, TopicSpec};

/// Every topic that the config names, as the cluster has it.
#[derive(Default)]
pub struct ClusterSnapshot {
    topics: BTreeMap<String, TopicLookup>,
    configs: BTreeMap<String, Result<TopicConfig, Denied>>,
}

impl ClusterSnapshot {
    pub async fn take(cluster: &Cluster, config: &Config) -> Result<Self> {
        Self::of_routes(cluster, &Vec::from_iter(config.routes.values())).await
    }

    pub async fn of_routes(cluster: &Cluster, routes: &[&Route]) -> Result<Self> {
        let mut snapshot = Self::with_retry_topics(cluster, routes)?;
        for route in routes {
            for required in snapshot.required_topics(route) {
                snapshot.fetch(cluster, &required.topic)?;
            }
        }
        let existing = snapshot.topics.keys().map(String::as_str).filter(|topic| snapshot.facts(topic).is_some());
        snapshot.configs = cluster.configs_or_denials(&existing.collect::<Vec<_>>()).await?;
        Ok(snapshot)
    }

    /// This snapshot serves only for `retry_topics`, and takes far fewer requests.
    pub fn with_retry_topics(cluster: &Cluster, routes: &[&Route]) -> Result<Self> {
        let mut snapshot = Self::default();
        for (route, source) in routes.iter().flat_map(|route| route.topics.iter().map(move |source| (route, source))) {
            // Retry topics that were dropped from `delays` may still hold records.
            for retry_tier in route.delays().len() + 1..=MAX_RETRY_TOPICS {
                if !snapshot.fetch(cluster, &route.retry_topic(source, retry_tier))? {
                    break;
                }
            }
        }
        Ok(snapshot)
    }

    /// Creates those of nixie's own topics that are missing, and names them.
    pub async fn create_missing(
        &mut self,
        cluster: &Cluster,
        config: &Config,
        can_do_without: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let missing =
            self.specs(config).into_iter().filter(|(topic, _)| matches!(self.lookup(topic), TopicLookup::Nothing));
        let mut created = Vec::new();
        for (topic, spec) in missing.collect::<Vec<_>>() {
            match self.create(cluster, &topic, &spec).await {
                Ok(()) => created.push(topic),
                Err(error) if can_do_without(&topic) => tracing::warn!("{error:#}"),
                Err(error) => return Err(error),
            }
        }
        Ok(created)
    }

    pub async fn create(&mut self, cluster: &Cluster, topic: &str, spec: &TopicSpec) -> Result<()> {
        cluster.create_topic(topic, spec)?;
        self.topics.insert(topic.into(), cluster.topic(topic)?);
        self.configs.extend(cluster.configs_or_denials(&[topic]).await?);
        Ok(())
    }

    /// Returns the spec of each of nixie's own topics. A shared topic must suit every route that uses it.
    pub fn specs(&self, config: &Config) -> BTreeMap<String, TopicSpec> {
        let mut specs = BTreeMap::<String, TopicSpec>::new();
        for required in config.routes.values().flat_map(|route| self.required_topics(route)) {
            let Some(spec) = required.spec else { continue };
            let shared = specs.entry(required.topic).or_insert(spec);
            shared.partitions = shared.partitions.max(spec.partitions);
            shared.replicas = shared.replicas.max(spec.replicas);
            shared.min_insync_replicas = shared.min_insync_replicas.max(spec.min_insync_replicas);
            shared.max_message_bytes = shared.max_message_bytes.max(spec.max_message_bytes);
            shared.retention = shared.retention.max(spec.retention);
            shared.shorter_retentions =
                std::array::from_fn(|at| shared.shorter_retentions[at].max(spec.shorter_retentions[at]));
        }
        specs
    }

    pub fn lookup(&self, topic: &str) -> &TopicLookup {
        self.topics.get(topic).unwrap_or(&TopicLookup::Nothing)
    }

    pub fn facts(&self, topic: &str) -> Option<&TopicMetadata> {
        match self.lookup(topic) {
            TopicLookup::Topic(facts) => Some(facts),
            TopicLookup::Nothing | TopicLookup::Forbidden => None,
        }
    }

    pub fn config(&self, topic: &str) -> Option<TopicConfig> {
        self.configs.get(topic)?.ok()
    }

    pub fn is_config_denied(&self, topic: &str) -> bool {
        self.configs.get(topic).is_some_and(Result::is_err)
    }

    /// The retry topics of a source, in order: those in `delays`, then any more that exist.
    pub fn retry_topics(&self, route: &Route, source: &str) -> Vec<String> {
        let topics = (1..=MAX_RETRY_TOPICS).map(|retry_tier| (retry_tier, route.retry_topic(source, retry_tier)));
        let in_use =
            topics.take_while(|(retry_tier, topic)| *retry_tier <= route.delays().len() || self.facts(topic).is_some());
        let mut topics: Vec<_> = in_use.map(|(_, topic)| topic).collect();
        // A template need not have `{n}`.
        topics.dedup();
        topics
    }

    /// Fetches the topic's metadata once, and returns whether the topic exists.
    fn fetch(&mut self, cluster: &Cluster, topic: &str) -> Result<bool> {
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.into(), cluster.topic(topic)?);
        }
        Ok(self.facts(topic).is_some())
    }
}
