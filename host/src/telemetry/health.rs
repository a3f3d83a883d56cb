//! Whether the process works. An outage of Kafka or of a service has no part in it: a restart cures neither.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// This is well above the longest wait that a route's loops make by design.
const STALLED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Stopping,
}

#[derive(Default)]
pub struct Health {
    phase: Mutex<Phase>,
    loops: Mutex<Vec<(String, Heartbeat)>>,
}

/// The time of a loop's last iteration.
#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    pub fn beat(&self) {
        *lock(&self.0) = Instant::now();
    }
}

impl Health {
    pub fn watch(&self, name: String) -> Heartbeat {
        let heartbeat = Heartbeat(Arc::new(Mutex::new(Instant::now())));
        lock(&self.loops).push((name, heartbeat.clone()));
        heartbeat
    }

    pub fn enter(&self, phase: Phase) {
        *lock(&self.phase) = phase;
    }

    pub fn phase(&self) -> Phase {
        *lock(&self.phase)
    }

    /// Returns the names of the loops whose heartbeat has stopped.
    pub fn stalled(&self, now: Instant) -> Vec<String> {
        let is_stalled = |heartbeat: &Heartbeat| now.saturating_duration_since(*lock(&heartbeat.0)) >= STALLED_AFTER;
        lock(&self.loops).iter().filter(|(_, heartbeat)| is_stalled(heartbeat)).map(|(name, _)| name.clone()).collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
