//! A commit, with what is settled beyond it.
//!
//! The metadata is `nixie1:BASE:RUNS`. `RUNS` is unpadded URL-safe base64 of unsigned varints, in pairs:
//! how many offsets are not settled, then how many are.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use integer_encoding::VarInt;

use super::PartitionId;

const VERSION: &str = "nixie1";
/// This is more than the default `offset.metadata.max.bytes` can hold.
const MAX_RANGES: usize = 1536;

pub type Checkpoints = Vec<(PartitionId, Checkpoint)>;

/// What is committed for one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// The lowest unsettled offset.
    pub offset: i64,
    /// The settled offsets beyond it. The ranges ascend, and do not touch.
    pub settled: Vec<Range<i64>>,
}

impl Checkpoint {
    pub fn new(offset: i64, ascending: impl Iterator<Item = Range<i64>>) -> Self {
        let mut settled: Vec<Range<i64>> = Vec::new();
        for range in ascending.filter(|range| !range.is_empty()) {
            if let Some(last) = settled.last_mut().filter(|last| last.end == range.start) {
                last.end = range.end;
            } else if settled.len() < MAX_RANGES {
                settled.push(range);
            } else {
                break;
            }
        }
        Self { offset, settled }
    }

    /// Metadata of another client, another version or another offset says nothing.
    pub fn from_commit(offset: i64, metadata: &[u8]) -> Self {
        Self::new(offset, decode(offset, metadata).into_iter().flatten())
    }

    /// What does not fit is dropped from the high end.
    pub fn metadata(&self, max_bytes: usize) -> String {
        let prefix = prefix(self.offset);
        let room = max_bytes.saturating_sub(prefix.len()) / 4 * 3;
        let (mut runs, mut position) = (Vec::new(), self.offset);
        for range in &self.settled {
            let pair =
                [range.start - position, range.end - range.start].map(|run| (run as u64).encode_var_vec()).concat();
            if runs.len() + pair.len() > room {
                break;
            }
            runs.extend(pair);
            position = range.end;
        }
        if runs.is_empty() { String::new() } else { prefix + &BASE64.encode(runs) }
    }
}

fn prefix(offset: i64) -> String {
    format!("{VERSION}:{offset}:")
}

fn decode(offset: i64, metadata: &[u8]) -> Option<Vec<Range<i64>>> {
    let runs = BASE64.decode(metadata.strip_prefix(prefix(offset).as_bytes())?).ok()?;
    let (mut rest, mut position, mut settled) = (runs.as_slice(), offset, Vec::new());
    while !rest.is_empty() {
        let mut next_edge = || {
            let (run, used) = u64::decode_var(rest)?;
            rest = &rest[used..];
            position = position.checked_add_unsigned(run)?;
            Some(position)
        };
        settled.push(next_edge()?..next_edge()?);
    }
    Some(settled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_frozen() {
        let checkpoint = Checkpoint { offset: 7, settled: vec![8..10, 11..311] };
        assert_eq!(checkpoint.metadata(4096), "nixie1:7:AQIBrAI");
        assert_eq!(Checkpoint::from_commit(7, b"nixie1:7:AQIBrAI"), checkpoint);
    }

    #[test]
    fn foreign_stale_or_broken_metadata_is_ignored() {
        let overflowing = format!("nixie1:7:{}", BASE64.encode([u64::MAX.encode_var_vec(), vec![1]].concat()));
        for metadata in
            [&b"\xff\xfe"[..], b"", b"nixie1:6:AQIBrAI", b"nixie2:7:AQIBrAI", b"nixie1:7:AQ", overflowing.as_bytes()]
        {
            assert_eq!(Checkpoint::from_commit(7, metadata).settled, []);
        }
    }

    #[test]
    fn runs_of_no_offsets_leave_the_ranges_apart() {
        let metadata = format!("nixie1:7:{}", BASE64.encode([0, 1, 0, 2, 1, 0, 1, 1]));
        assert_eq!(Checkpoint::from_commit(7, metadata.as_bytes()).settled, [7..10, 12..13]);
    }

    #[test]
    fn what_does_not_fit_is_dropped_from_the_high_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let ranges = (0..random.i64(..).rem_euclid(3000)).map(|n| n * 400 + 1..n * 400 + random.i64(2..400));
            let checkpoint = Checkpoint::new(0, ranges);
            let limit = random.usize(..4097);
            let metadata = checkpoint.metadata(limit);
            let kept = Checkpoint::from_commit(0, metadata.as_bytes()).settled;
            assert!(metadata.len() <= limit);
            assert!(checkpoint.settled.starts_with(&kept));
            assert!(kept.len() >= checkpoint.settled.len().min(limit.saturating_sub(16) / 6));
        }
    }
}
