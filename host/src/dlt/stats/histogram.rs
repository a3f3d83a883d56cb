//! Counts over time, in a few bars whose width grows with the span.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::record::Millis;

/// Each width is the one before times this, from a second through a minute, an hour and a day; then it doubles.
const WIDENINGS: [i64; 10] = [5, 3, 4, 5, 3, 4, 3, 2, 2, 2];

pub struct Histogram {
    max_bars: i64,
    width: Millis,
    widenings: usize,
    /// The key is the start of a bar, in widths.
    counts: BTreeMap<i64, usize>,
}

#[derive(Serialize)]
pub struct Bar {
    pub from: Millis,
    pub until: Millis,
    pub letters: usize,
}

impl Histogram {
    pub fn new(max_bars: u8) -> Self {
        Self { max_bars: max_bars.into(), width: 1000, widenings: 0, counts: BTreeMap::new() }
    }

    pub fn add(&mut self, time: Millis) {
        // A producer may stamp anything.
        *self.counts.entry(time.clamp(0, 1 << 48) / self.width).or_default() += 1;
        while self.index_range().is_some_and(|(first, last)| last - first >= self.max_bars) {
            let factor = WIDENINGS.get(self.widenings).copied().unwrap_or(2);
            self.width *= factor;
            self.widenings += 1;
            for (index, count) in std::mem::take(&mut self.counts) {
                *self.counts.entry(index / factor).or_default() += count;
            }
        }
    }

    pub fn bars(&self) -> Vec<Bar> {
        let bar = |index| {
            let from = index * self.width;
            let letters = self.counts.get(&index).copied().unwrap_or(0);
            Bar { from, until: from + self.width, letters }
        };
        self.index_range().into_iter().flat_map(|(first, last)| first..=last).map(bar).collect()
    }

    fn index_range(&self) -> Option<(i64, i64)> {
        Some((*self.counts.first_key_value()?.0, *self.counts.last_key_value()?.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_times_give_few_bars_that_hold_them_all() {
        let mut random = fastrand::Rng::with_seed(1);
        for span in [1, 60_000, 86_400_000, i64::MAX] {
            let mut histogram = Histogram::new(16);
            let times = Vec::from_iter((0..200).map(|_| random.i64(0..span)));
            times.iter().for_each(|time| histogram.add(*time));
            assert!(histogram.bars().len() <= 16);
            for Bar { from, until, letters } in histogram.bars() {
                assert_eq!(times.iter().filter(|time| (from..until).contains(&(**time).min(1 << 48))).count(), letters);
            }
        }
    }
}
