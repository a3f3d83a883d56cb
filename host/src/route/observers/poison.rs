//! Runs of parked records on one partition.
//!
//! It goes by the records' places in the partition, and not by the order of events: a letter is
//! acknowledged long after the successes around it.

use std::collections::BTreeMap;

use crate::record::Millis;

/// Older ones are forgotten. A run could only grow from them if their neighbours were still in flight.
const MAX_RUNS: usize = 256;
/// Longer than the time between two scrapes.
const PEAK_KEPT_FOR: Millis = 60_000;

#[derive(Default)]
pub struct Runs {
    /// From the first place of each to the place after its last.
    runs: BTreeMap<u64, u64>,
    last_success: Option<u64>,
    /// A length, and when it was reached.
    peak: (u64, Millis),
}

impl Runs {
    pub fn succeeded(&mut self, place: u64) {
        self.last_success = self.last_success.max(Some(place));
    }

    pub fn parked(&mut self, now: Millis, place: u64) {
        let before = self.runs.range(..place).next_back().filter(|(_, end)| **end == place);
        let start = before.map_or(place, |(start, _)| *start);
        let end = self.runs.remove(&(place + 1)).unwrap_or(place + 1);
        self.runs.insert(start, end);
        if self.runs.len() > MAX_RUNS {
            self.runs.pop_first();
        }
        if end - start >= self.recent_peak(now) {
            self.peak = (end - start, now);
        }
    }

    /// The length of the last run, if no success has followed it.
    pub fn current(&self) -> u64 {
        let last = self.runs.last_key_value().filter(|(start, _)| Some(**start) > self.last_success);
        last.map_or(0, |(start, end)| end - start)
    }

    pub fn recent_peak(&self, now: Millis) -> u64 {
        if now - self.peak.1 < PEAK_KEPT_FOR { self.peak.0 } else { 0 }
    }
}

#[test]
fn only_neighbours_make_a_run_in_whatever_order_they_end() {
    let mut runs = Runs::default();
    [0, 2, 6].into_iter().for_each(|place| runs.succeeded(place));
    [1, 5, 3, 4, 8, 11, 10].into_iter().for_each(|place| runs.parked(1000, place));
    assert_eq!((runs.current(), runs.recent_peak(2000)), (2, 3));
    runs.succeeded(12);
    assert_eq!((runs.current(), runs.recent_peak(2000), runs.recent_peak(70_000)), (0, 3, 0));
}
