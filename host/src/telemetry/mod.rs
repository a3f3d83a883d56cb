//! Logs, traces, metrics and health.

mod health;
mod logs;
mod metrics;
mod otlp;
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
pub use metrics::{Gauge, Metrics, Reading, route_labels};
pub use throttle::Throttle;
pub use trace::{Sketch, Tap, Tracer, context_of, random_attempt_ids, random_span_id};

use crate::config::Tracing;
use otlp::{Collector, Signal, SpanQueue, Watched};
use variables::Variables;

/// For the last export. A collector whose last export failed gets no time at all.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

pub struct Telemetry {
    pub tracer: Tracer,
    pub metrics: Metrics,
    pub health: Health,
}

impl Telemetry {
    /// `is_scraped` says whether `/metrics` is served. A `tap` sees every span, also with no collector.
    pub async fn start(config: &Tracing, is_scraped: bool, tap: Option<Tap>) -> Result<Arc<Self>> {
        let config = config.clone();
        // The HTTP exporter's client blocks as it starts.
        spawn_blocking(move || {
            let variables = Variables::of_process();
            let resource = resource(&variables);
            let [for_traces, for_metrics] =
                [Signal::Traces, Signal::Metrics].map(|signal| Collector::find(signal, &config, &variables));
            let metric_exporter = for_metrics?.map(Collector::metric_exporter).transpose()?;
            let span_exporter = for_traces?.map(Collector::span_exporter).transpose()?;
            let links = [span_exporter.as_ref().map(Watched::link), metric_exporter.as_ref().map(Watched::link)];
            links.iter().flatten().for_each(|link| link.announce());

            let metrics = Metrics::new(&resource, is_scraped, metric_exporter)?;
            let queue = span_exporter.map(|exporter| SpanQueue::new(exporter, &resource, &variables, &metrics));
            let tracer = Tracer::new(config, &variables, queue, tap);
            Ok(Arc::new(Self { tracer, metrics, health: Health::default() }))
        })
        .await?
    }

    /// It refuses and warns of the variables as [`Self::start`] does, and exports nothing.
    pub fn silent(config: &Tracing) -> Result<Arc<Self>> {
        let variables = Variables::of_process();
        for signal in [Signal::Traces, Signal::Metrics] {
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
            tokio::time::timeout(if is_reached { FLUSH_PATIENCE } else { Duration::ZERO }, flushed)
        };
        let _ = tokio::join!(
            flush(self.tracer.reaches_collector(), |telemetry| telemetry.tracer.shut_down()),
            flush(self.metrics.reaches_collector(), |telemetry| telemetry.metrics.shut_down()),
        );
        self.tracer.report_unsent();
    }
}

/// Later entries win.
fn resource(variables: &Variables) -> Resource {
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
