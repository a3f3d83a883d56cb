//! The value of a checkpoint record: its link and its body.

use nixie_core::checkpoint::{CheckpointBody, CopyLocation, Link, PartitionState, encode_bodies, encode_record};
use nixie_core::record::OffsetCommit;

/// A base and an offset below this can be added.
const OFFSET_LIMIT: i64 = 1 << 62;

/// The input is tried as the whole value, and as a body alone.
pub fn check(input: &[u8]) {
    check_body(input);
    let Some((link, body)) = Link::decode(input) else { return };
    assert!(input.ends_with(body));
    assert!([link.epoch, link.first, link.parent].into_iter().flatten().all(|offset| offset >= 0), "{link:?}");
    assert_eq!(Link::decode(encode_record("orders:5", link, body).value().unwrap()), Some((link, body)));
    check_body(body);
}

fn check_body(bytes: &[u8]) {
    let Some(CheckpointBody { changes, state }) = CheckpointBody::decode(bytes) else { return };
    let state = state.unwrap_or_else(empty_state);
    let is_offset = |offset: i64| (0..OFFSET_LIMIT).contains(&offset);
    let is_location = |copy: &CopyLocation| copy.partition >= 0 && is_offset(copy.offset);
    assert!(changes.len() <= bytes.len() / 3);
    for (position, entry) in &changes {
        assert!(is_offset(position.offset) && entry.iter().all(|entry| is_location(&entry.copy)), "{entry:?}");
    }
    let OffsetCommit { offset, settled, .. } = &state.source;
    assert!([state.base, state.inbox_offset, *offset].into_iter().all(is_offset), "{state:?}");
    assert!(state.migrated.iter().all(is_location), "{state:?}");
    assert!(settled.iter().all(|range| *offset <= range.start && range.start < range.end), "{state:?}");
    assert!(settled.is_sorted_by(|lower, higher| lower.end < higher.start), "{state:?}");

    // No log reaches the limit. Beyond it, ranges that were merged are too long to be read again.
    if settled.iter().all(|range| is_offset(range.end)) {
        let written = encode_bodies(changes.clone(), &state).concat();
        assert_eq!(CheckpointBody::decode(&written), Some(CheckpointBody { changes, state: Some(state) }));
    }
}

/// Only a checkpoint's last body has a state, and none can be written without one.
fn empty_state() -> PartitionState {
    let source = OffsetCommit::new(0, []);
    PartitionState { source, topic_id: None, base: 0, inbox_offset: 0, waiting: 0, migrated: Vec::new() }
}
