//! What the requests share.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::FromRequestParts;
use hyper::StatusCode;
use hyper::http::request::Parts;
use tokio::sync::{Mutex, watch};

use super::Console;
use super::batches::Batches;
use super::overview::Lookout;
use super::refusal::Refusal;
use super::resting::Resting;
use crate::config::{Config, Route};
use crate::control::ControlState;
use crate::desk::Desk;
use crate::fleet::{ControlTopic, Lacking};
use crate::plugin::{Plugins, Runtime};
use crate::releases::{ConfiguredPlugins, ReleaseManager};
use crate::telemetry::Telemetry;

pub struct Backend {
    /// It only makes twins.
    pub(super) prototype: Desk,
    /// With none there are no routes.
    pub(super) config: Option<Arc<Config>>,
    pub(super) stations: BTreeMap<String, Station>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) reading_desk: Resting<Desk>,
    pub(super) lookout: Resting<Lookout>,
    pub(super) batches: Batches,
    /// Held by a dry run, which has all its letters in memory.
    pub(super) rehearsing: Arc<Mutex<()>>,
}

/// One route.
pub struct Station {
    pub route: Arc<Route>,
    pub control: Result<Arc<ControlTopic>, Lacking>,
    /// In a process that runs the route, and so follows changes to its plugins' tables.
    pub configured: Option<watch::Receiver<Arc<ConfiguredPlugins>>>,
}

/// The backend, once Kafka has been reached.
pub struct Ready(pub Arc<Backend>);

impl Backend {
    pub fn new(desk: Desk, config: Option<Arc<Config>>, stations: Vec<Station>, telemetry: &Arc<Telemetry>) -> Self {
        Self {
            prototype: desk,
            config,
            stations: stations.into_iter().map(|station| (station.route.name.clone(), station)).collect(),
            telemetry: telemetry.clone(),
            reading_desk: Resting::new(),
            lookout: Resting::new(),
            batches: Batches::default(),
            rehearsing: Arc::default(),
        }
    }

    pub(super) fn station(&self, route: &str) -> Result<&Station, Refusal> {
        let known = || Vec::from_iter(self.stations.keys().map(|name| format!("`{name}`"))).join(", ");
        let unknown = || match self.stations.is_empty() {
            true => Refusal::unknown("this console shows one topic, and no routes; start it with a config"),
            false => Refusal::unknown(format_args!("there is no route `{route}`; name one of {}", known())),
        };
        self.stations.get(route).ok_or_else(unknown)
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Desk) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.reading_desk.with(|| self.prototype.twin().remembering(), work).await
    }
}

impl Station {
    /// With its plugins' tables as they are now.
    pub(super) fn current_route(&self) -> Arc<Route> {
        self.configured.as_ref().map_or_else(|| self.route.clone(), |configured| configured.borrow().route.clone())
    }

    pub(super) fn board(&self) -> ControlState {
        self.control.as_ref().map(|control| control.board.borrow().clone()).unwrap_or_default()
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.control.as_ref().err().map(ToString::to_string)
    }

    pub(super) fn control(&self) -> Result<&ControlTopic, Refusal> {
        self.control.as_deref().map_err(Refusal::conflict)
    }

    /// Loaded anew, so that trying them shows in no metric or trace of the running ones.
    pub(super) async fn plugins_to_try(&self, runtime: &Arc<Runtime>) -> Result<Arc<Plugins>> {
        let configured = ConfiguredPlugins::load(runtime, &self.current_route()).await?;
        ReleaseManager::live_plugins(runtime, configured, self.control.as_ref().ok().cloned()).await
    }
}

impl FromRequestParts<Arc<Console>> for Ready {
    type Rejection = Refusal;

    async fn from_request_parts(_: &mut Parts, console: &Arc<Console>) -> Result<Self, Refusal> {
        let starting = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "nixie is starting; try again shortly");
        console.backend.get().cloned().map(Self).ok_or_else(starting)
    }
}
