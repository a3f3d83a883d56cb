//! The commit position of one partition.
//!
//! Only unsettled offsets are kept. Everything else below `next` is settled, or is a gap that
//! compaction or a transaction left, so memory does not grow behind a stuck record.

use std::collections::VecDeque;
use std::ops::Range;

use super::pending_record::Slot;
use super::unsettled_offsets::UnsettledOffsets;
use crate::record::OffsetCommit;

#[derive(Default)]
pub struct OffsetTracker {
    unsettled: UnsettledOffsets,
    /// The first offset not yet read; unknown until the broker has sent something.
    next: Option<i64>,
    /// Where reading began in this log.
    first: Option<i64>,
    /// What the previous owner settled at or beyond `next`.
    inherited: VecDeque<Range<i64>>,
    changed: bool,
}

impl OffsetTracker {
    pub fn new(inherited: Vec<Range<i64>>) -> Self {
        Self { inherited: inherited.into(), ..Self::default() }
    }

    pub fn first(&self) -> Option<i64> {
        self.first
    }

    pub fn next(&self) -> Option<i64> {
        self.next
    }

    /// Notes that this offset was read, and says whether the previous owner settled it.
    #[inline]
    pub fn read(&mut self, offset: i64) -> bool {
        self.advance(offset);
        let is_settled = self.inherited.front().is_some_and(|range| range.contains(&offset));
        self.advance(offset + 1);
        is_settled
    }

    /// Reading goes on from `next`.
    #[inline]
    pub fn advance(&mut self, next: i64) {
        self.changed |= self.next != Some(next);
        self.next = Some(next);
        self.first = Some(self.first.map_or(next, |first| first.min(next)));
        while self.inherited.pop_front_if(|range| range.end <= next).is_some() {}
    }

    #[inline]
    pub fn has_inherited(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// The log is not the one that the previous owner read.
    pub fn forget_inherited(&mut self) {
        self.inherited.clear();
    }

    #[inline]
    pub fn add_unsettled(&mut self, offset: i64, slot: Slot) {
        self.unsettled.insert((offset, slot));
    }

    #[inline]
    pub fn settle(&mut self, offset: i64, slot: Slot) {
        self.changed |= self.unsettled.remove((offset, slot));
    }

    pub fn unsettled(&self) -> impl Iterator<Item = Slot> {
        self.unsettled.iter().map(|(_, slot)| slot)
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn commit(&self) -> Option<OffsetCommit> {
        let next = self.next?;
        let unsettled = || self.unsettled.iter().map(|(offset, _)| offset).take_while(|offset| *offset < next);
        let ends = unsettled().skip(1).chain([next]);
        let gaps = unsettled().zip(ends).map(|(offset, end)| offset + 1..end);
        let beyond = self.inherited.iter().map(|range| range.start.max(next)..range.end);
        Some(OffsetCommit::new(unsettled().next().unwrap_or(next), gaps.chain(beyond)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(offsets: &OffsetTracker) -> (i64, Vec<(i64, i64)>) {
        let OffsetCommit { offset, settled, .. } = offsets.commit().unwrap();
        (offset, settled.iter().map(|range| (range.start, range.end)).collect())
    }

    #[test]
    fn the_commit_waits_at_the_lowest_unsettled_offset() {
        let mut offsets = OffsetTracker::default();
        assert_eq!(offsets.commit(), None);
        for offset in [0, 1, 2, 3, 7] {
            offsets.read(offset);
            offsets.add_unsettled(offset, 0);
        }
        [0, 2, 3].into_iter().for_each(|offset| offsets.settle(offset, 0));
        assert_eq!(state(&offsets), (1, vec![(2, 7)]));
        [1, 7].into_iter().for_each(|offset| offsets.settle(offset, 0));
        offsets.advance(9);
        assert_eq!(state(&offsets), (9, vec![]));
    }

    #[test]
    fn inherited_ranges_are_passed_over_and_handed_on() {
        let mut offsets = OffsetTracker::new(vec![2..4, 8..9]);
        assert!(!offsets.read(1));
        offsets.add_unsettled(1, 0);
        assert!(offsets.read(2));
        assert_eq!(state(&offsets), (1, vec![(2, 4), (8, 9)]));
    }
}
