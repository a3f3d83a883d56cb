//! The names of a route's own topics and groups.

use super::{PluginConfig, Route};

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
