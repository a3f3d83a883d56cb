//! The records that the service refuses for a while, with a 423. The route with retry topics holds each of them, so
//! the later records of its key wait on Kafka, and all must reach the service in order once the lock ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Even a busy instance moves the followers to Kafka after 10 s.
pub const LOCK_SECONDS: u32 = 12;

/// A lock's time runs from the record's first call, so that it also holds for a route that lags.
#[derive(Clone, Default)]
pub struct Locks(Arc<Mutex<BTreeMap<u32, Option<Instant>>>>);

impl Locks {
    pub fn add(&self, number: u32) {
        self.0.lock().unwrap().insert(number, None);
    }

    pub fn refuses(&self, number: u32) -> bool {
        self.0.lock().unwrap().get_mut(&number).is_some_and(|first_call| {
            first_call.get_or_insert_with(Instant::now).elapsed().as_secs() < LOCK_SECONDS.into()
        })
    }

    pub fn release_all(&self) {
        self.0.lock().unwrap().clear();
    }
}
