//! The process's clocks.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::record::{ClockReading, Millis, MonotonicTime};

/// All routes count their monotonic time from here.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Reads the wall clock, which is for times that are stored or that other machines read.
pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}

pub fn read() -> ClockReading {
    ClockReading { monotonic: to_monotonic(Instant::now()), wall: now() }
}

pub fn to_monotonic(instant: Instant) -> MonotonicTime {
    MonotonicTime(instant.saturating_duration_since(*START).as_millis() as Millis)
}

pub fn to_instant(time: MonotonicTime) -> Instant {
    *START + Duration::from_millis(time.0.max(0).unsigned_abs())
}
