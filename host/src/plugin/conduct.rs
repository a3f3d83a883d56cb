//! How often a plugin traps or hits a limit, and when that is far more than the version before it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use tokio::time::Instant;

use crate::record::Failure;

const MIN_FAULTS: u64 = 5;
const TIMES_WORSE: f64 = 5.0;
const MIN_HUNG_ROUNDS: u32 = 3;

#[derive(Default)]
pub struct Conduct {
    /// On records that came to it first.
    faults: AtomicU64,
    /// Timeouts on records that the version before it failed too.
    excuses: AtomicU64,
    regressions: Mutex<Regressions>,
    /// Why it is to be rolled back.
    sentence: OnceLock<String>,
}

/// Faults on records that the version before it got through.
#[derive(Default)]
struct Regressions {
    count: u64,
    timeouts: u64,
    rounds: u64,
    /// The last of those, with no call returning between them.
    hung_rounds: u32,
    /// When the last round ended, and how many calls had returned by then.
    last_round: Option<(Instant, u64)>,
}

/// One more such fault.
pub struct Regression<'a> {
    pub failure: &'a Failure,
    pub began: Instant,
    /// How many of the plugin's calls have returned.
    pub returns: u64,
    /// The faults of the version before it, for each call that returned.
    pub usual_odds: f64,
}

impl Conduct {
    pub fn count_fault(&self) {
        self.faults.fetch_add(1, Relaxed);
    }

    pub fn count_excuse(&self) {
        self.excuses.fetch_add(1, Relaxed);
    }

    pub fn odds(&self, returns: u64) -> f64 {
        self.faults.load(Relaxed) as f64 / (returns + 1) as f64
    }

    pub fn sentence(&self) -> Option<&str> {
        self.sentence.get().map(String::as_str)
    }

    pub fn count_regression(&self, Regression { failure, began, returns, usual_odds }: Regression) {
        let mut seen = self.regressions.lock().unwrap_or_else(PoisonError::into_inner);
        let sentence = if failure.error_type == "nixie.timeout" {
            seen.timeouts += 1;
            // A service that hangs for a moment fails all the calls in flight, and then serves the old version.
            // So they are one round, and only a call that begins after it makes another.
            match seen.last_round {
                Some((ended, _)) if began < ended => return,
                Some((_, earlier)) if earlier == returns => seen.hung_rounds += 1,
                _ => seen.hung_rounds = 1,
            }
            (seen.last_round, seen.rounds) = (Some((Instant::now(), returns)), seen.rounds + 1);
            // A service that has become slow fails the old version's second tries just as often.
            let old_rate = (self.excuses.load(Relaxed) + 1) as f64 / seen.rounds as f64;
            let is_far_worse = seen.timeouts as f64 / (seen.timeouts + returns) as f64 >= TIMES_WORSE * old_rate;
            (seen.hung_rounds >= MIN_HUNG_ROUNDS || is_far_worse)
                .then(|| format!("it timed out {} times", seen.timeouts))
        } else {
            seen.count += 1;
            let is_far_worse = seen.count as f64 / (returns + 1) as f64 >= TIMES_WORSE * usual_odds;
            (seen.count >= MIN_FAULTS && is_far_worse)
                .then(|| format!("it failed {} times, last with {}", seen.count, failure.error_type))
        };
        if let Some(sentence) = sentence {
            self.sentence.get_or_init(|| format!("{sentence}, where the version before it did not"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn count(conduct: &Conduct, error_type: &str, began: Instant, returns: u64, usual_odds: f64) {
        let failure = &Failure { error_type: error_type.into(), ..Failure::default() };
        conduct.count_regression(Regression { failure, began, returns, usual_odds });
    }

    #[test]
    fn five_traps_condemn_unless_the_old_version_trapped_as_often() {
        for (usual_odds, is_condemned) in [(0.0, true), (0.0009, true), (0.002, false)] {
            let conduct = Conduct::default();
            for _ in 0..5 {
                assert_eq!(conduct.sentence(), None);
                count(&conduct, "nixie.trap", Instant::now(), 1000, usual_odds);
            }
            assert_eq!(conduct.sentence().is_some(), is_condemned, "{usual_odds}");
        }
    }

    #[test]
    fn timeouts_condemn_one_after_another_or_at_a_rate_that_the_old_version_does_not_share() {
        let (earlier, later) = (Instant::now() - Duration::from_secs(1), Instant::now() + Duration::from_secs(3600));
        let [together, now_and_then, slow_service, every_other, always] = [(); 5].map(|()| Conduct::default());
        for round in 0..64 {
            count(&together, "nixie.timeout", earlier, 7, 0.0);
            count(&now_and_then, "nixie.timeout", later, 100 * round, 0.0);
            count(&slow_service, "nixie.timeout", later, 2 * round, 0.0);
            slow_service.count_excuse();
            count(&every_other, "nixie.timeout", later, round, 0.0);
            count(&always, "nixie.timeout", later, 7, 0.0);
        }
        assert_eq!([&together, &now_and_then, &slow_service].map(Conduct::sentence), [None; 3]);
        assert!(every_other.sentence().unwrap().contains("timed out 10 times"));
        assert!(always.sentence().unwrap().contains("timed out 3 times"));
    }
}
