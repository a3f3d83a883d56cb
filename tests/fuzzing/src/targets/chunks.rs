//! Reassembly gives the exact bytes or an error.

use nixie_core::letter::overflow::{ChunkAssembler, chunks};
use nixie_core::record::{Content, Header, sha256};

use crate::input;

/// The first field's value is the whole. Each other field is a chunk, with its place for a name.
pub fn check(input: &[u8]) {
    let fields = input::fields(input);
    let Some((first, others)) = fields.split_first() else { return };
    let whole = first.value.as_deref().unwrap_or_default();
    let strays = Vec::from_iter(others.iter().map(|field| {
        Content::new(None, field.value.as_deref(), [Header { name: b"x-nixie-chunk", value: Some(&field.name) }])
    }));
    let digest = sha256(whole);
    let join = |length, chunks: &[Content]| {
        let mut pieces = ChunkAssembler::new(length);
        let _ = chunks.iter().try_for_each(|chunk| pieces.add(chunk));
        pieces.finish(&digest).ok()
    };
    assert!(join(whole.len(), &strays).is_none_or(|bytes| bytes == whole));
    for claimed in [whole.len() + 1, 256 << 20, usize::MAX] {
        assert_eq!(join(claimed, &strays), None);
    }

    let cut = |size| Vec::from_iter(chunks(whole, size, |_| String::new()));
    let run = cut(first.name.len() + 1);
    let rerun = cut(others.len() + 1);
    let broken_off = input.len() % run.len();
    assert_eq!(join(whole.len(), &[&run[..], &strays].concat()).as_deref(), Some(whole));
    assert_eq!(join(whole.len(), &[&run[..broken_off], &rerun].concat()).as_deref(), Some(whole));
    if !whole.is_empty() {
        assert_eq!(join(whole.len(), &[&run[..broken_off], &run[broken_off + 1..]].concat()), None);
    }
}
