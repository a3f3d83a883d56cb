//! Whether a route's latest records have failed, for its health.

use crate::record::{Millis, MonotonicTime};

/// Fewer may be one bad record.
const MIN_FAILED_CALLS: u32 = 3;
const MIN_PARKED: f64 = 5.0;
/// The counts fade only above this, so that a quiet topic is judged by its last records however old they are.
const KEPT_RECORDS: f64 = 20.0;
const PARKED_COUNTS_FOR: Millis = 3_600_000;

#[derive(Default)]
pub struct RecentOutcomes {
    failed_in_a_row: u32,
    last_failure: String,
    others: f64,
    parked: f64,
    last_parked: Option<(String, MonotonicTime)>,
}

impl RecentOutcomes {
    pub fn call_succeeded(&mut self) {
        self.failed_in_a_row = 0;
        self.others += 1.0;
    }

    pub fn call_failed(&mut self, error_type: &String) {
        self.failed_in_a_row = self.failed_in_a_row.saturating_add(1);
        self.last_failure.clone_from(error_type);
    }

    pub fn skipped(&mut self) {
        self.others += 1.0;
    }

    pub fn parked(&mut self, now: MonotonicTime, error_type: &str) {
        self.parked += 1.0;
        self.last_parked = Some((error_type.into(), now));
    }

    /// This is called about once a second.
    pub fn fade(&mut self, now: MonotonicTime) {
        if self.others + self.parked > KEPT_RECORDS {
            self.others /= 2.0;
            self.parked /= 2.0;
        }
        if self.last_parked.take_if(|(_, at)| now - *at > PARKED_COUNTS_FOR).is_some() {
            self.parked = 0.0;
        }
    }

    pub fn calls_fail_with(&self) -> Option<String> {
        (self.failed_in_a_row >= MIN_FAILED_CALLS).then(|| self.last_failure.clone())
    }

    pub fn records_are_parked_with(&self) -> Option<String> {
        let are_most = self.parked >= MIN_PARKED && self.parked > self.others;
        self.last_parked.as_ref().filter(|_| are_most).map(|(error_type, _)| error_type.clone())
    }
}

#[test]
fn dead_letters_that_are_acknowledged_late_are_no_majority_and_a_quiet_route_keeps_its_verdict() {
    let (mut outcomes, now) = (RecentOutcomes::default(), MonotonicTime(0));
    (0..100_000).for_each(|_| outcomes.call_succeeded());
    outcomes.fade(now);
    (0..1000).for_each(|_| outcomes.parked(now, "late"));
    (0..60).for_each(|_| outcomes.fade(now));
    assert_eq!(outcomes.records_are_parked_with(), None);
    (0..30).for_each(|_| outcomes.parked(now, "http.400"));
    (0..60).for_each(|_| outcomes.fade(now));
    assert_eq!(outcomes.records_are_parked_with().unwrap(), "http.400");
    outcomes.fade(now + 2 * PARKED_COUNTS_FOR);
    assert_eq!(outcomes.records_are_parked_with(), None);
}
