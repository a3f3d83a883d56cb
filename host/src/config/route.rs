//! `[routes.NAME]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::values::{HttpOrigin, Ratio, Size, Span};
use crate::delivery::{Backoff, FloodLimit, Ordering, Policy, Rule};
use crate::letter::Format;
use crate::record::{Class, Millis, Role, Then};

const DAY: u64 = 86_400;

pub type PluginSettings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    #[serde(skip)]
    pub name: String,
    pub topics: Vec<String>,
    group: Option<String>,
    pub owner: Option<String>,
    #[serde(default)]
    pub start: Start,
    #[serde(default)]
    pub out_of_range: OutOfRange,
    #[serde(default)]
    pub ordering: Ordering,
    #[serde(default = "default_concurrency")]
    pub concurrency: usize,
    #[serde(default = "default_max_pending")]
    max_pending: Size,
    pub rate_limit: Option<f64>,
    pub processor: PluginConfig,
    pub classifier: Option<PluginConfig>,
    #[serde(default)]
    pub retry: Retry,
    #[serde(default)]
    pub on: BTreeMap<Class, Override>,
    #[serde(default)]
    pub dead_letter: DeadLetter,
    #[serde(default)]
    pub breaker: Breaker,
    pub flood: Option<FloodLimit>,
    #[serde(default)]
    pub outputs: BTreeMap<String, Arc<str>>,
    /// It is in no config, and has every output that a plugin names.
    #[serde(skip)]
    is_stand_in: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutOfRange {
    #[default]
    Hold,
    Earliest,
}

