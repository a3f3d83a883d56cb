//! Logs, traces, metrics and health.

mod health;
mod logs;
mod metrics;
mod otlp;
mod stderr;
mod throttle;
mod trace;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use tokio::task::spawn_blocking;

pub use health::{Health, Heartbeat, Phase};
pub use logs::{LogFormat, start_logs};
pub use metrics::{Gauge, GaugeValue, Metrics, route_labels};
pub use stderr::{flush_stderr, never_block_on_stderr, write_to_stderr};
pub use throttle::Throttle;
pub use trace::{SpanBuilder, SpanListener, Tracer, context_of, random_attempt_ids, random_span_id};

use crate::config::Tracing;
use otlp::{Collector, MonitoredExporter, OtlpSignal, SpanQueue};
use variables::OtelVariables;

/// The last export gets this long. A collector whose previous export failed gets no time at all.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Telemetry {
    pub tracer: Tracer,
    pub metrics: Metrics,
    pub health: Health,
}

impl Telemetry {
    /// `is_scraped` says whether `/metrics` is served. A `span_listener` sees every span, also with no collector.
    pub async fn start(config: &Tracing, is_scraped: bool, span_listener: Option<SpanListener>) -> Result<Arc<Self>> {
        let config = config.clone();
        // The HTTP exporter's client blocks as it starts.
        spawn_blocking(move || {
            let variables = OtelVariables::of_process();
            let resource = resource(&variables);
            let [for_traces, for_metrics] =
                [OtlpSignal::Traces, OtlpSignal::Metrics].map(|signal| Collector::find(signal, &config, &variables));
            let metric_exporter = for_metrics?.map(Collector::metric_exporter).transpose()?;
            let span_exporter = for_traces?.map(Collector::span_exporter).transpose()?;
            let statuses = [
                span_exporter.as_ref().map(MonitoredExporter::status),
                metric_exporter.as_ref().map(MonitoredExporter::status),
            ];
            statuses.iter().flatten().for_each(|status| status.announce());

            let metrics = Metrics::new(&resource, is_scraped, metric_exporter)?;
            let queue = span_exporter.map(|exporter| SpanQueue::new(exporter, &resource, &variables, &metrics));
            let tracer = Tracer::new(config, &variables, queue, span_listener);
            Ok(Arc::new(Self { tracer, metrics, health: Health::default() }))
        })
        .await?
    }

    /// Checks the `OTEL_*` variables as [`Self::start`] does, but exports nothing.
    pub fn silent(config: &Tracing) -> Result<Arc<Self>> {
        let variables = OtelVariables::of_process();
        for signal in [OtlpSignal::Traces, OtlpSignal::Metrics] {
            Collector::find(signal, config, &variables)?;
        }
        let tracer = Tracer::new(config.clone(), &variables, None, None);
        let metrics = Metrics::new(&Resource::builder_empty().build(), false, None)?;
        Ok(Arc::new(Self { tracer, metrics, health: Health::default() }))
    }

    /// Exports what is left, if the collector takes it quickly.
    pub async fn stop(self: Arc<Self>) {
        let flush = |is_reached: bool, flush: fn(&Self)| {
            let telemetry = self.clone();
            let flushed = spawn_blocking(move || flush(&telemetry));
            tokio::time::timeout(if is_reached { FLUSH_TIMEOUT } else { Duration::ZERO }, flushed)
        };
        let _ = tokio::join!(
            flush(self.tracer.reaches_collector(), |telemetry| telemetry.tracer.shut_down()),
            flush(self.metrics.reaches_collector(), |telemetry| telemetry.metrics.shut_down()),
        );
        self.tracer.report_unsent();
    }
}

/// Later attributes override earlier ones.
fn resource(variables: &OtelVariables) -> Resource {
    let own = [
        KeyValue::new("service.name", "nixie"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", format!("{:032x}", fastrand::u128(..))),
    ];
    let named = variables.get("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name.to_owned()));
    Resource::builder_empty()
        .with_attributes(own)
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(named)
        .build()
}
