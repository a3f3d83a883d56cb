//! Tells an outage from bad records.

use crate::record::{Class, Millis, MonotonicTime};

pub struct CircuitBreaker {
    threshold: u32,
    probe_interval: Millis,
    /// Counts the records whose first attempt has failed as in an outage since the last success.
    suspects: u32,
    /// When the latest successful call began. A rebalance resets it.
    worked_at: Option<MonotonicTime>,
    /// This is set while the breaker is open.
    next_probe_at: Option<MonotonicTime>,
}

impl CircuitBreaker {
    pub fn new(threshold: u32, probe_interval: Millis) -> Self {
        Self { threshold, probe_interval, suspects: 0, worked_at: None, next_probe_at: None }
    }

    pub fn next_probe_at(&self) -> Option<MonotonicTime> {
        self.next_probe_at
    }

    pub fn is_open(&self) -> bool {
        self.next_probe_at.is_some()
    }

    pub fn succeeded(&mut self, began_at: MonotonicTime) {
        self.suspects = 0;
        self.worked_at = self.worked_at.max(Some(began_at));
        self.next_probe_at = None;
    }

    pub fn failed(&mut self, now: MonotonicTime, class: Class, is_first_attempt: bool) {
        if !class.may_be_outage() {
            return;
        }
        self.suspects = self.suspects.saturating_add(is_first_attempt.into());
        if self.is_open() || self.suspects >= self.threshold || (is_first_attempt && class == Class::Systemic) {
            self.next_probe_at = Some(now + self.probe_interval);
        }
    }

    pub fn rebalanced(&mut self) {
        self.worked_at = None;
    }

    /// No record has begun to fail since the last success.
    pub fn is_clear(&self) -> bool {
        self.suspects == 0 && self.worked_at.is_some()
    }

    /// The service is known to have worked for others while this record failed.
    ///
    /// Being clear is not enough. The record's first attempt may have been on another instance, or a
    /// call from before the outage may have returned late, so the success must have begun after the failure.
    pub fn has_worked_since(&self, first_failure_at: MonotonicTime) -> bool {
        self.worked_at > Some(first_failure_at)
    }
}
