//! Polls on a second thread, so that a scan's own thread only parses.

use std::ops::{ControlFlow, Range};
use std::sync::mpsc;

use anyhow::Result;

use crate::kafka::Tail;
use crate::record::{Content, Origin};

const CHUNK_RECORDS: usize = 512;
const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS_AHEAD: usize = 2;
/// A shorter scan is read in place. It often ends at its first match, and would wait for a whole chunk.
const MIN_RECORDS: i64 = 10_000;

/// Like [`Tail::read`]. It takes the tail, which may have read past the record at which `each` broke off.
pub fn read(
    mut tail: Tail,
    wanted: &[Range<i64>],
    mut each: impl FnMut(&Origin, &Content) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    if wanted.iter().map(|offsets| offsets.end - offsets.start).sum::<i64>() < MIN_RECORDS {
        return tail.read(wanted, |at, stored| each(&at, &stored));
    }
    let (sender, chunks) = mpsc::sync_channel::<Vec<(Origin, Content)>>(CHUNKS_AHEAD);
    let poll = move || {
        let (mut chunk, mut bytes) = (Vec::with_capacity(CHUNK_RECORDS), 0);
        let outcome = tail.read(wanted, |at, stored| {
            bytes += stored.size();
            chunk.push((at, stored));
            if chunk.len() < CHUNK_RECORDS && bytes < CHUNK_BYTES {
                return ControlFlow::Continue(());
            }
            bytes = 0;
            let sent = sender.send(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK_RECORDS)));
            sent.map_or(ControlFlow::Break(()), ControlFlow::Continue)
        });
        // Nobody listens once `each` has broken off.
        let _ = sender.send(chunk);
        outcome
    };
    std::thread::scope(|scope| {
        let polling = std::thread::Builder::new().name("scan".into()).spawn_scoped(scope, poll)?;
        let flow = chunks.into_iter().try_for_each(|chunk| chunk.iter().try_for_each(|(at, stored)| each(at, stored)));
        let outcome = polling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if flow.is_break() { Ok(flow) } else { outcome }
    })
}
