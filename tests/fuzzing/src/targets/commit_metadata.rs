//! What a commit says is settled beyond its offset, and where its checkpoint is.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nixie_core::record::{Chain, CheckpointPointer, OffsetCommit};

/// Metadata holds no more ranges than this, whatever room it has.
const MAX_RANGES: usize = 1536;

/// The input is tried as the metadata and as its decoded runs, since few changes to base64 leave it valid.
pub fn check(input: &[u8]) {
    let runs = BASE64_URL_SAFE_NO_PAD.encode(input);
    for offset in [0, 7, i64::MAX - 300] {
        check_commit(offset, input);
        check_commit(offset, format!("nixie1:{offset}:{runs}").as_bytes());
        check_commit(offset, format!("nixie2:{offset}:52:40-51:0,3:{runs}").as_bytes());
    }
    let mut position = 7;
    let mut edge = |run: u8| {
        position += 1 << (run % 40);
        position
    };
    let source = OffsetCommit::new(7, input.chunks_exact(2).map(|runs| edge(runs[0])..edge(runs[1])));
    for pointer in [None, Some(pointer(input))] {
        let mut written = OffsetCommit { pointer, ..source.clone() };
        let read = OffsetCommit::from_commit(7, written.metadata(usize::MAX).as_bytes());
        written.settled.truncate(MAX_RANGES);
        assert_eq!(read, written);
    }
}

fn pointer(input: &[u8]) -> CheckpointPointer {
    let number = |byte: &u8| u64::MAX >> (byte % 64);
    let offset = |index: usize| input.get(index).map(|byte| (number(byte) / 2) as i64);
    CheckpointPointer {
        inbox_offset: offset(0).unwrap_or(0),
        chain: offset(1).zip(offset(2)).map(|(first, last)| Chain { first, last }),
        waiting: input.iter().skip(3).take(input.len() % 4).map(|byte| number(byte) >> 32).collect(),
    }
}

fn check_commit(offset: i64, metadata: &[u8]) {
    let read = OffsetCommit::from_commit(offset, metadata);
    let settled = &read.settled;
    let has_version = |version: u8| metadata.starts_with(format!("nixie{version}:{offset}:").as_bytes());
    assert!(if read.pointer.is_some() { has_version(2) } else { settled.is_empty() || has_version(1) });
    assert!(settled.len() <= MAX_RANGES.min(metadata.len() / 2));
    // An inherited range may start at the commit itself.
    assert!(settled.iter().all(|range| offset <= range.start && range.start < range.end), "{read:?}");
    assert!(settled.is_sorted_by(|lower, higher| lower.end < higher.start), "{read:?}");
    assert!(read.pointer.as_ref().is_none_or(|pointer| pointer.inbox_offset >= 0));
    assert!(read.chain().is_none_or(|chain| chain.first >= 0 && chain.last >= 0));
    assert_eq!(read.waiting().is_some(), read.pointer.is_some());

    assert_eq!(OffsetCommit::from_commit(offset, read.metadata(usize::MAX).as_bytes()), read);
    // The pointer is kept even if it alone is too long.
    let cut = read.metadata(metadata.len() / 2);
    let kept = OffsetCommit::from_commit(offset, cut.as_bytes());
    assert!(cut.len() <= metadata.len() / 2 || (kept.pointer.is_some() && kept.settled.is_empty()));
    assert!(settled.starts_with(&kept.settled));
    assert_eq!(kept.pointer, read.pointer);
}
