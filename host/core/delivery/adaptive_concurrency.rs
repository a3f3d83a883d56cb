//! Lowers the number of calls in flight while the service times out, and ramps it up after an outage.

use crate::record::Millis;

pub struct AdaptiveConcurrency {
    /// The route's `concurrency`.
    ceiling: usize,
    limit: usize,
    /// Below this the limit doubles with each round trip. Above it, it grows by one.
    doubles_until: usize,
    answers_this_round: usize,
    /// How many calls had begun at the last cut. Their timeouts are already answered by it.
    calls_before_cut: u64,
    /// How long the last call that timed out had taken.
    timeout: Option<Millis>,
    last_latency: Millis,
    /// The lowest latency since the limit last began at 1, which shows what the service does with no queue.
    lowest_latency: Millis,
}

pub struct Timeout {
    pub call_number: u64,
    pub took: Millis,
    /// This includes the call itself.
    pub calls_in_flight: usize,
    pub calls_begun: u64,
    /// No call that began after it has succeeded.
    pub successes_have_stopped: bool,
}

impl AdaptiveConcurrency {
    pub fn new(ceiling: usize) -> Self {
        Self {
            ceiling,
            limit: ceiling,
            doubles_until: 0,
            answers_this_round: 0,
            calls_before_cut: 0,
            timeout: None,
            last_latency: 0,
            lowest_latency: Millis::MAX,
        }
    }

    #[inline]
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// A limit that the service's timeouts have lowered stays, unless the new ceiling is lower still.
    pub fn set_ceiling(&mut self, ceiling: usize) {
        self.limit = if self.is_reduced() { self.limit.min(ceiling) } else { ceiling };
        self.ceiling = ceiling;
    }

    pub fn is_reduced(&self) -> bool {
        self.limit < self.ceiling
    }

    /// The service has answered a call, for better or worse, and not as in an outage.
    #[inline]
    pub fn answered(&mut self, latency: Millis) {
        self.last_latency = latency;
        if !self.is_reduced() {
            return;
        }
        self.lowest_latency = self.lowest_latency.min(latency);
        // A service that is slow at any load has room as long as it gets no slower.
        let is_unchanged = latency <= self.lowest_latency + self.lowest_latency / 4;
        if self.timeout.is_some_and(|timeout| latency >= timeout / 2) && !is_unchanged {
            self.doubles_until = 0;
            return;
        }
        self.answers_this_round += 1;
        if self.limit < self.doubles_until || self.answers_this_round >= self.limit {
            self.answers_this_round = 0;
            self.limit += 1;
        }
    }

    pub fn timed_out(&mut self, timeout: Timeout) {
        self.timeout = Some(timeout.took);
        // One key that hangs while the others are quick is no sign of load, and nor is a lone call.
        let is_load = timeout.successes_have_stopped || self.last_latency > timeout.took / 2;
        if is_load && timeout.calls_in_flight > 1 && timeout.call_number > self.calls_before_cut {
            self.limit = (self.limit.min(timeout.calls_in_flight) / 2).max(1);
            self.calls_before_cut = timeout.calls_begun;
            self.doubles_until = 0;
        }
    }

    /// After an outage the limit doubles up to the ceiling, and after a brief opening up to where it was.
    pub fn ramp_up(&mut self, was_outage: bool) {
        self.doubles_until = if was_outage { self.ceiling } else { self.doubles_until.max(self.limit) };
        self.limit = 1;
        self.lowest_latency = Millis::MAX;
    }

    pub fn restore(&mut self) {
        self.limit = self.ceiling;
    }
}
