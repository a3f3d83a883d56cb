//! What the instances of a route share on its control topic. No I/O.
//!
//! Kafka cannot change a record only if nobody else has, so no record is ever read, changed and written back
//! by an instance. Each key states one fact, and the [`ControlState`] derives the rest from their order.

mod board;
mod entry;
mod lineup;
mod release;
mod report;
#[cfg(test)]
mod tests;

pub use board::ControlState;
pub use entry::{ControlRecord, Flood, OperatorCommand, ReleaseEnd, Stamp};
pub use lineup::ActiveReleases;
pub use release::{Chunks, Release, Stage};
pub use report::{Comparison, HEARTBEAT, InUse, InstanceReport, Problem};

/// What a route with no control topic does without.
pub const LACKS: &str = "releases, pauses, `nixie status` and lasting flood holds";
