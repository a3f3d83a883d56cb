//! Decides whether a processor's calls are steady enough for batches, and how large those are.

use std::time::Duration;

use crate::delivery::MIN_BATCH;
use crate::plugin::FinishedBatch;

/// A slower call gains nothing from a batch, and would keep the route waiting.
const MAX_CALL_TIME: Duration = Duration::from_micros(300);
/// A batch is meant to take this long. Less than half of it is not worth another core.
const BATCH_TIME: Duration = Duration::from_millis(2);
/// So many single calls must be quick before a batch starts. Each batch that goes badly doubles it, since a
/// trap there costs a second instance, and a wait there holds up the route.
const MIN_QUICK_CALLS: u32 = 64;
const MAX_QUICK_CALLS: u32 = 1 << 16;
/// A slow call undoes this many quick ones. It may only have met a garbage collection, or lost its core.
const QUICK_CALLS_PER_SLOW_CALL: u32 = 4;

pub struct BatchSizer {
    cores: usize,
    quick_calls: u32,
    needed_quick_calls: u32,
    /// A moving average of a record's time in a batch.
    record_time: Duration,
}

impl Default for BatchSizer {
    fn default() -> Self {
        Self {
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            quick_calls: 0,
            needed_quick_calls: MIN_QUICK_CALLS,
            record_time: Duration::ZERO,
        }
    }
}

impl BatchSizer {
    /// Other plugins serve from now on.
    pub fn reset(&mut self) {
        *self = Self { quick_calls: 0, needed_quick_calls: MIN_QUICK_CALLS, ..*self };
    }

    #[inline]
    pub fn is_steady(&self) -> bool {
        self.quick_calls >= self.needed_quick_calls
    }

    /// Returns how many of so many records to run next, and in how many batches.
    pub fn size(&self, records: usize) -> (usize, usize) {
        let per_batch = ((BATCH_TIME.as_nanos() / self.record_time.as_nanos().max(1)) as usize).max(MIN_BATCH);
        let records = records.min(per_batch * self.cores);
        (records, (2 * records / per_batch).clamp(1, self.cores))
    }

    #[inline]
    pub fn single_call_finished(&mut self, took: Duration, is_fault: bool) {
        if is_fault {
            self.quick_calls = 0;
        } else if took > MAX_CALL_TIME {
            self.quick_calls = self.quick_calls.saturating_sub(QUICK_CALLS_PER_SLOW_CALL);
        } else if self.quick_calls < 2 * self.needed_quick_calls {
            self.quick_calls += 1;
            self.record_time = (self.record_time * 7 + took) / 8;
        }
    }

    /// These batches have run side by side.
    pub fn batches_finished(&mut self, batches: &[FinishedBatch]) {
        let records: usize = batches.iter().map(|batch| batch.results.len()).sum();
        let took: Duration = batches.iter().map(|batch| batch.took).sum();
        let record_time = took.checked_div(records as u32).unwrap_or(self.record_time);
        // One batch that lost its core must not end them all.
        self.record_time = (self.record_time * 3 + record_time.min(2 * MAX_CALL_TIME)) / 4;
        if batches.iter().all(|batch| batch.was_smooth) && self.record_time <= MAX_CALL_TIME {
            self.needed_quick_calls = (self.needed_quick_calls / 2).max(MIN_QUICK_CALLS);
        } else {
            self.needed_quick_calls = (self.needed_quick_calls * 2).min(MAX_QUICK_CALLS);
            self.quick_calls = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls_until_steady(sizer: &mut BatchSizer, micros: u64) -> usize {
        let mut call = || {
            sizer.single_call_finished(Duration::from_micros(micros), false);
            sizer.is_steady()
        };
        1 + (0..100_000).take_while(|_| !call()).count()
    }

    #[test]
    fn each_batch_that_goes_badly_doubles_the_single_calls_before_the_next() {
        let mut sizer = BatchSizer::default();
        for expected in [64, 128, 256] {
            assert_eq!(calls_until_steady(&mut sizer, 2), expected);
            let finished = |was_smooth| FinishedBatch { results: Vec::new(), was_smooth, took: Duration::ZERO };
            sizer.batches_finished(&[false, true].map(finished));
        }
        assert!(calls_until_steady(&mut sizer, 5000) > 100_000, "slow calls are never batched");
    }

    #[test]
    fn a_slow_call_now_and_then_does_not_keep_batches_off() {
        let mut sizer = BatchSizer::default();
        for call in 1..=1000 {
            sizer.single_call_finished(Duration::from_micros(if call % 20 == 0 { 5000 } else { 90 }), false);
            assert!(call < 100 || sizer.is_steady());
        }
    }

    #[test]
    fn slower_calls_get_smaller_batches_on_more_cores() {
        let size = |micros| {
            BatchSizer { cores: 4, record_time: Duration::from_micros(micros), ..BatchSizer::default() }.size(2000)
        };
        assert_eq!([0, 1, 100].map(size), [(2000, 1), (2000, 2), (80, 4)]);
    }
}
