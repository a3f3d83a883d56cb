//! The two clocks: the wall clock for what is stored, and a monotonic one for every wait.

use std::ops::{Add, Sub};

/// A wall clock time since the Unix epoch, or a length of time.
pub type Millis = i64;

/// Milliseconds on a clock that is never set back. It means nothing to another process, so it is never stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MonotonicTime(pub Millis);

impl MonotonicTime {
    pub const LONG_AGO: Self = Self(Millis::MIN);
}

impl Add<Millis> for MonotonicTime {
    type Output = Self;

    fn add(self, wait: Millis) -> Self {
        Self(self.0.saturating_add(wait))
    }
}

impl Sub for MonotonicTime {
    type Output = Millis;

    fn sub(self, earlier: Self) -> Millis {
        self.0.saturating_sub(earlier.0)
    }
}

/// Both clocks at one instant, which is what it takes to convert between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClockReading {
    pub monotonic: MonotonicTime,
    pub wall: Millis,
}

impl ClockReading {
    pub fn to_monotonic(self, wall: Millis) -> MonotonicTime {
        self.monotonic + wall.saturating_sub(self.wall)
    }

    pub fn to_wall(self, time: MonotonicTime) -> Millis {
        self.wall.saturating_add(time - self.monotonic)
    }
}
