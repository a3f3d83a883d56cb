//! The driver of a route: it feeds `delivery` events, and carries out its actions.

mod calls;
mod caught_up;
mod driver;
mod inputs;
mod observer;
mod overflow;
mod report;
mod swap;
mod writer;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use tokio::sync::watch;

pub use caught_up::until_caught_up;
pub use observer::{Logger, Observer};
pub use swap::Swapper;

use crate::config::Route;
use crate::kafka::Settings;
use crate::record::Millis;
use crate::setup::Survey;
use driver::Driver;

/// Joins the group now. The future runs the route until `stop` changes, and then drains and commits.
pub fn start(
    settings: &Settings,
    survey: &Survey,
    route: &Arc<Route>,
    swapper: &Swapper,
    observer: Arc<dyn Observer>,
    stop: watch::Receiver<()>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let name = format!("route `{}`", route.name);
    let driver = Driver::new(settings, survey, route, swapper.subscribe(), observer).context(name.clone())?;
    Ok(async move { driver.run(stop).await.context(name) })
}

/// The wall clock, since a due time is read by other machines.
fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}
