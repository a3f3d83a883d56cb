//! What is committed for a source partition: its offset, what is settled beyond it, and where its checkpoint is.
//!
//! The metadata is `nixie2:OFFSET:INBOX:CHAIN:WAITING:RUNS`, or `nixie1:OFFSET:RUNS` for a route with no checkpoint
//! topic. `docs/letter-formats.md` describes the fields.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use integer_encoding::VarInt;

use super::{MonotonicTime, PartitionId};

/// This is more than the default `offset.metadata.max.bytes` can hold.
const MAX_RANGES: usize = 1536;

pub type OffsetCommits = Vec<(PartitionId, OffsetCommit)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OffsetCommit {
    /// The lowest unsettled offset.
    pub offset: i64,
    /// The settled offsets beyond it. The ranges ascend, and do not touch.
    pub settled: Vec<Range<i64>>,
    /// `None` if another client made the commit, such as Kafka's reset tool.
    pub pointer: Option<CheckpointPointer>,
    /// When the machine took this position. It is not stored.
    pub taken_at: MonotonicTime,
}

/// Where a partition stands on its group's checkpoint topic.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CheckpointPointer {
    /// Every redrive and command below this offset has been taken in.
    pub inbox_offset: i64,
    /// `None` if nothing waits.
    pub chain: Option<Chain>,
    /// How many waiting records have their copy on the checkpoint topic, and then on each retry topic.
    pub waiting: Vec<u64>,
}

/// The offsets of a snapshot, and of the last checkpoint that builds on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chain {
    pub first: i64,
    pub last: i64,
}

impl OffsetCommit {
    /// Ranges that overlap or touch are merged.
    pub fn new(offset: i64, ascending: impl IntoIterator<Item = Range<i64>>) -> Self {
        let mut settled: Vec<Range<i64>> = Vec::new();
        for range in ascending.into_iter().filter(|range| !range.is_empty()) {
            match settled.last_mut().filter(|last| last.end >= range.start) {
                Some(last) => last.end = last.end.max(range.end),
                None => settled.push(range),
            }
        }
        Self { offset, settled, pointer: None, taken_at: MonotonicTime::LONG_AGO }
    }

    /// Metadata of another client, another version or another offset says nothing.
    pub fn from_commit(offset: i64, metadata: &[u8]) -> Self {
        decode(offset, metadata).unwrap_or_else(|| Self::new(offset, []))
    }

    /// Settled ranges that do not fit are dropped from the high end. The pointer is never dropped.
    pub fn metadata(&self, max_bytes: usize) -> String {
        let prefix = self.prefix();
        let room = max_bytes.saturating_sub(prefix.len()) / 4 * 3;
        let mut runs = Vec::new();
        let mut position = self.offset;
        for range in self.settled.iter().take(MAX_RANGES) {
            let pair =
                [range.start - position, range.end - range.start].map(|run| (run as u64).encode_var_vec()).concat();
            if runs.len() + pair.len() > room {
                break;
            }
            runs.extend(pair);
            position = range.end;
        }
        if runs.is_empty() && self.pointer.is_none() { String::new() } else { prefix + &BASE64.encode(runs) }
    }

    pub fn chain(&self) -> Option<Chain> {
        self.pointer.as_ref()?.chain
    }

    /// `None` if the commit does not say.
    pub fn waiting(&self) -> Option<u64> {
        Some(self.pointer.as_ref()?.waiting.iter().fold(0, |sum, count| count.saturating_add(sum)))
    }

    pub fn covers(&self, offset: i64) -> bool {
        let next = self.settled.partition_point(|range| range.end <= offset);
        offset < self.offset || self.settled.get(next).is_some_and(|range| range.contains(&offset))
    }

    fn prefix(&self) -> String {
        let offset = self.offset;
        let Some(CheckpointPointer { inbox_offset, chain, waiting }) = &self.pointer else {
            return format!("nixie1:{offset}:");
        };
        let chain = chain.map(|Chain { first, last }| format!("{first}-{last}")).unwrap_or_default();
        let waiting = Vec::from_iter(waiting.iter().map(u64::to_string)).join(",");
        format!("nixie2:{offset}:{inbox_offset}:{chain}:{waiting}:")
    }
}

