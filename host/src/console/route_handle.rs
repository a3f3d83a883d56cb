//! What the console knows of one route.

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

use super::advice::describe_unavailable;
use super::error::ApiError;
use crate::config::Route;
use crate::control::ControlState;
use crate::fleet::{self, ControlLookup, ControlTopic, ControlTopicUnavailable};
use crate::kafka::{Cluster, TopicLookup};
use crate::plugin::{Plugins, Runtime};
use crate::releases::{ConfiguredPlugins, ReleaseManager};

pub struct RouteHandle {
    pub(super) route: Arc<Route>,
    control: RwLock<ControlLookup>,
    /// An order holds this lock, so that no other comes between its check and its write.
    pub(super) order_lock: Mutex<()>,
    /// This is set in a process that runs the route, and so follows changes to its plugins' tables.
    configured: Option<watch::Receiver<Arc<ConfiguredPlugins>>>,
}

impl RouteHandle {
    pub fn new(
        route: Arc<Route>,
        control: ControlLookup,
        configured: Option<watch::Receiver<Arc<ConfiguredPlugins>>>,
    ) -> Self {
        Self { route, control: RwLock::new(control), order_lock: Mutex::default(), configured }
    }

    /// Returns the route with its plugins' tables as they are now.
    pub(super) fn current_route(&self) -> Arc<Route> {
        self.configured.as_ref().map_or_else(|| self.route.clone(), |configured| configured.borrow().route.clone())
    }

    pub(super) fn lookup(&self) -> ControlLookup {
        self.control.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn state(&self) -> ControlState {
        self.lookup().map(|control| control.state.borrow().clone()).unwrap_or_default()
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.lookup().err().as_ref().map(describe_unavailable)
    }

    pub(super) fn control(&self) -> Result<Arc<ControlTopic>, ApiError> {
        self.lookup().map_err(|error| ApiError::conflict(describe_unavailable(&error)))
    }

    pub(super) fn lacks_control_topic(&self) -> bool {
        matches!(self.lookup(), Err(ControlTopicUnavailable::Missing(_)))
    }

    /// Follows the control topics that have been created since the start. It blocks.
    pub(super) fn find_control_topics<'a>(
        cluster: &Arc<Cluster>,
        handles: impl Iterator<Item = &'a Self>,
    ) -> Result<()> {
        let exists = |handle: &&Self| matches!(cluster.topic(&handle.route.control_topic()), Ok(TopicLookup::Topic(_)));
        let found = Vec::from_iter(handles.filter(|handle| handle.lacks_control_topic()).filter(exists));
        if found.is_empty() {
            return Ok(());
        }
        let routes = Vec::from_iter(found.iter().map(|handle| &*handle.route));
        let mut controls = Handle::current().block_on(fleet::connect(cluster, &routes))?;
        for handle in found {
            if let Some(control) = controls.remove(&handle.route.name) {
                *handle.control.write().unwrap_or_else(PoisonError::into_inner) = control.map(Arc::new);
            }
        }
        Ok(())
    }

    /// Loads the plugins anew, so that trying them shows in no metric or trace of the running ones.
    pub(super) async fn plugins_to_try(&self, runtime: &Arc<Runtime>) -> Result<Arc<Plugins>> {
        let configured = ConfiguredPlugins::load(runtime, &self.current_route()).await?;
        ReleaseManager::live_plugins(runtime, configured, self.lookup().ok()).await
    }
}
