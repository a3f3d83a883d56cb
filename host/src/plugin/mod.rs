//! The sandbox. The only user of wasmtime.
//!
//! Four lifetimes: one [`Runtime`] for the process, a [`Component`] for each compiled file, a [`Plugin`] for
//! each set of settings and grants that it runs with, and an `Instance` for each call in flight.

mod bindings;
mod body;
mod builtin;
mod component;
mod conduct;
mod deadline;
mod http;
mod inspect;
mod instance;
mod limits;
mod loaded;
mod log;
mod message;
mod outcome;
mod pool;
mod request_head;
mod roles;
mod runtime;
mod seat;
mod secrets;
mod shadow;
mod state;
mod ticker;
mod turnstile;

pub use component::{Component, MAX_COMPONENT_BYTES, Source};
pub use http::Denials;
pub use inspect::Inspection;
pub use loaded::Plugin;
pub use roles::{Attempt, Plugins};
pub use runtime::Runtime;
pub use seat::VersionChain;
pub use shadow::Shadow;
