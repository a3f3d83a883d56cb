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
const MAX_STACK_BYTES: usize = 8192;
/// The SDKs print these before they trap: Rust's the first, and the others the second. A line that the plugin left
/// unfinished may come before them.
const PANIC_PREFIX: &str = "panicked at ";
const EXCEPTION_PREFIX: &str = "nixie-exception: ";
const STACK_PREFIX: &str = "nixie-stack: ";

/// What a plugin printed about a panic or an uncaught exception, before it trapped.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Panic {
    message: String,
    /// An interpreted language has a stack of its own, and the Wasm backtrace would show only its interpreter.
    pub stack: Option<String>,
}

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
    last_panic: Option<Panic>,
    trace_id: Option<TraceId>,
}

impl LogStream {
    pub fn new(log: Arc<PluginLog>) -> Self {
        Self { log, lines: Arc::default() }
    }

    /// The lines that follow are about another record.
    pub fn begin_record(&self, trace_id: Option<TraceId>) {
        let mut lines = self.lines();
        lines.trace_id = trace_id;
        lines.last_panic = None;
    }

    pub fn last_panic(&self) -> Option<Panic> {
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
            // A panic may quote the record, so it goes into the dead letter and not the log.
            if let Some(panic) = &mut lines.last_panic {
                // Any other line after it is the language runtime's account of its own end.
                if let (Some(frame), Some(stack)) = (line.strip_prefix(STACK_PREFIX), &mut panic.stack)
                    && stack.len() < MAX_STACK_BYTES
                {
                    stack.extend([frame, "\n"]);
                }
            } else if let Some((_, message)) = line.split_once(EXCEPTION_PREFIX) {
                lines.last_panic = Some(Panic { message: message.into(), stack: Some(String::new()) });
            } else if let Some(start) = line.find(PANIC_PREFIX) {
                lines.last_panic = Some(Panic { message: line[start..].into(), stack: None });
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
