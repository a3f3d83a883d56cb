//! Bytes too large for one record, as chunks: a dead letter's on the overflow topic, a release's on the control topic.

use std::ops::ControlFlow;

use super::block::{BlockBuilder, ParsedBlock};
use crate::record::{Content, Header, sha256};

const PREVIEW_BYTES: usize = 256;
const POSITION_HEADER: &str = "x-nixie-chunk";
const POINTERS: [[&str; 3]; 2] = [
    ["x-overflow-at", "x-overflow-length", "x-overflow-sha256"],
    ["x-overflow-head-at", "x-overflow-head-length", "x-overflow-head-sha256"],
];

/// A pointer locates bytes that were written as chunks.
#[derive(Clone)]
pub struct OverflowPointer {
    /// The first chunk is at this `topic:partition:offset`.
    pub at: String,
    pub length: usize,
    pub sha256: String,
}

/// Each chunk says where its bytes belong, so that repeats, and chunks of another size, do no harm.
pub fn chunks(bytes: &[u8], chunk_size: usize, key: impl Fn(usize) -> String) -> impl Iterator<Item = Content> {
    (0..bytes.len().max(1)).step_by(chunk_size).enumerate().map(move |(index, start)| {
        let position = format!("version=1,start={start},length={}", bytes.len());
        let header = Header { name: POSITION_HEADER.as_bytes(), value: Some(position.as_bytes()) };
        Content::new(Some(key(index).as_bytes()), Some(&bytes[start..bytes.len().min(start + chunk_size)]), [header])
    })
}

/// The assembler joins chunks. They are written in order, so it takes one only if it leaves no gap.
pub struct ChunkAssembler {
    length: usize,
    bytes: Vec<u8>,
}

impl ChunkAssembler {
    pub fn new(length: usize) -> Self {
        Self { length, bytes: Vec::new() }
    }

    /// Breaks once no byte is missing.
    pub fn add(&mut self, chunk: &Content) -> ControlFlow<()> {
        let new_bytes = || {
            let position = str::from_utf8(chunk.header(POSITION_HEADER)?).ok()?.strip_prefix("version=1,start=")?;
            let start: usize = position.split(',').next()?.parse().ok()?;
            chunk.value()?.get(self.bytes.len().checked_sub(start)?..)
        };
        let new_bytes = new_bytes().unwrap_or_default();
        self.bytes.extend_from_slice(&new_bytes[..new_bytes.len().min(self.length - self.bytes.len())]);
        if self.bytes.len() == self.length { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn finish(self, expected_sha256: &str) -> Result<Vec<u8>, String> {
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
    for (pointer, [at, length, sha256]) in [value, head].into_iter().zip(POINTERS) {
        block.push_if_some(at, pointer.map(|pointer| &pointer.at));
        block.push_if_some(length, pointer.map(|pointer| pointer.length));
        block.push_if_some(sha256, pointer.map(|pointer| &pointer.sha256));
    }
    let start = original.value().map(|value| &value[..value.len().min(PREVIEW_BYTES)]);
    block.push_if_some("x-overflow-preview", start.map(String::from_utf8_lossy));
}

pub(super) fn is_announced(found: &ParsedBlock) -> bool {
    has_any(found, POINTERS.as_flattened())
}

/// Returns the pointers to the value and to the key and headers, or `None` if either is incomplete.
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
