//! State that serves one request at a time, and is dropped when nobody has asked for a while.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::refusal::Refusal;

const KEPT_FOR: Duration = Duration::from_secs(300);
/// For its turn.
const PATIENCE: Duration = Duration::from_secs(60);

/// With when it was last used.
type Place<T> = Mutex<Option<(T, Instant)>>;

pub struct Resting<T>(Arc<Place<T>>);

impl<T: Send + 'static> Resting<T> {
    pub fn new() -> Self {
        let place = Arc::default();
        tokio::spawn(drop_when_unused(Arc::downgrade(&place)));
        Self(place)
    }

    /// `work` may block. It keeps its turn to its end, also if the caller has left.
    pub async fn with<R: Send + 'static>(
        &self,
        new: impl FnOnce() -> T,
        work: impl FnOnce(&mut T) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        let busy =
            |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "earlier requests still wait for Kafka; try again");
        let mut place = timeout(PATIENCE, self.0.clone().lock_owned()).await.map_err(busy)?;
        let mut state = place.take().map_or_else(new, |(state, _)| state);
        spawn_blocking(move || {
            let outcome = work(&mut state);
            *place = Some((state, Instant::now()));
            outcome
        })
        .await?
    }
}

async fn drop_when_unused<T>(place: Weak<Place<T>>) {
    loop {
        sleep(KEPT_FOR / 5).await;
        let Some(place) = place.upgrade() else { return };
        if let Ok(mut place) = place.try_lock() {
            place.take_if(|(_, used_at)| used_at.elapsed() > KEPT_FOR);
        }
    }
}
