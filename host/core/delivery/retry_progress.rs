//! How far a failing record has come through its retries. It goes with the record between memory and the index.

use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::StoredProgress;
use crate::record::{ClassifiedFailure, ClockReading, Evidence, Failure, Millis, MonotonicTime, Record};

#[derive(Debug, Clone)]
pub struct RetryProgress {
    pub attempts: u32,
    /// This also counts the failures that spent no attempt.
    pub failures: u32,
    /// How many of the `delays` it has used.
    pub delays_used: u8,
    /// This is on the wall clock, since it is only stored and shown.
    pub first_failure_at: Millis,
    pub due_at: MonotonicTime,
    /// When it was first seen to fail while others succeeded, by the breaker's count of closed time.
    pub suspect_since: Option<Millis>,
    /// The hash of the error type with which the record before it was given up.
    pub given_up_type: Option<u32>,
    /// How many calls had begun when it last failed, or when it was loaded.
    pub calls_before_failure: u64,
    /// The breaker's run of failures that it was last counted in, or 0.
    pub counted_in_run: u64,
    /// When the deploy guard counted its failure.
    pub counted_for_deploy_at: Option<MonotonicTime>,
    /// When an attempt last ended with no answer from the service. A new owner assumes one at its takeover.
    pub unanswered_at: MonotonicTime,
    pub has_retry_after: bool,
    /// An operator has given it up.
    pub must_give_up: bool,
    /// It is out of attempts, has no retry topic to go to, and may not be parked yet.
    pub is_stranded: bool,
    /// An operator has said that it is at fault, if it fails once more.
    pub may_be_parked: bool,
    /// This is its last failure, unless its copy has that.
    pub last_failure: Option<Box<ClassifiedFailure>>,
}

/// The machine's times at one instant, for converting to and from what is stored.
#[derive(Clone, Copy)]
pub struct Times {
    pub clock: ClockReading,
    pub closed_time: Millis,
}

impl Default for RetryProgress {
    fn default() -> Self {
        Self {
            attempts: 0,
            failures: 0,
            delays_used: 0,
            first_failure_at: 0,
            due_at: MonotonicTime::LONG_AGO,
            suspect_since: None,
            given_up_type: None,
            calls_before_failure: 0,
            counted_in_run: 0,
            counted_for_deploy_at: None,
            unanswered_at: MonotonicTime::LONG_AGO,
            has_retry_after: false,
            must_give_up: false,
            is_stranded: false,
            may_be_parked: false,
            last_failure: None,
        }
    }
}

impl RetryProgress {
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn is_suspect(&self) -> bool {
        self.suspect_since.is_some() || self.given_up_type.is_some()
    }

    pub fn load(stored: &StoredProgress, times: Times, calls_begun: u64) -> Self {
        Self {
            attempts: stored.attempts,
            failures: stored.failures,
            delays_used: stored.delays_used,
            first_failure_at: stored.first_failure_at,
            due_at: times.clock.to_monotonic(stored.due_at),
            suspect_since: stored.suspect_for.map(|time| times.closed_time.saturating_sub(time)),
            given_up_type: stored.given_up_type,
            calls_before_failure: calls_begun,
            has_retry_after: stored.has_retry_after,
            must_give_up: stored.must_give_up,
            ..Self::default()
        }
    }

    pub fn store(&self, times: Times) -> StoredProgress {
        StoredProgress {
            attempts: self.attempts,
            failures: self.failures,
            delays_used: self.delays_used,
            first_failure_at: self.first_failure_at,
            due_at: times.clock.to_wall(self.due_at).max(0),
            suspect_for: self.suspect_since.map(|since| times.closed_time.saturating_sub(since)),
            given_up_type: self.given_up_type,
            has_retry_after: self.has_retry_after,
            must_give_up: self.must_give_up,
        }
    }

    /// `record` may be a copy, which has the failure that sent it to wait.
    pub fn failure<'a>(&'a self, record: &'a Record) -> Option<&'a ClassifiedFailure> {
        self.last_failure.as_deref().or_else(|| record.hop.as_ref()?.failure.as_deref())
    }

    pub fn evidence(&self, record: &Record) -> Evidence {
        let classified = self.failure(record).cloned().unwrap_or_else(|| {
            let message = "its last failure was kept only in memory, by an instance that has stopped".into();
            let failure = Failure { error_type: "nixie.unknown-failure".into(), message, ..Failure::default() };
            ClassifiedFailure { failure, ..ClassifiedFailure::default() }
        });
        Evidence { classified: Box::new(classified), attempts: self.attempts, first_failure_at: self.first_failure_at }
    }
}

/// The hash is stored, so it must never change.
pub fn error_type_hash(classified: &ClassifiedFailure) -> u32 {
    xxh3_64(classified.failure.error_type.as_bytes()) as u32
}
