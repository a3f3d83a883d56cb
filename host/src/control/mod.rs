//! What the instances of a route share on its control topic. No I/O.
//!
//! Kafka cannot change a record only if nobody else has, so no record is ever read, changed and written back
//! by an instance. Each key states one fact, and the [`Board`] derives the rest from their order.

mod board;
mod entry;
mod lineup;
mod release;
mod report;
#[cfg(test)]
mod tests;

pub use board::Board;
pub use entry::{Ending, Entry, Flood, Order, Stamp};
pub use lineup::Lineup;
pub use release::{Chunks, Release, Stage};
pub use report::{Comparison, Complaint, HEARTBEAT, InUse, Report};

/// What a route with no control topic does without.
pub const LACKS: &str = "releases, pauses, `nixie status` and lasting flood holds";
