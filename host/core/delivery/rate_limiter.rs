//! The rate limit: calls are spaced evenly.

use crate::record::{Millis, MonotonicTime};

/// Timers fire late; up to this much of the lost time is made up.
const CATCH_UP: Millis = 10;

pub struct RateLimiter {
    /// The milliseconds between two calls, or 0 for no limit.
    interval: f64,
    next_at: MonotonicTime,
    /// The fraction of a millisecond beyond `next_at`.
    remainder: f64,
}

impl RateLimiter {
    pub fn new(calls_per_second: Option<f64>) -> Self {
        let mut limiter = Self { interval: 0.0, next_at: MonotonicTime::LONG_AGO, remainder: 0.0 };
        limiter.set_rate(calls_per_second);
        limiter
    }

    pub fn set_rate(&mut self, calls_per_second: Option<f64>) {
        self.interval = calls_per_second.map_or(0.0, |rate| 1000.0 / rate);
    }

    /// The wait that a lower rate has begun is cut short.
    pub fn change_ceiling(&mut self, calls_per_second: Option<f64>, now: MonotonicTime) {
        self.set_rate(calls_per_second);
        self.next_at = self.next_at.min(now + self.interval as Millis);
    }

    pub fn is_limiting(&self) -> bool {
        self.interval > 0.0
    }

    pub fn next_at(&self) -> MonotonicTime {
        self.next_at
    }

    #[inline]
    pub fn spend(&mut self, now: MonotonicTime) {
        if self.interval == 0.0 {
            return;
        }
        let owed = self.remainder + self.interval;
        self.next_at = self.next_at.max(now + -CATCH_UP) + owed as Millis;
        self.remainder = owed.fract();
    }
}