fn decode(offset: i64, metadata: &[u8]) -> Option<OffsetCommit> {
    let (base, pointer, runs) = match Vec::from_iter(str::from_utf8(metadata).ok()?.split(':'))[..] {
        ["nixie1", base, runs] => (base, None, runs),
        ["nixie2", base, inbox, chain, waiting, runs] => (base, Some(decode_pointer(inbox, chain, waiting)?), runs),
        _ => return None,
    };
    let settled = decode_runs(offset, runs).filter(|_| base == offset.to_string())?;
    Some(OffsetCommit { pointer, ..OffsetCommit::new(offset, settled.into_iter().take(MAX_RANGES)) })
}

fn decode_pointer(inbox: &str, chain: &str, waiting: &str) -> Option<CheckpointPointer> {
    let offset = |text: &str| text.parse().ok().filter(|offset| *offset >= 0);
    let chain = match chain.split_once('-') {
        Some((first, last)) => Some(Chain { first: offset(first)?, last: offset(last)? }),
        None if chain.is_empty() => None,
        None => return None,
    };
    let waiting =
        waiting.split_terminator(',').map(|count| count.parse::<u32>().ok().map(u64::from)).collect::<Option<_>>()?;
    Some(CheckpointPointer { inbox_offset: offset(inbox)?, chain, waiting })
}

/// The runs are unsigned varints in pairs: how many offsets are not settled, then how many are.
fn decode_runs(offset: i64, runs: &str) -> Option<Vec<Range<i64>>> {
    let runs = BASE64.decode(runs).ok()?;
    let mut rest = runs.as_slice();
    let mut position = offset;
    let mut settled = Vec::new();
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
        let commit = OffsetCommit::new(7, [8..10, 11..311]);
        assert_eq!(commit.metadata(4096), "nixie1:7:AQIBrAI");
        assert_eq!(OffsetCommit::from_commit(7, b"nixie1:7:AQIBrAI"), commit);
    }

    #[test]
    fn version_2_is_frozen() {
        let waiting =
            CheckpointPointer { inbox_offset: 52, chain: Some(Chain { first: 40, last: 51 }), waiting: vec![0, 3] };
        let samples =
            [(waiting, "nixie2:7:52:40-51:0,3:AQIBrAI"), (CheckpointPointer::default(), "nixie2:7:0:::AQIBrAI")];
        for (pointer, metadata) in samples {
            let commit = OffsetCommit { pointer: Some(pointer), ..OffsetCommit::new(7, [8..10, 11..311]) };
            assert_eq!(commit.metadata(4096), metadata);
            assert_eq!(OffsetCommit::from_commit(7, metadata.as_bytes()), commit);
            assert_eq!(OffsetCommit::from_commit(7, commit.metadata(0).as_bytes()).pointer, commit.pointer);
            assert_eq!(OffsetCommit::from_commit(6, metadata.as_bytes()).pointer, None);
        }
    }

    #[test]
    fn foreign_stale_or_broken_metadata_is_ignored() {
        let overflowing = format!("nixie1:7:{}", BASE64.encode([u64::MAX.encode_var_vec(), vec![1]].concat()));
        for metadata in
            [&b"\xff\xfe"[..], b"", b"nixie1:6:AQIBrAI", b"nixie2:7:AQIBrAI", b"nixie1:7:AQ", overflowing.as_bytes()]
        {
            assert_eq!(OffsetCommit::from_commit(7, metadata).settled, []);
        }
    }

    #[test]
    fn runs_of_no_offsets_leave_the_ranges_apart() {
        let metadata = format!("nixie1:7:{}", BASE64.encode([0, 1, 0, 2, 1, 0, 1, 1]));
        assert_eq!(OffsetCommit::from_commit(7, metadata.as_bytes()).settled, [7..10, 12..13]);
    }

    #[test]
    fn what_does_not_fit_is_dropped_from_the_high_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let ranges = (0..random.i64(..).rem_euclid(3000)).map(|n| n * 400 + 1..n * 400 + random.i64(2..400));
            let commit = OffsetCommit::new(0, ranges);
            let limit = random.usize(..4097);
            let metadata = commit.metadata(limit);
            let kept = OffsetCommit::from_commit(0, metadata.as_bytes()).settled;
            assert!(metadata.len() <= limit);
            assert!(commit.settled.starts_with(&kept));
            assert!(kept.len() >= commit.settled.len().min(limit.saturating_sub(16) / 6));
        }
    }
}
