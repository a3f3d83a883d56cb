//! The audit topics, which hold the dead letters' states and say what was done to them.

mod events;
mod index;
mod log;

pub(super) use events::AuditEntry;
pub use events::{AuditRow, each_event};
pub(super) use index::{IdentityHashes, LastEvent};
pub use log::AUDIT_PARTITION;
pub(super) use log::AuditLog;
