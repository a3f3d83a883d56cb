//! `[routes.NAME]`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{ConfigDuration, Ratio, Size};
use super::{Mask, PluginConfig};
use crate::delivery::{Backoff, FloodLimit, Ordering, Policy, Rule};
use crate::letter::Format;
use crate::record::{Class, FinalAction, Millis, Role};

const DAY: u64 = 86_400;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    #[serde(skip)]
    pub name: String,
    /// The source topics.
    pub topics: Vec<String>,
    /// The consumer group. Default: the route's name.
    group: Option<String>,
    /// The owner goes into dead letters, spans, metrics and alerts.
    pub owner: Option<String>,
    /// Where a new group starts on a source. Default: "earliest".
    #[serde(default)]
    pub start: Start,
    /// What happens if Kafka no longer has the group's position. Default: "hold".
    #[serde(default)]
    pub out_of_range: OutOfRange,
    /// Which records run one at a time. Default: "key".
    #[serde(default)]
    pub ordering: Ordering,
    /// The limit on calls in flight on each instance, at most 4096.
    #[serde(default = "default_concurrency")]
    pub concurrency: usize,
    /// The memory limit for unsettled records. Default: "64MiB".
    #[serde(default = "default_max_pending")]
    max_pending: Size,
    /// The limit on calls a second on each instance. Default: no limit.
    pub rate_limit: Option<f64>,
    /// The plugin that does the work.
    pub processor: PluginConfig,
    /// The plugin that says what a failure means.
    pub classifier: Option<PluginConfig>,
    #[serde(default)]
    pub retry: Retry,
    /// What differs from the default for a class of failure.
    #[serde(default)]
    pub on: BTreeMap<Class, ClassOverride>,
    #[serde(default)]
    pub dead_letter: DeadLetter,
    #[serde(default)]
    pub breaker: Breaker,
    /// Holds the route when over `max` of its last `window` records were parked or skipped.
    pub flood: Option<FloodLimit>,
    /// The only topics that its plugins can reach, by name.
    #[serde(default)]
    pub outputs: BTreeMap<String, Arc<str>>,
    /// What is hidden wherever people are shown the route's records.
    #[serde(default)]
    mask: Mask,
    /// A stand-in route is in no config, and has every output that a plugin names.
    #[serde(skip)]
    is_stand_in: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutOfRange {
    #[default]
    Hold,
    Earliest,
}

