//! Every metric, for `/metrics` and for OTLP. Prometheus spells a dot as `_`, and adds `_total` and `_seconds`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter, MeterProvider};
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use prometheus::{Registry, TextEncoder};

use super::otlp::{ExportStatus, MonitoredExporter};
use crate::config::Route;

/// The limit is for each metric, over all routes. A process with many routes would reach the SDK's 2,000.
const MAX_SERIES: usize = 14_000;
const CALL_SECONDS: [f64; 14] = [1e-5, 1e-4, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const PARK_SECONDS: [f64; 12] = [0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 7200.0, 86_400.0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gauge {
    Lag,
    BlockedPartitions,
    StuckOffset,
    Held,
    ConsecutiveParked,
    ConsecutiveParkedPeak,
    PluginInfo,
    ShadowAttempts,
    OpenLetters,
    LetterExpiry,
    Waiting,
    Failing,
    OldestFailure,
    ConcurrencyLimit,
    RateLimit,
    MissingSources,
    UnownedPartitions,
}

const GAUGES: [(Gauge, &str, &str); 17] = [
    (Gauge::Lag, "nixie.lag.records", "Offsets between the commits and the ends of this instance's partitions"),
    (
        Gauge::BlockedPartitions,
        "nixie.blocked.partitions",
        "Partitions that wait for Kafka to take a write or answer a read",
    ),
    (
        Gauge::StuckOffset,
        "nixie.stuck.offset",
        "The offset of a stuck record, or of one whose write blocks its partition",
    ),
    (Gauge::Held, "nixie.route.held", "1 while the route is held or paused for this reason"),
    (Gauge::ConsecutiveParked, "nixie.consecutive.parked", "Records parked in a row, with no success after them"),
    (
        Gauge::ConsecutiveParkedPeak,
        "nixie.consecutive.parked.peak",
        "The most records parked in a row in the last minute",
    ),
    (Gauge::PluginInfo, "nixie.plugin.info", "1 for each plugin in use"),
    (Gauge::ShadowAttempts, "nixie.shadow.attempts", "Attempts since the shadow started, by how it compared"),
    (Gauge::OpenLetters, "nixie.open.letters", "Dead letters that nobody has dealt with; one instance reports them"),
    (
        Gauge::LetterExpiry,
        "nixie.oldest_letter.expiry_seconds",
        "Time until retention may delete the oldest open dead letter",
    ),
    (Gauge::Waiting, "nixie.waiting.records", "Records that have failed and will be retried, with those behind them"),
    (Gauge::Failing, "nixie.failing.records", "The waiting records that have failed themselves"),
    (Gauge::OldestFailure, "nixie.oldest_failure.age_seconds", "Time since the oldest failing record first failed"),
    (Gauge::ConcurrencyLimit, "nixie.concurrency.limit", "The calls in flight that the route allows itself now"),
    (Gauge::RateLimit, "nixie.rate.limit", "The calls a second that the route allows itself now, if it has a limit"),
    (Gauge::MissingSources, "nixie.missing.sources", "Sources that do not exist, or may not be read"),
    (Gauge::UnownedPartitions, "nixie.unowned.partitions", "Partitions of the sources that no member of the group has"),
];

pub struct GaugeValue {
    pub gauge: Gauge,
    pub labels: Vec<KeyValue>,
    pub value: i64,
}

/// The gauges' values, by publisher. A series disappears when its publisher leaves it out.
type GaugeStore = Arc<Mutex<BTreeMap<String, Vec<GaugeValue>>>>;

pub struct Metrics {
    pub records: Counter<u64>,
    pub redriven: Counter<u64>,
    pub batched: Counter<u64>,
    pub failures: Counter<u64>,
    pub time_to_park: Histogram<f64>,
    pub plugin_call: Histogram<f64>,
    pub plugin_swaps: Counter<u64>,
    pub dropped_spans: Counter<u64>,
    gauges: GaugeStore,
    provider: SdkMeterProvider,
    registry: Option<Registry>,
    status: Option<Arc<ExportStatus>>,
}

impl Metrics {
    pub(super) fn new(
        resource: &Resource,
        is_scraped: bool,
        otlp: Option<MonitoredExporter<MetricExporter>>,
    ) -> Result<Self> {
        let registry = is_scraped.then(Registry::new);
        let status = otlp.as_ref().map(MonitoredExporter::status);
        let raise_cardinality = |_: &Instrument| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok();
        let mut provider = SdkMeterProvider::builder().with_resource(resource.clone()).with_view(raise_cardinality);
        if let Some(registry) = &registry {
            let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone());
            provider = provider.with_reader(scraped.scope_info_enabled(false).build()?);
        }
        if let Some(exporter) = otlp {
            provider = provider.with_periodic_exporter(exporter);
        }
        let provider = provider.build();
        let gauges = GaugeStore::default();

        let meter = provider.meter("nixie");
        observe_gauges(&meter, &gauges);
        let counter = |name, description| meter.u64_counter(name).with_description(description).build();
        let seconds = |name, description, bounds: &[f64]| {
            meter
                .f64_histogram(name)
                .with_description(description)
                .with_unit("s")
                .with_boundaries(bounds.into())
                .build()
        };
        Ok(Self {
            records: counter("nixie.records", "Records that were settled, by outcome"),
            batched: counter("nixie.batched_records", "First attempts that were made in a batch"),
            redriven: counter("nixie.redriven_records", "Redriven records that have ended, by outcome"),
            failures: counter("nixie.failures", "Failed attempts"),
            time_to_park: seconds(
                "nixie.time_to_park",
                "Time from a record's first failure to its parking",
                &PARK_SECONDS,
            ),
            plugin_call: seconds("nixie.plugin.call", "How long a call into a plugin takes", &CALL_SECONDS),
            plugin_swaps: counter("nixie.plugin.swaps", "New versions of plugins, swapped in, refused or rolled back"),
            dropped_spans: counter("nixie.dropped_spans", "Spans that did not reach the collector"),
            gauges,
            provider,
            registry,
            status,
        })
    }

    /// Whether the metrics are scraped or exported.
    pub fn are_on(&self) -> bool {
        self.registry.is_some() || self.status.is_some()
    }

    pub fn publish(&self, publisher: &str, values: Vec<GaugeValue>) {
        self.gauges.lock().unwrap_or_else(PoisonError::into_inner).insert(publisher.into(), values);
    }

    /// Renders the metrics in Prometheus's text format.
    pub fn scrape(&self) -> Result<String> {
        let families = self.registry.as_ref().map(Registry::gather).unwrap_or_default();
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }

    pub(super) fn reaches_collector(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_up())
    }

    /// This blocks until the last export ends.
    pub(super) fn shut_down(&self) {
        // The exporter's status has logged any failure.
        let _ = self.provider.shutdown();
    }
}

