//! The driver of a route: it feeds `delivery` events, and carries out its actions.

mod batch_sizer;
mod calls;
mod caught_up;
mod control_sync;
mod dlt_backlog;
mod driver;
mod masked_skip;
mod observers;
mod overflow;
mod problems;
mod readers;
mod recent_outcomes;
mod source_monitor;
mod writer;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use calls::FinishedCall;
pub use caught_up::until_caught_up;
pub use observers::Observer;
pub use writer::FinishedWrite;

use crate::config::Route;
use crate::kafka::Cluster;
use crate::releases::ReleaseManager;
use crate::setup::ClusterSnapshot;
use crate::telemetry::Telemetry;
use driver::Driver;

/// What the routes of a process share.
pub struct RouteContext {
    pub cluster: Arc<Cluster>,
    pub snapshot: ClusterSnapshot,
    pub telemetry: Arc<Telemetry>,
}

/// Joins the group now. The future runs the route until `stop` changes, and then drains and commits.
pub fn start(
    context: &RouteContext,
    route: &Arc<Route>,
    releases: ReleaseManager,
    extra_observer: Option<Box<dyn Observer>>,
    stop: watch::Receiver<()>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let name = format!("route `{}`", route.name);
    let driver = Driver::new(context, route, releases.versions(), releases.control(), extra_observer);
    let driver = driver.context(name.clone())?;
    Ok(async move {
        let mut managing = JoinSet::new();
        managing.spawn(releases.run());
        let outcome = tokio::select! {
            outcome = driver.run(stop) => outcome,
            Some(Ok(Err(bug))) = managing.join_next() => Err(bug),
        };
        outcome.context(name)
    })
}
