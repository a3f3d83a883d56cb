//! Notices the records that retention deletes during a scan, before the scan has reached them.

use std::ops::Range;

use crate::record::Origin;

/// For each partition, this has the next offset that is expected, and the longest run of offsets that did not come.
pub struct ScanGaps(Vec<(i64, Range<i64>)>);

impl ScanGaps {
    pub fn new(wanted: &[Range<i64>]) -> Self {
        Self(wanted.iter().map(|wanted| (wanted.start, 0..0)).collect())
    }

    pub fn read(&mut self, at: &Origin) {
        self.reach(at.partition as usize, at.offset);
    }

    /// Returns each partition's longest gap, once the scan has come to the end of `wanted`.
    pub fn finish(mut self, wanted: &[Range<i64>]) -> Vec<Range<i64>> {
        wanted.iter().enumerate().for_each(|(partition, wanted)| self.reach(partition, wanted.end));
        self.0.into_iter().map(|(_, gap)| gap).collect()
    }

    fn reach(&mut self, partition: usize, offset: i64) {
        let (next, longest) = &mut self.0[partition];
        if offset - *next > longest.end - longest.start {
            *longest = *next..offset;
        }
        *next = offset + 1;
    }
}

/// Transactions and compaction leave gaps too, but only retention moves the log's start over one.
pub fn count_expired(gaps: &[Range<i64>], logs_now: &[Range<i64>]) -> i64 {
    gaps.iter().zip(logs_now).map(|(gap, log)| (gap.end.min(log.start) - gap.start).max(0)).sum()
}
