//! The names of a route's own topics and groups.

use super::{PluginConfig, Route};
use crate::checkpoint::RouteNames;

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

    pub fn audit_topic(&self, source: &str) -> String {
        self.dead_letter_topic(source) + ".audit"
    }

    pub fn overflow_topic(&self, source: &str) -> String {
        self.dead_letter_topic(source) + ".overflow"
    }

    pub fn control_topic(&self) -> String {
        format!("{}.nixie", self.group())
    }

    pub fn checkpoint_topic(&self) -> String {
        format!("{}.checkpoints", self.group())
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
        template.replace("{topic}", source).replace("{group}", self.group())
    }
}

pub fn backlog_group(group: &str) -> String {
    format!("{group}.dlt")
}
