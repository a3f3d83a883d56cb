//! The sandbox. The only user of wasmtime.
//!
//! Four lifetimes: one [`Runtime`] for the process, a [`Component`] for each compiled file, a [`Plugin`] for
//! each set of settings and grants that it runs with, and an `Instance` for each call in flight.

mod batch;
mod bindings;
mod blocking;
mod builtin;
mod component;
mod cpu_permits;
mod deadline;
mod fault_stats;
mod http;
mod inspect;
mod instance;
mod limits;
mod loaded;
mod log;
mod message;
mod outcome;
mod pool;
mod roles;
mod runtime;
mod secrets;
mod shadow;
mod state;
mod ticker;
mod version_chain;

pub use batch::{BatchResult, CalledRecord, fits_batch};
pub use component::{Component, ComponentSource, MAX_COMPONENT_BYTES};
pub use http::DeniedHttp;
pub use inspect::Inspection;
pub use instance::CallArgs;
pub use loaded::{FinishedBatch, Plugin};
pub use outcome::REGISTRY_UNAVAILABLE;
pub use roles::{Attempt, Plugins};
pub use runtime::Runtime;
pub use shadow::Shadow;
pub use version_chain::VersionChain;