/// `owner` is empty for a route that has none.
pub fn route_labels(route: &Route, more: impl IntoIterator<Item = KeyValue>) -> Vec<KeyValue> {
    let own = [("route", route.name.clone()), ("owner", route.owner.clone().unwrap_or_default())];
    own.into_iter().map(|(name, value)| KeyValue::new(name, value)).chain(more).collect()
}

fn observe_gauges(meter: &Meter, gauges: &GaugeStore) {
    for (gauge, name, description) in GAUGES {
        let gauges = gauges.clone();
        let instrument = meter.i64_observable_gauge(name).with_description(description);
        instrument
            .with_callback(move |observer| {
                let gauges = gauges.lock().unwrap_or_else(PoisonError::into_inner);
                for sample in gauges.values().flatten().filter(|sample| sample.gauge == gauge) {
                    observer.observe(sample.value, &sample.labels);
                }
            })
            .build();
    }
    let dropped = meter.u64_observable_counter("nixie.dropped_log_lines");
    let dropped = dropped.with_description("Log lines that were dropped, since stderr was not read in time");
    dropped.with_callback(|observer| observer.observe(super::stderr::dropped_lines(), &[])).build();
    let started = Instant::now();
    let uptime = meter.f64_observable_gauge("nixie.uptime").with_description("Time since the process started");
    uptime.with_unit("s").with_callback(move |observer| observer.observe(started.elapsed().as_secs_f64(), &[])).build();
}
