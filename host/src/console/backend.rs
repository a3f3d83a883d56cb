//! What the requests share.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::FromRequestParts;
use hyper::StatusCode;
use hyper::http::request::Parts;
use tokio::sync::{Mutex, watch};

use super::Console;
use super::advice::describe_unavailable;
use super::batches::BatchRegistry;
use super::error::ApiError;
use super::idle_cache::IdleCache;
use super::overview::OverviewCache;
use crate::config::{Config, Route};
use crate::control::ControlState;
use crate::dlt::{DltContext, Scanner};
use crate::fleet::{ControlTopic, ControlTopicUnavailable};
use crate::plugin::{Plugins, Runtime};
use crate::releases::{ConfiguredPlugins, ReleaseManager};
use crate::telemetry::Telemetry;

pub struct Backend {
    pub(super) dlt: DltContext,
    /// With no config there are no routes.
    pub(super) config: Option<Arc<Config>>,
    pub(super) routes: BTreeMap<String, RouteHandle>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) scanner: IdleCache<Scanner>,
    pub(super) overview_cache: IdleCache<OverviewCache>,
    pub(super) batches: BatchRegistry,
    /// A dry run holds this lock, since it has all its dead letters in memory.
    pub(super) dry_run_lock: Arc<Mutex<()>>,
}

/// This is what the console knows of one route.
pub struct RouteHandle {
    pub route: Arc<Route>,
    pub control: Result<Arc<ControlTopic>, ControlTopicUnavailable>,
    /// This is set in a process that runs the route, and so follows changes to its plugins' tables.
    pub configured: Option<watch::Receiver<Arc<ConfiguredPlugins>>>,
}

/// This extracts the backend, and refuses a request that comes before Kafka has been reached.
pub struct Ready(pub Arc<Backend>);

impl Backend {
    pub fn new(
        dlt: DltContext,
        config: Option<Arc<Config>>,
        routes: Vec<RouteHandle>,
        telemetry: &Arc<Telemetry>,
    ) -> Self {
        Self {
            dlt,
            config,
            routes: routes.into_iter().map(|route_handle| (route_handle.route.name.clone(), route_handle)).collect(),
            telemetry: telemetry.clone(),
            scanner: IdleCache::new(),
            overview_cache: IdleCache::new(),
            batches: BatchRegistry::default(),
            dry_run_lock: Arc::default(),
        }
    }

    pub(super) fn route_handle(&self, route: &str) -> Result<&RouteHandle, ApiError> {
        let known = || Vec::from_iter(self.routes.keys().map(|name| format!("`{name}`"))).join(", ");
        let unknown = || match self.routes.is_empty() {
            true => ApiError::unknown("this console shows one topic, and no routes; start it with a config"),
            false => ApiError::unknown(format_args!("there is no route `{route}`; name one of {}", known())),
        };
        self.routes.get(route).ok_or_else(unknown)
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Scanner) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.scanner.with(|| Scanner::with_cache(&self.dlt), work).await
    }
}

impl RouteHandle {
    /// Returns the route with its plugins' tables as they are now.
    pub(super) fn current_route(&self) -> Arc<Route> {
        self.configured.as_ref().map_or_else(|| self.route.clone(), |configured| configured.borrow().route.clone())
    }

    pub(super) fn state(&self) -> ControlState {
        self.control.as_ref().map(|control| control.state.borrow().clone()).unwrap_or_default()
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.control.as_ref().err().map(describe_unavailable)
    }

    pub(super) fn control(&self) -> Result<&ControlTopic, ApiError> {
        self.control.as_deref().map_err(|error| ApiError::conflict(describe_unavailable(error)))
    }

    /// Loads the plugins anew, so that trying them shows in no metric or trace of the running ones.
    pub(super) async fn plugins_to_try(&self, runtime: &Arc<Runtime>) -> Result<Arc<Plugins>> {
        let configured = ConfiguredPlugins::load(runtime, &self.current_route()).await?;
        ReleaseManager::live_plugins(runtime, configured, self.control.as_ref().ok().cloned()).await
    }
}

impl FromRequestParts<Arc<Console>> for Ready {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, console: &Arc<Console>) -> Result<Self, ApiError> {
        let starting = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "nixie is starting; try again shortly");
        console.backend.get().cloned().map(Self).ok_or_else(starting)
    }
}
