//! Decides which plugins serve a route, and replaces them while it runs.
//!
//! `reload` turns changed files into a new [`ConfiguredPlugins`], and the control topic names releases. The
//! [`ReleaseManager`] makes a [`Version`] of the two.

mod configured;
mod manager;
mod reload;
mod selection;
mod started;

use std::collections::BTreeMap;
use std::sync::Arc;

use opentelemetry::KeyValue;

pub use configured::{ConfiguredPlugins, ConfiguredRoutes};
pub use manager::ReleaseManager;
pub use reload::Reloader;
pub use started::{PluginOverrides, StartedComponent};

use crate::config::Route;
use crate::control::ActiveReleases;
use crate::plugin::{Plugins, Runtime};
use crate::telemetry::route_labels;

pub struct Version {
    pub plugins: Arc<Plugins>,
    /// The route's limits are as the config has them now.
    pub configured: Arc<ConfiguredPlugins>,
    pub fingerprint: String,
    pub releases: ActiveReleases,
    /// The reason why each refused release does not run here, by its id.
    pub refusals: BTreeMap<String, String>,
}

const SWAPPED: &str = "swapped";
const REFUSED: &str = "refused";
const ROLLED_BACK: &str = "rolled_back";

fn count(runtime: &Runtime, route: &Route, swaps: u64, result: &'static str) {
    runtime.telemetry.metrics.plugin_swaps.add(swaps, &route_labels(route, [KeyValue::new("result", result)]));
}
