//! `nixie.toml`: its shape, its defaults and its checks.

mod checks;
mod explain;
mod load;
mod route;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;

pub use checks::MAX_RETRY_TOPICS;
pub use route::{OutOfRange, PluginConfig, Route, Start};
pub use values::HttpOrigin;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub kafka: Kafka,
    pub admin: Option<Admin>,
    pub tracing: Option<Tracing>,
    pub routes: BTreeMap<String, Route>,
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "checked, and reported as having no effect")]
pub struct Admin {
    listen: Option<SocketAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "checked, and reported as having no effect")]
pub struct Tracing {
    endpoint: Option<String>,
    success_ratio: Option<values::Ratio>,
    headers: Option<Vec<String>>,
    url: Option<String>,
}

fn yes() -> bool {
    true
}
