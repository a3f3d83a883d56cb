//! Bytes too large for one record, as chunks: a letter's on the overflow topic, a release's on the control topic.

use std::ops::ControlFlow;

use super::block::{BlockBuilder, ParsedBlock};
use crate::record::{Content, Header, sha256};

const PREVIEW_BYTES: usize = 256;
const PLACE: &str = "x-nixie-chunk";
const POINTERS: [[&str; 3]; 2] = [
    ["x-overflow-at", "x-overflow-length", "x-overflow-sha256"],
    ["x-overflow-head-at", "x-overflow-head-length", "x-overflow-head-sha256"],
];

/// Where some bytes went.
pub struct OverflowPointer {
    /// The first chunk, as `topic:partition:offset`.
    pub at: String,
    pub length: usize,
    pub sha256: String,
}

/// Each says where its bytes belong, so that repeats, and chunks of another size, do no harm.
pub fn chunks(bytes: &[u8], chunk_size: usize, key: impl Fn(usize) -> String) -> impl Iterator<Item = Content> {
    (0..bytes.len().max(1)).step_by(chunk_size).enumerate().map(move |(index, start)| {
        let place = format!("version=1,start={start},length={}", bytes.len());
        let header = Header { name: PLACE.as_bytes(), value: Some(place.as_bytes()) };
        Content::new(Some(key(index).as_bytes()), Some(&bytes[start..bytes.len().min(start + chunk_size)]), [header])
    })
}

/// Chunks being put together. Every run of them is written in order, so each must touch what came before.
pub struct Pieces {
    length: usize,
    bytes: Vec<u8>,
}

impl Pieces {
    pub fn new(length: usize) -> Self {
        Self { length, bytes: Vec::new() }
    }

    /// Breaks once no byte is missing.
    pub fn add(&mut self, chunk: &Content) -> ControlFlow<()> {
        let news = || {
            let place = str::from_utf8(chunk.header(PLACE)?).ok()?.strip_prefix("version=1,start=")?;
            let start: usize = place.split(',').next()?.parse().ok()?;
            chunk.value()?.get(self.bytes.len().checked_sub(start)?..)
        };
        let news = news().unwrap_or_default();
        self.bytes.extend_from_slice(&news[..news.len().min(self.length - self.bytes.len())]);
        if self.bytes.len() == self.length { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn whole(self, expected_sha256: &str) -> Result<Vec<u8>, String> {
        if self.bytes.len() < self.length {
            return Err(format!("its chunks are missing from byte {} of {}", self.bytes.len(), self.length));
        }
        (sha256(&self.bytes) == expected_sha256)
            .then_some(self.bytes)
            .ok_or("its chunks do not match its digest".into())
    }
}

pub(super) fn point(
    block: &mut BlockBuilder,
    original: &Content,
    value: Option<&OverflowPointer>,
    head: Option<&OverflowPointer>,
) {
    for (spilled, [at, length, sha256]) in [value, head].into_iter().zip(POINTERS) {
        block.push_if_some(at, spilled.map(|spilled| &spilled.at));
        block.push_if_some(length, spilled.map(|spilled| spilled.length));
        block.push_if_some(sha256, spilled.map(|spilled| &spilled.sha256));
    }
    let start = original.value().map(|value| &value[..value.len().min(PREVIEW_BYTES)]);
    block.push_if_some("x-overflow-preview", start.map(String::from_utf8_lossy));
}

pub(super) fn is_announced(found: &ParsedBlock) -> bool {
    has_any(found, POINTERS.as_flattened())
}

/// To the value, and to the key and headers. `None` if either is there only in part.
pub(super) fn pointers(found: &ParsedBlock) -> Option<[Option<OverflowPointer>; 2]> {
    let read = |[at, length, sha256]: [&str; 3]| {
        Some(OverflowPointer {
            at: found.text(at)?.into(),
            length: found.number(length)?,
            sha256: found.text(sha256)?.into(),
        })
    };
    let [value, head] = POINTERS.map(|names| if has_any(found, &names) { read(names).map(Some) } else { Some(None) });
    Some([value?, head?])
}

fn has_any(found: &ParsedBlock, names: &[&str]) -> bool {
    found.fields.iter().any(|header| names.iter().any(|name| header.name == name.as_bytes()))
}
