//! What the host keeps beside each instance, and all that a plugin is granted.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::deadline::Stopwatch;
use super::http::{Denials, Outbound};
use super::limits::Budget;
use super::log::{LogStream, PluginLog};
use super::ticker::Ticker;
use super::turnstile::Turnstile;
use crate::config::Route;
use crate::record::{Output, Record};
use crate::telemetry::Telemetry;

/// With the next, it bounds what the host keeps for an instance besides its `memory`.
const MAX_HANDLES: usize = 512;
/// Of a list of headers, and of what a body buffers.
pub const HTTP_BUFFER_BYTES: usize = 64 * 1024;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

pub struct Grants {
    pub timeout: Duration,
    pub memory: usize,
    /// For its outputs.
    pub route: Arc<Route>,
    pub http: Option<Outbound>,
    pub denials: Denials,
    pub log: Arc<PluginLog>,
    pub telemetry: Arc<Telemetry>,
    pub ticker: Ticker,
    pub turnstile: Turnstile,
}

pub struct State {
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    pub budget: Budget,
    stdout: LogStream,
    pub stderr: LogStream,
    pub call: Call,
}

/// The call in progress.
pub struct Call {
    pub grants: Arc<Grants>,
    pub deadline: Instant,
    pub stopwatch: Stopwatch,
    /// None in `configure`.
    pub record: Option<Arc<Record>>,
    pub attempt: u32,
    /// The log streams have been told the record's trace.
    pub has_told_logs: bool,
    /// None where outputs are ignored.
    pub outputs: Option<Vec<Output>>,
    pub undeclared_output: Option<String>,
}

impl State {
    pub fn new(grants: Arc<Grants>, deadline: Instant) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| LogStream::new(grants.log.clone()));
        // The builder's defaults give no files, environment or network.
        let wasi = WasiCtx::builder()
            .stdout(stdout.clone())
            .stderr(stderr.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .max_random_size(MAX_RANDOM_BYTES)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(HTTP_BUFFER_BYTES);
        Self {
            wasi,
            http,
            table,
            budget: Budget::new(grants.memory),
            stdout,
            stderr,
            call: Call {
                stopwatch: Stopwatch::new(grants.ticker.clone()),
                grants,
                deadline,
                record: None,
                attempt: 0,
                has_told_logs: false,
                outputs: None,
                undeclared_output: None,
            },
        }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        // Every WASI function passes here first, so a call that uses none pays nothing for this.
        if !std::mem::replace(&mut self.call.has_told_logs, true) {
            let trace_id = self.call.record.as_ref().map(|record| self.call.grants.telemetry.tracer.trace_id(record));
            [&self.stdout, &self.stderr].into_iter().for_each(|stream| stream.set_trace_id(trace_id));
        }
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.call }
    }
}
