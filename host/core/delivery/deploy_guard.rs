//! Tells a broken deploy from bad records: most recent records fail as a `defect`, or as with a gateway's 404.

use std::collections::VecDeque;

use crate::record::{Millis, MonotonicTime};

const RESULTS_COUNT_FOR: Millis = 60_000;

pub struct DeployGuard {
    threshold: usize,
    max_hold: Millis,
    /// How many records have had their first result.
    results: u64,
    /// The latest of them that failed this way, each with its number and its time.
    failures: VecDeque<(u64, MonotonicTime)>,
    /// The last `threshold` of those failures, each with its call's number and its time.
    failed_calls: VecDeque<(u64, MonotonicTime)>,
    state: State,
    /// How many calls had begun when the last hold began.
    calls_before_hold: u64,
}

#[derive(Clone, Copy)]
enum State {
    Watching,
    Holding {
        since: MonotonicTime,
        last_held_at: MonotonicTime,
    },
    /// The failures are taken for the records' own, until their share falls.
    Believing,
}

impl DeployGuard {
    pub fn new(threshold: u32, max_hold: Millis) -> Self {
        Self {
            threshold: threshold as usize,
            max_hold,
            results: 0,
            failures: VecDeque::new(),
            failed_calls: VecDeque::new(),
            state: State::Watching,
            calls_before_hold: 0,
        }
    }

    pub fn set_limits(&mut self, threshold: u32, max_hold: Millis) {
        self.threshold = threshold as usize;
        self.max_hold = max_hold;
        self.failed_calls.drain(..self.failed_calls.len().saturating_sub(self.threshold));
    }

    pub fn is_holding(&self) -> bool {
        matches!(self.state, State::Holding { .. })
    }

    pub fn is_believing(&self) -> bool {
        matches!(self.state, State::Believing)
    }

    #[inline]
    pub fn count_other_result(&mut self, call_number: u64) {
        // A gateway's 404s are quick, so calls from before the deploy may still succeed after the hold has begun.
        self.results += u64::from(call_number > self.calls_before_hold);
    }

    /// Returns whether the record is to be retried, and not blamed. A record's failure counts only once.
    pub fn holds_failure(&mut self, now: MonotonicTime, counted_call: Option<u64>, calls_begun: u64) -> bool {
        let was_holding = self.is_holding();
        if let Some(call_number) = counted_call {
            self.results += 1;
            self.failures.push_back((self.results, now));
            self.count_by_start(now, call_number);
        }
        self.review(now);
        self.keep_holding(now);
        if self.is_holding() && !was_holding {
            self.calls_before_hold = calls_begun;
        }
        self.is_holding()
    }

    /// Late successes from before a deploy come between its first failures. In the order in which the calls began, they
    /// do not.
    fn count_by_start(&mut self, now: MonotonicTime, call_number: u64) {
        self.failed_calls.push_back((call_number, now));
        let is_over = self.failed_calls.len() > self.threshold;
        self.failed_calls.pop_front_if(|_| is_over);
        let (oldest_number, oldest_at) = self.failed_calls[0];
        let window = 2 * self.threshold as u64;
        let may_be_dense = matches!(self.state, State::Watching)
            && self.failed_calls.len() == self.threshold
            && now - oldest_at < RESULTS_COUNT_FOR
            && call_number.abs_diff(oldest_number) < window;
        let numbers = || self.failed_calls.iter().map(|(number, _)| *number);
        if may_be_dense && numbers().max().zip(numbers().min()).is_some_and(|(last, first)| last - first < window) {
            self.failures = self.failed_calls.drain(..).map(|(_, at)| (self.results, at)).collect();
        }
    }

    /// When the failures will be believed.
    pub fn hold_ends_at(&self) -> Option<MonotonicTime> {
        let State::Holding { since, .. } = self.state else { return None };
        Some(since + self.max_hold)
    }

    /// A failure that was counted so long ago counts again, or a hold that has lapsed could not come back.
    pub fn has_forgotten(&self, now: MonotonicTime, counted_at: MonotonicTime) -> bool {
        !self.is_holding() && now - counted_at >= RESULTS_COUNT_FOR
    }

    pub fn keep_holding(&mut self, now: MonotonicTime) {
        if let State::Holding { last_held_at, .. } = &mut self.state {
            *last_held_at = now;
        }
    }

    pub fn believe(&mut self, now: MonotonicTime) {
        if self.is_holding() {
            self.state = State::Believing;
            // They are as old as the hold, and would otherwise end the belief at once.
            self.failures.iter_mut().for_each(|(_, at)| *at = now);
        }
    }

    pub fn review(&mut self, now: MonotonicTime) {
        // While every key is held no record has a first result, so time alone must not end the hold.
        let still_fails =
            matches!(self.state, State::Holding { last_held_at, .. } if now - last_held_at < RESULTS_COUNT_FOR);
        let window = 2 * self.threshold as u64;
        while let Some(&(number, at)) = self.failures.front()
            && (self.results - number >= window || (now - at >= RESULTS_COUNT_FOR && !still_fails))
        {
            self.failures.pop_front();
        }
        let count = self.failures.len();
        self.state = match self.state {
            // A share that wavers about the threshold must not begin one hold after another.
            State::Believing if 2 * count >= self.threshold => State::Believing,
            _ if count < self.threshold => State::Watching,
            State::Holding { since, .. } if now - since < self.max_hold => self.state,
            State::Holding { .. } => return self.believe(now),
            State::Watching if self.max_hold > 0 => State::Holding { since: now, last_held_at: now },
            _ => State::Believing,
        };
    }
}
