//! Exports to an OTLP collector. Exports run on the SDK's own threads, so no record waits for one.

mod collector;
mod span_queue;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;

pub use collector::{Collector, OtlpSignal};
pub use span_queue::SpanQueue;

/// Whether a signal's last export worked. It logs each change.
#[derive(Debug)]
pub struct ExportStatus {
    signal: OtlpSignal,
    /// The collector's origin and protocol. The rest of its URL may hold a secret.
    collector: String,
    is_down: AtomicBool,
}

impl ExportStatus {
    pub fn is_up(&self) -> bool {
        !self.is_down.load(Relaxed)
    }

    pub fn announce(&self) {
        tracing::info!(signal = self.signal.upper_name().to_lowercase(), collector = self.collector, "exporting");
    }

    fn record(&self, result: &OTelSdkResult) {
        let upper_name = self.signal.upper_name();
        let signal = self.signal.upper_name().to_lowercase();
        match (result, self.is_down.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                let fix = format!(
                    "check that it runs, its port for that protocol, `http://` if it has no TLS, and that only \
                     OTEL_EXPORTER_OTLP_{upper_name}_ENDPOINT has a path; if it takes no {signal}, set OTEL_{upper_name}_EXPORTER=none"
                );
                let collector = &self.collector;
                let cause = error.to_string();
                tracing::warn!(signal, collector, cause, mend = fix, "the collector does not take an export");
            }
            (Ok(()), true) => tracing::info!(signal, "the collector takes exports again"),
            _ => {}
        }
    }
}

/// An exporter that records how each export went in its [`ExportStatus`].
#[derive(Debug)]
pub struct MonitoredExporter<E> {
    exporter: E,
    status: Arc<ExportStatus>,
}

impl<E> MonitoredExporter<E> {
    fn new(exporter: E, signal: OtlpSignal, collector: String) -> Self {
        Self { exporter, status: Arc::new(ExportStatus { signal, collector, is_down: AtomicBool::new(false) }) }
    }

    pub fn status(&self) -> Arc<ExportStatus> {
        self.status.clone()
    }
}

impl PushMetricExporter for MonitoredExporter<MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let result = self.exporter.export(metrics).await;
        self.status.record(&result);
        result
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}
