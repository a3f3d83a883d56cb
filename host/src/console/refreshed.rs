//! A reading from Kafka that is taken in the background, so that a request waits only for as long as it chooses.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// `S` is kept from one reading to the next.
pub struct Refreshed<S, T>(Arc<(Mutex<S>, watch::Sender<Readings<T>>)>);

struct Readings<T> {
    last: Option<(Arc<T>, Instant)>,
    running_since: Option<Instant>,
}

impl<S: Send + 'static, T: Send + Sync + 'static> Refreshed<S, T> {
    pub fn new(state: S) -> Self {
        Self(Arc::new((Mutex::new(state), watch::Sender::new(Readings { last: None, running_since: None }))))
    }

    /// Begins a reading, unless one is under way or the last is fresh. `read` may block.
    pub fn refresh(&self, fresh_for: Duration, read: impl FnOnce(&mut S) -> T + Send + 'static) {
        let begins = self.0.1.send_if_modified(|readings| {
            let is_due = readings.running_since.is_none()
                && readings.last.as_ref().is_none_or(|(_, at)| at.elapsed() >= fresh_for);
            readings.running_since = readings.running_since.or(is_due.then(Instant::now));
            is_due
        });
        if begins {
            let shared = self.0.clone();
            // Unlike a blocking task, a thread does not hold up the end of the process.
            let runtime = tokio::runtime::Handle::current();
            let work = move || {
                let _runtime = runtime.enter();
                let reading = read(&mut shared.0.lock().unwrap_or_else(PoisonError::into_inner));
                shared
                    .1
                    .send_replace(Readings { last: Some((Arc::new(reading), Instant::now())), running_since: None });
            };
            if std::thread::Builder::new().name("console".into()).spawn(work).is_err() {
                self.0.1.send_replace(Readings { last: None, running_since: None });
            }
        }
    }

    /// Returns `None` if the reading under way has taken longer than `patience`.
    pub async fn current(&self, patience: Duration) -> Option<Arc<T>> {
        let mut readings = self.0.1.subscribe();
        let began = readings.borrow().running_since;
        if let Some(began) = began {
            let has_ended = readings.wait_for(|readings| readings.running_since != Some(began));
            tokio::time::timeout_at((began + patience).into(), has_ended).await.ok()?.ok()?;
        }
        self.last(Duration::MAX)
    }

    pub fn last(&self, max_age: Duration) -> Option<Arc<T>> {
        self.0.1.borrow().last.as_ref().filter(|(_, at)| at.elapsed() <= max_age).map(|(reading, _)| reading.clone())
    }
}