impl OutOfRange {
    pub fn fix(self) -> &'static str {
        match self {
            Self::Hold => r#"the partition is held until you set out_of_range = "earliest" or move the group's offset"#,
            Self::Earliest => "reading goes on from the earliest record there is; recover the missing ones upstream",
        }
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The first wait in place, which then doubles. Default: "200ms".
    pub backoff: ConfigDuration,
    /// The longest wait in place. Default: "5s".
    pub max_backoff: ConfigDuration,
    /// The share by which each wait varies at random. Default: 0.2.
    jitter: Ratio,
    /// The waits after the attempts in place, each on its own retry topic. Default: the waits keep doubling up to 5
    /// minutes, on two retry topics; or no retry topic with `ordering = "partition"`.
    delays: Option<Vec<ConfigDuration>>,
    /// The name of the retry topics may use `{topic}`, `{group}` and `{n}`.
    pub topic: String,
    /// For how long a record fails while other keys succeed, before it is given up. Default: "1h".
    give_up_after: ConfigDuration,
    /// For how long the service may go on with a request whose answer nixie did not get. Until then a 409 is
    /// `http.in-progress`. Default: "1m".
    in_progress_timeout: ConfigDuration,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Override")]
pub struct ClassOverride {
    /// The number of attempts in place.
    pub attempts: Option<u32>,
    /// Whether it goes through the retry topics.
    retry_topics: Option<bool>,
    /// "dead-letter", "quarantine", "skip", "hold" or the name of an output.
    pub then: Option<FinalAction>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeadLetter {
    /// The name of the dead-letter topic may use `{topic}` and `{group}`.
    pub topic: String,
    pub quarantine: String,
    /// The format of a dead letter. Default: "text".
    pub format: Format,
    /// The retention of the topics that nixie creates. Default: "30d".
    pub retention: ConfigDuration,
    /// The retention of the audit topic. Default: "400d".
    pub audit_retention: ConfigDuration,
    /// With false, audit events have hashes, and no keys, values or failures' messages.
    pub audit_values: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Breaker {
    /// The breaker opens when this many keys fail as in an outage, with no success between them.
    pub failures: u32,
    /// The time between calls while it is open. Default: "1s".
    pub probe: ConfigDuration,
    /// Besides `defect`, these error types mean a broken deploy if most records fail with them.
    /// Default: ["http.404", "http.415"].
    pub error_types: Vec<String>,
    /// For how long the records of a broken deploy are retried, before they count as bad records. Default: "15m".
    pub max_hold: ConfigDuration,
}

impl Route {
    /// Returns a route with every default, for trying a plugin with no config.
    pub fn stand_in() -> Self {
        let table = serde_json::json!({ "topics": ["test"], "processor": { "plugin": "" } });
        Self { name: "test".into(), is_stand_in: true, ..serde_json::from_value(table).expect("the rest has defaults") }
    }

    pub fn names_its_group(&self) -> bool {
        self.group.is_some()
    }

    pub fn group(&self) -> &str {
        self.group.as_deref().unwrap_or(&self.name)
    }

    /// Returns `None` if the route hides nothing.
    pub fn mask(&self) -> Option<&Mask> {
        Some(&self.mask).filter(|mask| mask.hides_values() || !mask.headers.is_empty())
    }

    pub fn delays(&self) -> Vec<Millis> {
        match (&self.retry.delays, self.ordering) {
            (Some(delays), _) => delays.iter().map(|delay| delay.millis()).collect(),
            (None, Ordering::Partition) => Vec::new(),
            (None, _) => vec![10_000, 300_000],
        }
    }

    pub fn output_topic(&self, name: &str) -> Option<Arc<str>> {
        self.outputs.get(name).cloned().or_else(|| self.is_stand_in.then(|| name.into()))
    }

    /// Lists each plugin's table with its role, whose name is its key in the file.
    pub fn plugins(&self) -> impl Iterator<Item = (Role, &PluginConfig)> {
        Role::ALL.into_iter().zip([Some(&self.processor), self.classifier.as_ref()].into_iter().flatten())
    }

    pub fn policy(&self) -> Policy {
        let Retry { backoff, max_backoff, jitter, give_up_after, in_progress_timeout, .. } = self.retry;
        Policy {
            ordering: self.ordering,
            concurrency: self.concurrency,
            max_pending: self.max_pending.0,
            rate_limit: self.rate_limit,
            rules: Class::ALL.map(|class| self.rule(class)),
            backoff: Backoff { initial: backoff.millis(), max: max_backoff.millis(), jitter: jitter.0 },
            delays: self.delays(),
            doubles_waits: self.retry.delays.is_none(),
            give_up_after: give_up_after.millis(),
            in_progress_timeout: in_progress_timeout.millis(),
            breaker_failures: self.breaker.failures,
            breaker_probe: self.breaker.probe.millis(),
            deploy_error_types: self.breaker.error_types.clone(),
            deploy_max_hold: self.breaker.max_hold.millis(),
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
}

fn default_concurrency() -> usize {
    64
}

fn default_max_pending() -> Size {
    Size(64 << 20)
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: ConfigDuration(Duration::from_millis(200)),
            max_backoff: ConfigDuration::seconds(5),
            jitter: Ratio(0.2),
            delays: None,
            topic: "{topic}.retry.{n}".into(),
            give_up_after: ConfigDuration::seconds(3600),
            in_progress_timeout: ConfigDuration::seconds(60),
        }
    }
}

impl Default for DeadLetter {
    fn default() -> Self {
        Self {
            topic: "{topic}.DLT".into(),
            quarantine: "{topic}.quarantine".into(),
            format: Format::Text,
            retention: ConfigDuration::seconds(30 * DAY),
            audit_retention: ConfigDuration::seconds(400 * DAY),
            audit_values: true,
        }
    }
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failures: 20,
            probe: ConfigDuration::seconds(1),
            error_types: vec!["http.404".into(), "http.415".into()],
            max_hold: ConfigDuration::seconds(900),
        }
    }
}

#[test]
fn the_default_policy_is_the_one_that_the_simulator_tests() {
    assert_eq!(Route::stand_in().policy(), Policy::default());
}
