//! Tells an outage from bad records, by whether different keys fail with no success between them.

use crate::record::{Millis, MonotonicTime};

/// The first probe comes this many halvings sooner than `breaker.probe`, and the waits then double.
const FIRST_PROBE_HALVINGS: u32 = 4;
/// The breaker also opens for a moment when a service sheds load. It has been an outage after this long, and after
/// this many probes have failed.
const MIN_OUTAGE: Millis = 3_000;
const MIN_OUTAGE_PROBES: u32 = 2;

pub struct CircuitBreaker {
    threshold: u32,
    probe_interval: Millis,
    /// A run of failures ends with a success. This numbers the runs, from 1.
    run: u64,
    run_began_at: Option<MonotonicTime>,
    /// How many different keys have failed in this run, and were not suspect.
    failed_keys: u32,
    /// How many calls for suspect keys have failed in this run.
    suspect_failures: u32,
    next_suspect_call_at: MonotonicTime,
    /// The number of the newest call that has succeeded.
    last_success: u64,
    open: Option<Open>,
    /// For how long it has been open before.
    open_time: Millis,
}

struct Open {
    since: MonotonicTime,
    failed_probes: u32,
    next_probe_at: MonotonicTime,
}

/// What a success has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EndedRun {
    /// Some calls had failed, but nothing was slowed.
    Failures,
    SlowedSuspects,
    BriefOpening,
    Outage,
}

pub struct CountedFailure {
    /// The key was suspect before this failure.
    pub is_suspect: bool,
    /// The key has not failed in this run before.
    pub is_new_key: bool,
    pub opens_at_once: bool,
}

impl CircuitBreaker {
    pub fn new(threshold: u32, probe_interval: Millis) -> Self {
        Self {
            threshold,
            probe_interval,
            run: 1,
            run_began_at: None,
            failed_keys: 0,
            suspect_failures: 0,
            next_suspect_call_at: MonotonicTime::LONG_AGO,
            last_success: 0,
            open: None,
            open_time: 0,
        }
    }

    /// The waits that a longer interval has begun are cut short.
    pub fn set_limits(&mut self, threshold: u32, probe_interval: Millis, now: MonotonicTime) {
        self.threshold = threshold;
        self.probe_interval = probe_interval;
        let probe_at = self.open.as_mut().map(|open| &mut open.next_probe_at);
        for at in probe_at.into_iter().chain([&mut self.next_suspect_call_at]) {
            *at = (now + probe_interval).min(*at);
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    #[inline]
    pub fn next_probe_at(&self) -> Option<MonotonicTime> {
        self.open.as_ref().map(|open| open.next_probe_at)
    }

    /// When only suspect keys fail, only they are slowed.
    #[inline]
    pub fn next_suspect_call_at(&self) -> MonotonicTime {
        if self.slows_suspects() { self.next_suspect_call_at } else { MonotonicTime::LONG_AGO }
    }

    pub fn suspect_called(&mut self, now: MonotonicTime) {
        self.next_suspect_call_at = now + self.probe_interval;
    }

    pub fn stop_slowing_suspects(&mut self) {
        self.suspect_failures = 0;
    }

    pub fn run(&self) -> u64 {
        self.run
    }

    /// Since when calls have failed as in an outage, with no success.
    pub fn failing_since(&self) -> Option<MonotonicTime> {
        self.run_began_at
    }

    /// This clock stops while the breaker is open.
    pub fn closed_time(&self, now: MonotonicTime) -> Millis {
        self.open.as_ref().map_or(now, |open| open.since).0 - self.open_time
    }

    /// Whether a call has succeeded that began after so many others. One from before an outage may return late.
    pub fn has_worked_since(&self, calls_begun: u64) -> bool {
        self.last_success > calls_begun
    }

    /// A call has succeeded lately, and only suspect keys have failed since.
    pub fn do_other_keys_succeed(&self) -> bool {
        self.last_success > 0 && self.failed_keys == 0 && !self.slows_suspects()
    }

    #[inline]
    pub fn succeeded(&mut self, now: MonotonicTime, call_number: u64) -> Option<EndedRun> {
        self.last_success = self.last_success.max(call_number);
        self.run_began_at.map(|_| self.end_run(now))
    }

    pub fn end_run(&mut self, now: MonotonicTime) -> EndedRun {
        let ended = match self.open.take() {
            Some(open) => {
                self.open_time += now - open.since;
                let is_outage = now - open.since >= MIN_OUTAGE && open.failed_probes >= MIN_OUTAGE_PROBES;
                if is_outage { EndedRun::Outage } else { EndedRun::BriefOpening }
            }
            None if self.slows_suspects() => EndedRun::SlowedSuspects,
            None => EndedRun::Failures,
        };
        self.run += 1;
        self.run_began_at = None;
        self.failed_keys = 0;
        self.suspect_failures = 0;
        ended
    }

    pub fn failed(&mut self, now: MonotonicTime, began_at: MonotonicTime, failure: CountedFailure) {
        self.run_began_at.get_or_insert(now);
        if failure.is_suspect {
            self.suspect_failures = self.suspect_failures.saturating_add(1);
        } else {
            self.failed_keys = self.failed_keys.saturating_add(failure.is_new_key.into());
        }
        if self.open.is_none() && (self.failed_keys >= self.threshold || failure.opens_at_once) {
            self.open = Some(Open { since: now, failed_probes: 0, next_probe_at: now });
        }
        if let Some(open) = &mut self.open {
            // The calls that were in flight when it opened are no probes.
            open.failed_probes = open.failed_probes.saturating_add((began_at > open.since).into());
            let wait = self.probe_interval >> FIRST_PROBE_HALVINGS.saturating_sub(open.failed_probes);
            open.next_probe_at = now + wait.max(1);
        }
    }

    #[inline]
    fn slows_suspects(&self) -> bool {
        self.suspect_failures >= self.threshold
    }
}
