//! The way to a collector. Exports run on the SDK's own threads, so no record waits for one.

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

pub use collector::{Collector, Signal};
pub use span_queue::SpanQueue;

/// Whether a signal's last export worked. It logs each change.
#[derive(Debug)]
pub struct Link {
    signal: Signal,
    /// Its origin and protocol. The rest of its URL may hold a secret.
    collector: String,
    is_down: AtomicBool,
}

impl Link {
    pub fn is_up(&self) -> bool {
        !self.is_down.load(Relaxed)
    }

    pub fn announce(&self) {
        tracing::info!(signal = self.signal.word().to_lowercase(), collector = self.collector, "exporting");
    }

    fn note(&self, result: &OTelSdkResult) {
        let (word, signal) = (self.signal.word(), self.signal.word().to_lowercase());
        match (result, self.is_down.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                let mend = format!(
                    "check that it runs, its port for that protocol, `http://` if it has no TLS, and that only \
                     OTEL_EXPORTER_OTLP_{word}_ENDPOINT has a path; if it takes no {signal}, set OTEL_{word}_EXPORTER=none"
                );
                let (collector, cause) = (&self.collector, error.to_string());
                tracing::warn!(signal, collector, cause, mend, "the collector does not take an export");
            }
            (Ok(()), true) => tracing::info!(signal, "the collector takes exports again"),
            _ => {}
        }
    }
}

/// An exporter that tells its link how each export went.
#[derive(Debug)]
pub struct Watched<E> {
    exporter: E,
    link: Arc<Link>,
}

impl<E> Watched<E> {
    fn new(exporter: E, signal: Signal, collector: String) -> Self {
        Self { exporter, link: Arc::new(Link { signal, collector, is_down: AtomicBool::new(false) }) }
    }

    pub fn link(&self) -> Arc<Link> {
        self.link.clone()
    }
}

impl PushMetricExporter for Watched<MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let result = self.exporter.export(metrics).await;
        self.link.note(&result);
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
