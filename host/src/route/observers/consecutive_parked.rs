//! Runs of parked records on one partition.
//!
//! It goes by the records' sequence in the partition, and not by the order of events: a dead letter is
//! acknowledged long after the successes around it.

use std::collections::BTreeMap;

use crate::record::{Millis, MonotonicTime};

/// Older runs are forgotten. A run could only grow from them if their neighbours were still in flight.
const MAX_RUNS: usize = 256;
/// This is longer than the time between two scrapes.
const PEAK_KEPT_FOR: Millis = 60_000;

#[derive(Default)]
pub struct ConsecutiveParked {
    /// Each run maps its first sequence number to the one after its last.
    runs: BTreeMap<u64, u64>,
    last_success: Option<u64>,
    /// The longest recent run's length, and when it was reached.
    peak: Option<(u64, MonotonicTime)>,
}

impl ConsecutiveParked {
    pub fn succeeded(&mut self, sequence: u64) {
        self.last_success = self.last_success.max(Some(sequence));
    }

    pub fn parked(&mut self, now: MonotonicTime, sequence: u64) {
        let before = self.runs.range(..sequence).next_back().filter(|(_, end)| **end == sequence);
        let start = before.map_or(sequence, |(start, _)| *start);
        let end = self.runs.remove(&(sequence + 1)).unwrap_or(sequence + 1);
        self.runs.insert(start, end);
        if self.runs.len() > MAX_RUNS {
            self.runs.pop_first();
        }
        if end - start >= self.recent_peak(now) {
            self.peak = Some((end - start, now));
        }
    }

    /// The length of the last run, if no success has followed it.
    pub fn current(&self) -> u64 {
        let last = self.runs.last_key_value().filter(|(start, _)| Some(**start) > self.last_success);
        last.map_or(0, |(start, end)| end - start)
    }

    pub fn recent_peak(&self, now: MonotonicTime) -> u64 {
        self.peak.filter(|(_, at)| now - *at < PEAK_KEPT_FOR).map_or(0, |(length, _)| length)
    }
}

#[test]
fn only_neighbours_make_a_run_in_whatever_order_they_end() {
    let mut runs = ConsecutiveParked::default();
    [0, 2, 6].into_iter().for_each(|sequence| runs.succeeded(sequence));
    [1, 5, 3, 4, 8, 11, 10].into_iter().for_each(|sequence| runs.parked(MonotonicTime(1000), sequence));
    assert_eq!((runs.current(), runs.recent_peak(MonotonicTime(2000))), (2, 3));
    runs.succeeded(12);
    assert_eq!(
        (runs.current(), runs.recent_peak(MonotonicTime(2000)), runs.recent_peak(MonotonicTime(70_000))),
        (0, 3, 0)
    );
}
