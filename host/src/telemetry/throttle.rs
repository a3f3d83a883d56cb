use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const LINES: u32 = 100;
const PERIOD: Duration = Duration::from_secs(5);

/// Bounds log lines that records or plugins can cause.
#[derive(Default)]
pub struct Throttle(Mutex<ThrottleWindow>);

#[derive(Default)]
struct ThrottleWindow {
    since: Option<Instant>,
    admitted: u32,
    suppressed: u64,
}

pub struct Admitted {
    /// The number of lines that were dropped before this one, if any.
    pub suppressed: Option<u64>,
}

impl Throttle {
    pub fn admit(&self) -> Option<Admitted> {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if window.since.is_none_or(|since| since.elapsed() >= PERIOD) {
            window.since = Some(Instant::now());
            window.admitted = 0;
        }
        if window.admitted == LINES {
            window.suppressed += 1;
            return None;
        }
        window.admitted += 1;
        Some(Admitted { suppressed: Some(std::mem::take(&mut window.suppressed)).filter(|count| *count > 0) })
    }
}
