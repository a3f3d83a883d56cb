//! State that serves one request at a time, and is dropped when nobody has asked for a while.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::error::ApiError;

const KEPT_FOR: Duration = Duration::from_secs(300);
/// A request waits this long for its turn.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// The slot holds the state, and when it was last used.
type CacheSlot<T> = Mutex<Option<(T, Instant)>>;

pub struct IdleCache<T>(Arc<CacheSlot<T>>);

impl<T: Send + 'static> IdleCache<T> {
    pub fn new() -> Self {
        let slot = Arc::default();
        tokio::spawn(drop_when_unused(Arc::downgrade(&slot)));
        Self(slot)
    }

    /// `work` may block. It keeps its turn to its end, also if the caller has left.
    pub async fn with<R: Send + 'static>(
        &self,
        new: impl FnOnce() -> T,
        work: impl FnOnce(&mut T) -> Result<R, ApiError> + Send + 'static,
    ) -> Result<R, ApiError> {
        let busy =
            |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "earlier requests still wait for Kafka; try again");
        let mut slot = timeout(LOCK_TIMEOUT, self.0.clone().lock_owned()).await.map_err(busy)?;
        let mut state = slot.take().map_or_else(new, |(state, _)| state);
        spawn_blocking(move || {
            let outcome = work(&mut state);
            *slot = Some((state, Instant::now()));
            outcome
        })
        .await?
    }
}

async fn drop_when_unused<T>(slot: Weak<CacheSlot<T>>) {
    loop {
        sleep(KEPT_FOR / 5).await;
        let Some(slot) = slot.upgrade() else { return };
        if let Ok(mut slot) = slot.try_lock() {
            slot.take_if(|(_, used_at)| used_at.elapsed() > KEPT_FOR);
        }
    }
}
