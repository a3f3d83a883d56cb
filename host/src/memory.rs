//! Returns freed memory to the system.

use std::time::Duration;

const PURGE_INTERVAL: Duration = Duration::from_secs(10);

/// mimalloc purges only while it allocates, so a process that falls idle would stay near its peak.
pub async fn purge_periodically() {
    loop {
        tokio::time::sleep(PURGE_INTERVAL).await;
        mimalloc::collect(true);
    }
}
