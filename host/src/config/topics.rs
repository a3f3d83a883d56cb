//! The names of a route's own topics and groups.

use super::{PluginConfig, Route};
use crate::checkpoint::RouteNames;
use crate::record::{is_topic_name, sha256};

const CHECKPOINT_SUFFIX: &str = ".checkpoints";
const MAX_GROUP_CHARS: usize = 100;

impl Route {
    pub fn retry_topic(&self, source: &str, retry_tier: usize) -> String {
        self.expand(&self.retry.topic, source).replace("{n}", &retry_tier.to_string())
    }

    pub fn dead_letter_topic(&self, source: &str) -> String {
        self.expand(&self.dead_letter.topic, source)
    }

    pub fn quarantine_topic(&self, source: &str) -> String {
        self.expand(&self.dead_letter.quarantine, source)
    }

    pub fn source_parked_on(&self, topic: &str) -> Option<&str> {
        let is_its = |source: &&str| self.dead_letter_topic(source) == topic || self.quarantine_topic(source) == topic;
        self.topics.iter().map(String::as_str).find(is_its)
    }

    pub fn audit_topic(&self, source: &str) -> String {
        self.dead_letter_topic(source) + ".audit"
    }

    pub fn overflow_topic(&self, source: &str) -> String {
        self.dead_letter_topic(source) + ".overflow"
    }

    pub fn control_topic(&self) -> String {
        format!("{}.nixie", self.group_in_topics())
    }

    pub fn checkpoint_topic(&self) -> String {
        format!("{}{CHECKPOINT_SUFFIX}", self.group_in_topics())
    }

    /// Returns the topic that holds a waiting record's copy. Tier 0 is the checkpoint topic.
    pub fn copy_topic(&self, source: &str, retry_tier: u8) -> String {
        if retry_tier == 0 { self.checkpoint_topic() } else { self.retry_topic(source, retry_tier.into()) }
    }

    pub fn names(&self) -> RouteNames {
        RouteNames {
            group: self.group().into(),
            checkpoint_topic: self.checkpoint_topic().into(),
            sources: self.topics.iter().map(|source| source.as_str().into()).collect(),
        }
    }

    /// This group is committed up to the oldest open dead letter.
    pub fn backlog_group(&self) -> String {
        backlog_group(self.group())
    }

    /// Lists the outputs that are known to take dead letters. A plugin's verdict can name others.
    pub fn compensation_topics(&self) -> impl Iterator<Item = &str> {
        let by_class = self.on.values().filter_map(|rule| rule.then.as_ref()?.output());
        let by_rule = self.classifier.iter().flat_map(PluginConfig::rule_outputs);
        by_class.chain(by_rule).filter_map(|name| self.outputs.get(name)).map(|topic| &**topic)
    }

    fn expand(&self, template: &str, source: &str) -> String {
        template.replace("{topic}", source).replace("{group}", &self.group_in_topics())
    }

    /// Kafka takes any text for a group, but not for a topic. The hash keeps `a:b` and `a/b` apart.
    fn group_in_topics(&self) -> String {
        let group = self.group();
        if is_topic_name(&format!("{group}{CHECKPOINT_SUFFIX}")) {
            return group.into();
        }
        let legal = group.chars().map(|it| if it.is_ascii_alphanumeric() || "._-".contains(it) { it } else { '_' });
        format!("{}-{}", String::from_iter(legal.take(MAX_GROUP_CHARS)), &sha256(group.as_bytes())[..8])
    }
}

pub fn backlog_group(group: &str) -> String {
    format!("{group}.dlt")
}
