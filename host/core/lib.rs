//! The part of nixie that does no I/O and reads no clock: the delivery protocol and the stored formats.
//!
//! It must build with `--no-default-features`, which leaves out wasmtime, librdkafka and tokio. `tests/run core`
//! builds it that way. It is a library for nixie's own binary and fuzzer, and promises no stable interface.

pub mod checkpoint;
pub mod control;
pub mod delivery;
pub mod letter;
pub mod record;
