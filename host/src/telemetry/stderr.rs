//! stderr. A daemon writes it from a thread of its own, so that a reader who stalls cannot stop the routes.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

const MAX_QUEUED_LINES: usize = 2048;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(1);

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Each write is one whole line.
pub(super) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write_to_stderr(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on, a line is dropped and counted if too many are waiting.
pub fn never_block_on_stderr() -> io::Result<()> {
    let (sender, lines) = mpsc::sync_channel(MAX_QUEUED_LINES);
    std::thread::Builder::new().name("stderr".into()).spawn(move || write_queued(&lines))?;
    QUEUE.get_or_init(|| sender);
    Ok(())
}

pub fn write_to_stderr(line: impl Into<Vec<u8>>) {
    let Some(queue) = QUEUE.get() else { return write_now(&line.into()) };
    UNWRITTEN.fetch_add(1, Relaxed);
    if queue.try_send(line.into()).is_err() {
        UNWRITTEN.fetch_sub(1, Relaxed);
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// Gives the reader a moment to take the last lines.
pub fn flush_stderr() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    while UNWRITTEN.load(Relaxed) > 0 && Instant::now() < deadline {
        std::thread::sleep(FLUSH_POLL_INTERVAL);
    }
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

fn write_queued(lines: &Receiver<Vec<u8>>) {
    let mut reported = 0;
    for line in lines {
        write_now(&line);
        let is_last = UNWRITTEN.fetch_sub(1, Relaxed) == 1;
        let dropped = dropped_lines();
        if is_last && dropped > reported {
            tracing::warn!(lines = dropped - reported, "log lines were dropped, since stderr was not read in time");
            reported = dropped;
        }
    }
}

fn write_now(line: &[u8]) {
    // There is nowhere left to report a log that fails.
    let _ = io::stderr().write_all(line);
}
