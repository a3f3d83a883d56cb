//! Where a plugin's long computations queue for a core.
//!
//! In tokio's own queue, each of thousands would come before every step of every other route.

use std::sync::Arc;

use tokio::sync::Semaphore;

#[derive(Clone)]
pub struct Turnstile(Arc<Semaphore>);

impl Default for Turnstile {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))))
    }
}

impl Turnstile {
    /// Lets all other work run first. At most one call for each core waits in tokio's queue meanwhile.
    pub async fn pass(self) {
        let _place = self.0.acquire().await;
        tokio::task::yield_now().await;
    }

    pub fn is_crowded(&self) -> bool {
        self.0.available_permits() == 0
    }
}
