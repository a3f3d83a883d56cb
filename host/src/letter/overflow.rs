//! Bytes too large for a letter, as chunks on the overflow topic.

use sha2::{Digest, Sha256};

use super::block::Block;
use crate::record::{Content, Header};

const PREVIEW_BYTES: usize = 256;

/// Where some bytes went.
pub struct Spilled {
    /// The first chunk, as `topic:partition:offset`.
    pub at: String,
    pub length: usize,
    pub sha256: String,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The hash is each chunk's key, which keeps them on one partition. Each says where its bytes belong,
/// so that repeats, and chunks of another size, do no harm.
pub fn chunks<'a>(bytes: &'a [u8], sha256: &'a str, chunk_size: usize) -> impl Iterator<Item = Content> + 'a {
    (0..bytes.len().max(1)).step_by(chunk_size).map(move |start| {
        let place = format!("version=1,start={start},length={}", bytes.len());
        let header = Header { name: b"x-nixie-chunk", value: Some(place.as_bytes()) };
        Content::new(Some(sha256.as_bytes()), Some(&bytes[start..bytes.len().min(start + chunk_size)]), [header])
    })
}

pub(super) fn point(block: &mut Block, original: &Content, value: Option<&Spilled>, head: Option<&Spilled>) {
    let parts = [
        (value, ["x-overflow-at", "x-overflow-length", "x-overflow-sha256"]),
        (head, ["x-overflow-head-at", "x-overflow-head-length", "x-overflow-head-sha256"]),
    ];
    for (spilled, [at, length, sha256]) in parts {
        block.push_if_some(at, spilled.map(|spilled| &spilled.at));
        block.push_if_some(length, spilled.map(|spilled| spilled.length));
        block.push_if_some(sha256, spilled.map(|spilled| &spilled.sha256));
    }
    let start = original.value().map(|value| &value[..value.len().min(PREVIEW_BYTES)]);
    block.push_if_some("x-overflow-preview", start.map(String::from_utf8_lossy));
}
