//! Commands that ask or steer all instances of a route, through its control topic.

mod confirm;
mod pause;
mod status;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

pub use confirm::{Confirmation, Wait};
pub use pause::{PauseOptions, ResumeOptions, pause, resume};
pub use status::{Options as StatusOptions, print_comparison, status};

use super::{choose_route, load};

use crate::config::Route;
use crate::control::ControlState;
use crate::fleet::{self, CommandReason, ControlTopic, OperatorError, RouteOperator};
use crate::kafka::Cluster;

/// A fleet is all instances of one route.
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

    /// Returns a copy, since the topic is not followed while the state is borrowed.
    pub fn state(&self) -> ControlState {
        self.control.state.borrow().clone()
    }

    /// Acts in the name of this process's user.
    pub fn operator(&self, reason: Option<CommandReason>) -> RouteOperator<'_> {
        self.operator_named(None, reason)
    }

    pub fn operator_named(&self, name: Option<String>, reason: Option<CommandReason>) -> RouteOperator<'_> {
        RouteOperator::new(&self.route.name, &self.control, name.unwrap_or_else(fleet::local_operator), reason)
    }
}

/// Adds the command line's advice to an error.
pub fn advise(error: OperatorError) -> anyhow::Error {
    match error {
        OperatorError::NothingToPark { .. } => anyhow!("{error}; leave out --park"),
        OperatorError::NoCandidate => anyhow!("{error}; `nixie plugin list` shows its releases"),
        OperatorError::NoSuchRelease { .. } => anyhow!("{error}; `nixie plugin list` shows those that do"),
        OperatorError::AmbiguousPromotion { .. } | OperatorError::AmbiguousRollback { .. } => {
            anyhow!("{error}; name the one that you mean with --release, as `nixie plugin list` shows it")
        }
        OperatorError::CandidateChanged { .. } => anyhow!("{error}; deploy yours again, or name that one"),
        _ => error.into(),
    }
}
