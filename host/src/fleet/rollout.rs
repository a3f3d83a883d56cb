//! How much of a route's traffic a release gets.

use crate::clock::now;
use crate::control::Stage;
use crate::record::Millis;

#[derive(Clone, Copy)]
pub enum Rollout {
    Canary { percent: f64 },
    Live { probation: Millis },
}

impl Rollout {
    const DEFAULT_PROBATION: Millis = 3_600_000;

    /// Makes a canary if a share of the keys is given, and a live release otherwise.
    pub fn new(canary: Option<f64>, probation: Option<Millis>) -> Self {
        let live = Self::Live { probation: probation.unwrap_or(Self::DEFAULT_PROBATION) };
        canary.map_or(live, |percent| Self::Canary { percent })
    }

    /// The probation starts with this call.
    pub fn stage(self) -> Stage {
        match self {
            Self::Canary { percent } => Stage::Canary { percent },
            Self::Live { probation } => Stage::Live { probation_until: now() + probation },
        }
    }
}

/// Parses a canary's share of the keys.
pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| (0.001..=100.0).contains(percent)).ok_or("write a number from 0.001 to 100")
}
