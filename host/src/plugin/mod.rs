//! The sandbox. The only user of wasmtime.
//!
//! Three lifetimes: one [`Runtime`] for the process, a `Plugin` for each loaded component with its
//! settings and grants, and an `Instance` for each call in flight.

mod bindings;
mod builtin;
mod deadline;
mod http;
mod instance;
mod limits;
mod loaded;
mod log;
mod message;
mod outcome;
mod pool;
mod roles;
mod runtime;
mod state;

pub use roles::Plugins;
pub use runtime::Runtime;
