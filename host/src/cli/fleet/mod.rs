//! Commands that ask or steer all instances of a route, through its control topic.

mod confirm;
mod status;
mod steer;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use confirm::{Answer, Wait};
pub use status::{Options as StatusOptions, print_comparison, status};
pub use steer::{PauseOptions, ResumeOptions, pause, resume};

use super::{choose_route, load};
use crate::clock::now;
use crate::config::Route;
use crate::control::{ControlState, Stamp};
use crate::fleet::{self, ControlTopic};
use crate::kafka::Cluster;

/// One route's instances.
pub struct Fleet {
    pub route: Arc<Route>,
    pub control: ControlTopic,
    cluster: Arc<Cluster>,
}

impl Fleet {
    pub async fn connect(config: &Path, route: Option<&str>) -> Result<Self> {
        let (config, settings) = load(config)?;
        let route = Arc::new(choose_route(&config, route)?.clone());
        let cluster = Arc::new(Cluster::new(settings)?);
        let (_, control) = fleet::connect(&cluster, &[&route]).await?.pop_first().context("no route was asked for")?;
        Ok(Self { route, control: control?, cluster })
    }

    /// A copy, since the topic is not followed while the board is borrowed.
    pub fn board(&self) -> ControlState {
        self.control.board.borrow().clone()
    }
}

pub fn operator_stamp() -> Stamp {
    Stamp { at: now(), by: fleet::local_operator() }
}
