//! What a commit says is settled beyond its offset.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nixie_core::record::OffsetCommit;

/// The input is tried as the metadata and as its decoded runs, since few changes to base64 leave it valid.
pub fn check(input: &[u8]) {
    for offset in [0, 7, i64::MAX - 300] {
        check_commit(offset, input);
        check_commit(offset, format!("nixie1:{offset}:{}", BASE64_URL_SAFE_NO_PAD.encode(input)).as_bytes());
    }
    let mut position = 7;
    let mut edge = |run: u8| {
        position += 1 << (run % 40);
        position
    };
    let written = OffsetCommit::new(7, input.chunks_exact(2).map(|runs| edge(runs[0])..edge(runs[1])));
    assert_eq!(OffsetCommit::from_commit(7, written.metadata(usize::MAX).as_bytes()), written);
}

fn check_commit(offset: i64, metadata: &[u8]) {
    let read = OffsetCommit::from_commit(offset, metadata);
    let settled = &read.settled;
    assert!(settled.is_empty() || metadata.starts_with(format!("nixie1:{offset}:").as_bytes()));
    assert!(settled.len() <= metadata.len() / 2);
    // An inherited range may start at the commit itself.
    assert!(settled.iter().all(|range| offset <= range.start && range.start < range.end), "{read:?}");
    assert!(settled.is_sorted_by(|lower, higher| lower.end < higher.start), "{read:?}");

    assert_eq!(OffsetCommit::from_commit(offset, read.metadata(usize::MAX).as_bytes()), read);
    let cut = read.metadata(metadata.len() / 2);
    assert!(cut.len() <= metadata.len() / 2);
    assert!(settled.starts_with(&OffsetCommit::from_commit(offset, cut.as_bytes()).settled));
}
