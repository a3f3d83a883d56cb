//! `nixie.toml`: its shape, its defaults and its checks.

mod changes;
mod checks;
mod explain;
mod load;
mod route;
mod telemetry;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use checks::{MAX_RETRY_TOPICS, is_topic_name};
pub use route::{OutOfRange, PluginConfig, PluginSettings, Route, Start, backlog_group};
#[cfg(test)]
pub use telemetry::Endpoint;
pub use telemetry::{Admin, Listen, Protocol, Tracing};
pub use values::{HttpOrigin, Span};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub kafka: Kafka,
    #[serde(default)]
    pub admin: Admin,
    #[serde(default)]
    pub tracing: Tracing,
    pub routes: BTreeMap<String, Route>,
    /// What it was made from, secrets included.
    #[serde(skip)]
    tree: serde_json::Value,
}

/// Not `Debug`: its properties hold secrets.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    #[serde(deserialize_with = "values::comma_separated")]
    pub brokers: String,
    #[serde(default = "yes")]
    pub create_topics: bool,
    #[serde(default, deserialize_with = "values::properties")]
    pub properties: BTreeMap<String, String>,
}

fn yes() -> bool {
    true
}
