//! The wall clock, since a due time is read by other machines.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::record::Millis;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}
