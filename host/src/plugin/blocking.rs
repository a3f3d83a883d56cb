//! Plugin calls for synchronous code. Make them inside `spawn_blocking` or `block_in_place`.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::{Attempt, CallArgs, Plugins};
use crate::record::Record;

impl Plugins {
    pub fn attempt_blocking(&self, record: &Arc<Record>, attempt: u32) -> Attempt {
        Handle::current().block_on(self.attempt(CallArgs::new(record, attempt)))
    }
}
