//! Holds a route that parks or skips too many of its records.

use std::collections::VecDeque;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FloodLimit {
    pub max: usize,
    pub window: usize,
}

pub struct FloodGuard {
    limit: Option<FloodLimit>,
    outcomes: usize,
    /// Which of the last `window` outcomes were parked or skipped, by their number.
    given_up: VecDeque<usize>,
    is_holding: bool,
}

impl FloodGuard {
    pub fn new(limit: Option<FloodLimit>) -> Self {
        Self { limit, outcomes: 0, given_up: VecDeque::new(), is_holding: false }
    }

    #[inline]
    pub fn count(&mut self, was_given_up: bool) {
        let Some(limit) = self.limit else { return };
        self.outcomes += 1;
        if was_given_up {
            self.given_up.push_back(self.outcomes);
        }
        self.given_up.pop_front_if(|oldest| self.outcomes - *oldest >= limit.window);
        self.is_holding |= self.given_up.len() > limit.max;
    }

    /// The count starts again under a new limit. A hold stays until it is resumed, unless the limit is gone.
    pub fn set_limit(&mut self, limit: Option<FloodLimit>) {
        if limit != self.limit {
            *self = Self { is_holding: self.is_holding && limit.is_some(), ..Self::new(limit) };
        }
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    pub fn hold(&mut self) {
        self.is_holding |= self.limit.is_some();
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }
}
