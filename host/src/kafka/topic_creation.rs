//! Creates a topic, with less than its spec if the cluster's policy refuses that and less is safe.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::cluster::{Admin, REQUEST_TIMEOUT, RETRY_BACKOFF};
use super::raw::{self, NewTopic};
use super::{Cluster, TopicLookup};
use crate::record::Millis;

/// Without the first a start reads more. Without the second, large records go to the overflow topic or wait in place.
const DISPENSABLE_KEYS: [&[&str]; 2] = [&["min.cleanable.dirty.ratio", "segment.ms"], &["max.message.bytes"]];

type TopicProperties = BTreeMap<&'static str, String>;

#[derive(Debug, Clone, Copy)]
pub struct TopicSpec {
    pub partitions: i32,
    pub replicas: i32,
    /// With `None`, the brokers' default applies.
    pub min_insync_replicas: Option<i32>,
    pub max_message_bytes: usize,
    /// With no retention the topic is compacted.
    pub retention: Option<Millis>,
    /// If the cluster refuses `retention`, these are still safe. The longest is first.
    pub shorter_retentions: [Option<Millis>; 3],
}

#[derive(Debug, thiserror::Error)]
#[error("cannot create the topic `{topic}`: {reason}; {fix}")]
pub struct CreationRefused {
    topic: String,
    pub reason: String,
    pub fix: &'static str,
}

impl TopicSpec {
    pub fn config(&self) -> BTreeMap<&'static str, String> {
        let cleanup = match self.retention {
            Some(millis) => [
                ("cleanup.policy", "delete".into()),
                ("retention.bytes", "-1".into()),
                ("retention.ms", if millis == Millis::MAX { -1 } else { millis }.to_string()),
            ],
            // The open segment is never compacted, and each start reads it whole.
            None => [
                ("cleanup.policy", "compact".into()),
                ("min.cleanable.dirty.ratio", "0.01".into()),
                ("segment.ms", "600000".into()),
            ],
        };
        let limit = ("max.message.bytes", self.max_message_bytes.min(i32::MAX as usize).to_string());
        let in_sync = self.min_insync_replicas.map(|count| ("min.insync.replicas", count.to_string()));
        cleanup.into_iter().chain([limit]).chain(in_sync).collect()
    }

    /// Lists the configs to ask for, from the whole one to the least that is safe.
    fn fallbacks(&self) -> Vec<TopicProperties> {
        let [tuning, size] = DISPENSABLE_KEYS;
        let mut configs = Vec::new();
        let shorter = self.shorter_retentions.into_iter().filter(Option::is_some);
        for retention in [self.retention].into_iter().chain(shorter) {
            for dropped in [&[], tuning, size, &DISPENSABLE_KEYS.concat()] {
                let mut config = Self { retention, ..*self }.config();
                config.retain(|key, _| !dropped.contains(key));
                configs.extend((!configs.contains(&config)).then_some(config));
            }
        }
        configs
    }
}

impl Cluster {
    /// Returns once the topic can be seen. Another instance may have made it first.
    pub fn create_topic(&self, name: &str, spec: &TopicSpec) -> Result<()> {
        if let Admin::Embedded(broker) = &self.admin {
            return broker.create_topic(name, spec.partitions);
        }
        if let Some(cause) = self.ask_to_create(name, spec, false)? {
            tracing::warn!(
                topic = name,
                cause,
                mend = "run `nixie check`",
                "topic created with less than was asked for"
            );
        }
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while !matches!(self.topic(name)?, TopicLookup::Topic(_)) {
            ensure!(
                Instant::now() < deadline,
                "the topic `{name}` was created but does not appear; see the brokers' logs"
            );
            std::thread::sleep(RETRY_BACKOFF);
        }
        Ok(())
    }

    /// Creates nothing. Returns why the topic would get less than its spec, if it would.
    pub fn validate_creation(&self, name: &str, spec: &TopicSpec) -> Result<Option<String>> {
        self.ask_to_create(name, spec, true)
    }

    fn ask_to_create(&self, name: &str, spec: &TopicSpec, is_validated_only: bool) -> Result<Option<String>> {
        use RDKafkaErrorCode::*;
        let refused = |reason, fix| Err(CreationRefused { topic: name.into(), reason, fix }.into());
        let mut reasons = Vec::new();
        for config in &spec.fallbacks() {
            let topic =
                NewTopic { name, partitions: spec.partitions, replicas: spec.replicas, config, is_validated_only };
            let answer = raw::create_topic(self.client.client(), &topic, REQUEST_TIMEOUT);
            match answer.map_err(|code| self.unreachable(code))? {
                (NoError, _) => return Ok(reasons.into_iter().next()),
                (TopicAlreadyExists, _) => return Ok(None),
                (PolicyViolation | InvalidConfig, reason) => reasons.push(reason),
                (TopicAuthorizationFailed | ClusterAuthorizationFailed, reason) => {
                    return refused(reason, "grant Create on it, or have the topics made as `nixie topics` says");
                }
                (_, reason) => return refused(reason, "have the topics made as `nixie topics` says"),
            }
        }
        let fix =
            "if that is about retention, lower `dead_letter.retention`; or have the topics made as `nixie topics` says";
        refused(reasons.pop().unwrap_or_default(), fix)
    }
}
