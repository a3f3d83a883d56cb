//! What the instances of a route share on its control topic. No I/O.
//!
//! Kafka cannot change a record only if nobody else has, so no record is ever read, changed and written back
//! by an instance. Each key states one fact, and the [`ControlState`] derives the rest from their order.

mod active_releases;
mod record;
mod release;
mod report;
mod state;
#[cfg(test)]
mod tests;

pub use active_releases::ActiveReleases;
pub use record::{Attribution, ControlRecord, FloodRecord, OperatorCommand, ReleaseEnd};
pub use release::{ChunkLocation, Deployment, Release, Stage};
pub use report::{
    ActivePlugin, FailingInPlaceReport, HEARTBEAT, InstanceReport, LimitsReport, Problem, ShadowComparison,
    WaitingReport,
};
pub use state::ControlState;

/// A route with no control topic runs without these features.
pub const DEPENDENT_FEATURES: &str = "releases, pauses, `nixie status` and lasting flood holds";
