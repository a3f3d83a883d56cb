//! What the host keeps beside each instance, and all that a plugin is granted.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::time::Instant;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::batch::BatchState;
use super::cpu_permits::CpuPermits;
use super::deadline::CallTimer;
use super::http::{CallRequests, DeniedHttp, HttpClient};
use super::limits::MemoryBudget;
use super::log::{LogStream, PluginLog};
use super::ticker::Ticker;
use crate::config::Route;
use crate::record::{Output, Record};
use crate::registry::Registry;
use crate::telemetry::Telemetry;

/// This and [`HTTP_BUFFER_BYTES`] bound what the host keeps for an instance besides its `memory`.
const MAX_HANDLES: usize = 512;
/// The size limit of a list of headers, and of a body's buffer.
pub const HTTP_BUFFER_BYTES: usize = 64 * 1024;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Grants {
    pub timeout: Duration,
    pub memory: usize,
    /// The route names the outputs that the plugin may write to.
    pub route: Arc<Route>,
    pub http: Option<Arc<HttpClient>>,
    pub denied_http: DeniedHttp,
    /// This counts the requests of a plugin that may make none at all.
    pub offline_requests: Arc<AtomicU64>,
    pub registry: Registry,
    pub log: Arc<PluginLog>,
    pub telemetry: Arc<Telemetry>,
    pub ticker: Ticker,
    pub cpu_permits: CpuPermits,
}

pub struct InstanceState {
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    pub budget: MemoryBudget,
    stdout: LogStream,
    pub stderr: LogStream,
    pub call: CallState,
}

/// The call in progress.
pub struct CallState {
    pub grants: Arc<Grants>,
    pub deadline: Instant,
    pub call_timer: CallTimer,
    /// A single call has a record, and `configure` has neither a record nor a batch.
    pub record: Option<Arc<Record>>,
    pub batch: Option<BatchState>,
    pub attempt: u32,
    /// Whether the log streams have the record's trace id yet.
    pub logs_have_trace_id: bool,
    /// This is `None` in a call whose outputs are ignored.
    pub outputs: Option<Vec<Output>>,
    pub undeclared_output: Option<String>,
    /// This is made at the call's first HTTP request.
    pub requests: Option<CallRequests>,
}

impl CallState {
    /// The record that the plugin is working on.
    pub fn present_record(&self) -> Option<&Arc<Record>> {
        self.record.as_ref().or_else(|| self.batch.as_ref()?.record())
    }
}

impl InstanceState {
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
            budget: MemoryBudget::new(grants.memory),
            stdout,
            stderr,
            call: CallState {
                call_timer: CallTimer::new(grants.ticker.clone()),
                grants,
                deadline,
                record: None,
                batch: None,
                attempt: 0,
                logs_have_trace_id: false,
                outputs: None,
                undeclared_output: None,
                requests: None,
            },
        }
    }
}

impl WasiView for InstanceState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        // Every WASI function passes here first, so a call that uses none pays nothing for this.
        if !std::mem::replace(&mut self.call.logs_have_trace_id, true) {
            let trace_id = self.call.present_record().map(|record| self.call.grants.telemetry.tracer.trace_id(record));
            self.stdout.begin_record(trace_id);
            self.stderr.begin_record(trace_id);
        }
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for InstanceState {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.call }
    }
}
