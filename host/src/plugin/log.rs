//! A plugin's stdout and stderr, as rate-limited log lines.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use opentelemetry::trace::TraceId;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::telemetry::Throttle;

const MAX_LINE_BYTES: usize = 1024;
const WRITE_BYTES: usize = 64 * 1024;

/// All instances of a plugin share one log and its rate limit.
pub struct PluginLog {
    pub route: String,
    pub plugin: String,
    pub throttle: Throttle,
}

#[derive(Clone)]
pub struct LogStream {
    log: Arc<PluginLog>,
    lines: Arc<Mutex<LineBuffer>>,
}

#[derive(Default)]
struct LineBuffer {
    unfinished: Vec<u8>,
    last_panic: Option<String>,
    trace_id: Option<TraceId>,
}

impl LogStream {
    pub fn new(log: Arc<PluginLog>) -> Self {
        Self { log, lines: Arc::default() }
    }

    /// Sets the trace id of the lines that follow.
    pub fn set_trace_id(&self, trace_id: Option<TraceId>) {
        self.lines().trace_id = trace_id;
    }

    /// Takes the message of a Rust plugin's last panic.
    pub fn last_panic(&self) -> Option<String> {
        self.lines().last_panic.take()
    }

    fn lines(&self) -> MutexGuard<'_, LineBuffer> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, bytes: &[u8]) {
        let mut lines = self.lines();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_BYTES - lines.unfinished.len();
            lines.unfinished.extend_from_slice(&piece[..piece.len().min(room)]);
            if !piece.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut lines.unfinished);
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            if line.starts_with("panicked at ") {
                // It may quote the record, so it goes into the dead letter and not the log.
                lines.last_panic = Some(line.into_owned());
            } else if let Some(admitted) = self.log.throttle.admit() {
                let PluginLog { route, plugin, .. } = &*self.log;
                let trace_id = lines.trace_id.map(tracing::field::display);
                let suppressed = admitted.suppressed;
                tracing::info!(route, plugin, line = &*line, trace_id, suppressed, "plugin says");
            }
        }
    }
}

impl IsTerminal for LogStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogStream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for LogStream {
    async fn ready(&mut self) {}
}

impl OutputStream for LogStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.take(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}

impl AsyncWrite for LogStream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        self.take(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
