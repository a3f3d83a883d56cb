//! `nixie.toml`: its shape, its defaults and its checks.

mod admin;
mod changes;
mod checks;
mod explain;
mod load;
mod mask;
mod oauth;
mod plugin;
mod properties_file;
mod registry;
mod route;
#[cfg(test)]
mod tests;
mod topics;
mod traces;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;

pub use admin::{Admin, Listen};
pub use changes::ChangedRoute;
pub use checks::MAX_RETRY_TOPICS;
pub use mask::{Mask, Pattern, Pointer};
pub use oauth::OAuth;
pub use plugin::{PluginConfig, PluginSettings};
pub use properties_file::COMMAND_CONFIG;
pub use registry::{REGISTRY_URL, RegistryConfig};
pub use route::{OutOfRange, Route, Start};
pub use topics::backlog_group;
#[cfg(test)]
pub use traces::Endpoint;
pub use traces::{Protocol, Tracing};
pub use values::{ConfigDuration, HttpOrigin};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "nixie's config")]
pub struct Config {
    #[serde(default)]
    pub kafka: Kafka,
    /// A Schema Registry, to read Avro, Protobuf and JSON Schema as JSON.
    pub registry: Option<RegistryConfig>,
    /// Metrics, health and the console.
    #[serde(default)]
    pub admin: Admin,
    #[serde(default)]
    pub tracing: Tracing,
    /// The routes, by name.
    pub routes: BTreeMap<String, Route>,
    /// The tree that the config was deserialized from, secrets included.
    #[serde(skip)]
    tree: serde_json::Value,
}

// Not `Debug`: its properties hold secrets.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    /// `host:port`, several with commas between them, or a list. Default: those in `properties_file`.
    #[serde(default, deserialize_with = "values::comma_separated")]
    #[schemars(extend("type" = ["string", "array"]))]
    pub brokers: String,
    /// Whether nixie creates its own topics. It never creates a source or an output.
    #[serde(default = "yes")]
    pub create_topics: bool,
    /// Properties for librdkafka. One that would break a guarantee is refused.
    #[serde(default, deserialize_with = "values::properties")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub properties: BTreeMap<String, String>,
    /// A `client.properties` of Kafka's own tools, for its brokers and its keys about security.
    pub properties_file: Option<PathBuf>,
}

impl Default for Kafka {
    fn default() -> Self {
        Self { brokers: String::new(), create_topics: yes(), properties: BTreeMap::new(), properties_file: None }
    }
}

/// An error in the user's files or flags. The process exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Misconfigured(pub anyhow::Error);

impl Config {
    /// The schema's descriptions are the doc comments of the config's types.
    pub fn schema() -> schemars::Schema {
        // The newest draft that editors of TOML and YAML all read.
        SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>()
    }
}

fn yes() -> bool {
    true
}
