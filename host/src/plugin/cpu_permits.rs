//! CPU-heavy calls take a per-plugin semaphore with one permit per core, so they cannot starve other routes.
//!
//! Without it, thousands of them would sit in tokio's run queue ahead of every step of every other route.

use std::sync::Arc;

use tokio::sync::Semaphore;

#[derive(Clone)]
pub struct CpuPermits(Arc<Semaphore>);

impl Default for CpuPermits {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))))
    }
}

impl CpuPermits {
    /// Lets all other work run first. At most one call for each core waits in tokio's queue meanwhile.
    pub async fn yield_now(self) {
        let _permit = self.0.acquire().await;
        tokio::task::yield_now().await;
    }

    pub fn are_exhausted(&self) -> bool {
        self.0.available_permits() == 0
    }
}
