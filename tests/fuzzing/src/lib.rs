//! Properties of the host's parsers, for seeded tests and for libFuzzer.
//!
//! The host has no library, so its pure modules are compiled in here under the names that they have there.

#[path = "../../../host/src/delivery/checkpoint.rs"]
#[allow(dead_code)]
mod checkpoint;
#[path = "../../../host/src/control/mod.rs"]
#[allow(dead_code, unused_imports)]
mod control;
#[path = "../../../host/src/telemetry/trace/incoming.rs"]
mod incoming;
#[path = "../../../host/src/letter/mod.rs"]
#[allow(dead_code, unused_imports)]
mod letter;
#[path = "../../../host/src/record/mod.rs"]
#[allow(dead_code, unused_imports)]
mod record;

mod input;
mod seeds;
mod stand_ins;
mod targets;

use stand_ins::{bare, delivery};
pub use targets::{TARGETS, Target};
