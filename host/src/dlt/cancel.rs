//! Stopping long work from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{DltError, Result};

/// Cancelling any clone cancels them all. The work stops at its next safe point.
#[derive(Clone, Default)]
pub struct CancelToken(Arc<AtomicBool>);

/// The guard cancels its token when it is dropped, as when a client hangs up on its request.
pub struct CancelGuard(CancelToken);

impl CancelToken {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn cancel_on_drop(&self) -> CancelGuard {
        CancelGuard(self.clone())
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(DltError::Cancelled) } else { Ok(()) }
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
