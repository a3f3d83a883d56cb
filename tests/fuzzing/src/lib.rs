//! Properties of the core's parsers, for seeded tests and for libFuzzer.

mod input;
mod seeds;
mod targets;

pub use targets::{TARGETS, Target};
