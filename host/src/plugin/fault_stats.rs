//! Counts a plugin's traps and exceeded limits, and decides when a new version must be rolled back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use tokio::time::Instant;

use crate::record::Failure;

const MIN_FAULTS: u64 = 5;
const ROLLBACK_FACTOR: f64 = 5.0;
const MIN_HUNG_ROUNDS: u32 = 3;

#[derive(Default)]
pub struct FaultStats {
    /// The faults in calls for which this plugin was the first to be tried.
    faults: AtomicU64,
    /// The timeouts on records that the previous version failed too.
    shared_timeouts: AtomicU64,
    regressions: Mutex<Regressions>,
    /// The reason is set once the plugin must be rolled back.
    rollback_reason: OnceLock<String>,
}

/// The faults on records that the previous version handled without one.
#[derive(Default)]
struct Regressions {
    count: u64,
    timeouts: u64,
    rounds: u64,
    /// The number of rounds in a row with no completed call between them.
    hung_rounds: u32,
    /// The time at which the last round ended, and the number of completed calls by then.
    last_round: Option<(Instant, u64)>,
}

/// One fault on a record that the previous version handled without one.
pub struct Regression<'a> {
    pub failure: &'a Failure,
    pub began: Instant,
    /// The number of calls that the plugin has completed.
    pub completed_calls: u64,
    /// The previous version's faults per completed call.
    pub baseline_rate: f64,
}

impl FaultStats {
    pub fn count_fault(&self) {
        self.faults.fetch_add(1, Relaxed);
    }

    pub fn count_shared_timeout(&self) {
        self.shared_timeouts.fetch_add(1, Relaxed);
    }

    pub fn fault_rate(&self, completed_calls: u64) -> f64 {
        self.faults.load(Relaxed) as f64 / (completed_calls + 1) as f64
    }

    pub fn rollback_reason(&self) -> Option<&str> {
        self.rollback_reason.get().map(String::as_str)
    }

    pub fn count_regression(&self, Regression { failure, began, completed_calls, baseline_rate }: Regression) {
        let mut seen = self.regressions.lock().unwrap_or_else(PoisonError::into_inner);
        let rollback_reason = if failure.error_type == "nixie.timeout" {
            seen.timeouts += 1;
            // A service that hangs for a moment fails all the calls in flight, and then serves the old version.
            // So they are one round, and only a call that begins after it makes another.
            match seen.last_round {
                Some((ended, _)) if began < ended => return,
                Some((_, earlier)) if earlier == completed_calls => seen.hung_rounds += 1,
                _ => seen.hung_rounds = 1,
            }
            seen.last_round = Some((Instant::now(), completed_calls));
            seen.rounds += 1;
            // A service that has become slow fails the old version's second tries just as often.
            let old_rate = (self.shared_timeouts.load(Relaxed) + 1) as f64 / seen.rounds as f64;
            let is_far_worse =
                seen.timeouts as f64 / (seen.timeouts + completed_calls) as f64 >= ROLLBACK_FACTOR * old_rate;
            (seen.hung_rounds >= MIN_HUNG_ROUNDS || is_far_worse)
                .then(|| format!("it timed out {} times", seen.timeouts))
        } else {
            seen.count += 1;
            let is_far_worse = seen.count as f64 / (completed_calls + 1) as f64 >= ROLLBACK_FACTOR * baseline_rate;
            (seen.count >= MIN_FAULTS && is_far_worse)
                .then(|| format!("it failed {} times, last with {}", seen.count, failure.error_type))
        };
        if let Some(rollback_reason) = rollback_reason {
            self.rollback_reason.get_or_init(|| format!("{rollback_reason}, where the version before it did not"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn count(fault_stats: &FaultStats, error_type: &str, began: Instant, completed_calls: u64, baseline_rate: f64) {
        let failure = &Failure { error_type: error_type.into(), ..Failure::default() };
        fault_stats.count_regression(Regression { failure, began, completed_calls, baseline_rate });
    }

    #[test]
    fn five_traps_roll_back_unless_the_old_version_trapped_as_often() {
        for (baseline_rate, is_rolled_back) in [(0.0, true), (0.0009, true), (0.002, false)] {
            let fault_stats = FaultStats::default();
            for _ in 0..5 {
                assert_eq!(fault_stats.rollback_reason(), None);
                count(&fault_stats, "nixie.trap", Instant::now(), 1000, baseline_rate);
            }
            assert_eq!(fault_stats.rollback_reason().is_some(), is_rolled_back, "{baseline_rate}");
        }
    }

    #[test]
    fn timeouts_roll_back_in_a_row_or_at_a_rate_that_the_old_version_does_not_share() {
        let earlier = Instant::now() - Duration::from_secs(1);
        let later = Instant::now() + Duration::from_secs(3600);
        let [together, now_and_then, slow_service, every_other, always] = [(); 5].map(|()| FaultStats::default());
        for round in 0..64 {
            count(&together, "nixie.timeout", earlier, 7, 0.0);
            count(&now_and_then, "nixie.timeout", later, 100 * round, 0.0);
            count(&slow_service, "nixie.timeout", later, 2 * round, 0.0);
            slow_service.count_shared_timeout();
            count(&every_other, "nixie.timeout", later, round, 0.0);
            count(&always, "nixie.timeout", later, 7, 0.0);
        }
        assert_eq!([&together, &now_and_then, &slow_service].map(FaultStats::rollback_reason), [None; 3]);
        assert!(every_other.rollback_reason().unwrap().contains("timed out 10 times"));
        assert!(always.rollback_reason().unwrap().contains("timed out 3 times"));
    }
}
