//! SIGTERM and Ctrl-C.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// `timeout` signals the process and then its group. Signals this close together count as one.
const DEBOUNCE: Duration = Duration::from_millis(100);

pub struct Signals {
    kinds: [Signal; 2],
    last_at: Option<Instant>,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self { kinds: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?], last_at: None })
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.kinds;
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if self.last_at.is_none_or(|at| at.elapsed() >= DEBOUNCE) {
                self.last_at = Some(Instant::now());
                return;
            }
        }
    }
}