impl OutOfRange {
    pub fn mend(self) -> &'static str {
        match self {
            Self::Hold => r#"the partition is held until you set out_of_range = "earliest" or move the group's offset"#,
            Self::Earliest => "reading goes on from the earliest record there is; recover the missing ones upstream",
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginConfig {
    /// `builtin:NAME`, or a path.
    pub plugin: String,
    #[serde(default)]
    pub settings: PluginSettings,
    #[serde(default)]
    pub allow_http: Vec<HttpOrigin>,
    /// A PEM file of certificates to trust besides the system's.
    pub http_ca: Option<PathBuf>,
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    #[serde(default = "default_memory")]
    pub memory: Size,
}

impl PluginConfig {
    pub fn builtin(&self) -> Option<&str> {
        self.plugin.strip_prefix("builtin:")
    }

    /// One field of each table in a list among the settings.
    pub(super) fn in_rows(&self, list: &str, field: &'static str) -> impl Iterator<Item = &str> + use<'_> {
        let rows = self.settings.get(list).and_then(serde_json::Value::as_array).into_iter().flatten();
        rows.filter_map(move |row| row.get(field)?.as_str())
    }

    /// The outputs on which `builtin:rules` parks records.
    pub(super) fn rule_outputs(&self) -> impl Iterator<Item = &str> {
        let is_output = |name: &&str| Then::from(name.to_string()).output().is_some();
        self.in_rows("rules", "destination").filter(|_| self.builtin() == Some("rules")).filter(is_output)
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    pub backoff: Span,
    pub max_backoff: Span,
    jitter: Ratio,
    delays: Option<Vec<Span>>,
    pub topic: String,
    give_up_after: Span,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    pub attempts: Option<u32>,
    retry_topics: Option<bool>,
    pub then: Option<Then>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeadLetter {
    pub topic: String,
    pub quarantine: String,
    pub format: Format,
    pub retention: Span,
    pub audit_retention: Span,
    pub audit_values: bool,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Breaker {
    pub failures: u32,
    pub probe: Span,
}

impl Route {
    /// With every default, for trying a plugin with no config.
    pub fn stand_in() -> Self {
        let table = serde_json::json!({ "topics": ["test"], "processor": { "plugin": "" } });
        Self { name: "test".into(), is_stand_in: true, ..serde_json::from_value(table).expect("the rest has defaults") }
    }

    pub fn group(&self) -> &str {
        self.group.as_deref().unwrap_or(&self.name)
    }

    pub fn delays(&self) -> Vec<Millis> {
        match (&self.retry.delays, self.ordering) {
            (Some(delays), _) => delays.iter().map(|delay| delay.millis()).collect(),
            (None, Ordering::Partition) => Vec::new(),
            (None, _) => vec![10_000, 300_000],
        }
    }

    pub fn retry_topic(&self, source: &str, rung: usize) -> String {
        self.expand(&self.retry.topic, source).replace("{n}", &rung.to_string())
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

    /// It is committed up to the oldest open letter.
    pub fn backlog_group(&self) -> String {
        backlog_group(self.group())
    }

    pub fn output_topic(&self, name: &str) -> Option<Arc<str>> {
        self.outputs.get(name).cloned().or_else(|| self.is_stand_in.then(|| name.into()))
    }

    /// Each with its role, whose name is its key in the file.
    pub fn plugins(&self) -> impl Iterator<Item = (Role, &PluginConfig)> {
        Role::ALL.into_iter().zip([Some(&self.processor), self.classifier.as_ref()].into_iter().flatten())
    }

    /// The outputs that are known to take letters. A plugin's verdict can name others.
    pub fn compensation_topics(&self) -> impl Iterator<Item = &str> {
        let by_class = self.on.values().filter_map(|rule| rule.then.as_ref()?.output());
        let by_rule = self.classifier.iter().flat_map(PluginConfig::rule_outputs);
        by_class.chain(by_rule).filter_map(|name| self.outputs.get(name)).map(|topic| &**topic)
    }

    pub fn policy(&self) -> Policy {
        let Retry { backoff, max_backoff, jitter, give_up_after, .. } = self.retry;
        Policy {
            ordering: self.ordering,
            concurrency: self.concurrency,
            max_pending: self.max_pending.0,
            rate_limit: self.rate_limit,
            rules: Class::ALL.map(|class| self.rule(class)),
            backoff: Backoff { initial: backoff.millis(), max: max_backoff.millis(), jitter: jitter.0 },
            delays: self.delays(),
            give_up_after: give_up_after.millis(),
            breaker_failures: self.breaker.failures,
            breaker_probe: self.breaker.probe.millis(),
            flood: self.flood,
        }
    }

    fn rule(&self, class: Class) -> Rule {
        let usual = Rule::default_for(class);
        let Some(own) = self.on.get(&class) else { return usual };
        Rule {
            attempts: own.attempts.unwrap_or(usual.attempts),
            retry_topics: own.retry_topics.unwrap_or(usual.retry_topics),
            then: own.then.clone().unwrap_or(usual.then),
        }
    }

    fn expand(&self, template: &str, source: &str) -> String {
        template.replace("{topic}", source).replace("{group}", self.group())
    }
}

pub fn backlog_group(group: &str) -> String {
    format!("{group}.dlt")
}

fn default_concurrency() -> usize {
    64
}

fn default_max_pending() -> Size {
    Size(64 << 20)
}

fn default_timeout() -> Span {
    Span::seconds(5)
}

fn default_memory() -> Size {
    Size(128 << 20)
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: Span(Duration::from_millis(200)),
            max_backoff: Span::seconds(5),
            jitter: Ratio(0.2),
            delays: None,
            topic: "{topic}.retry.{n}".into(),
            give_up_after: Span::seconds(3600),
        }
    }
}

impl Default for DeadLetter {
    fn default() -> Self {
        Self {
            topic: "{topic}.DLT".into(),
            quarantine: "{topic}.quarantine".into(),
            format: Format::Text,
            retention: Span::seconds(30 * DAY),
            audit_retention: Span::seconds(400 * DAY),
            audit_values: true,
        }
    }
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 20, probe: Span::seconds(1) }
    }
}
