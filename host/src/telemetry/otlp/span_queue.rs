//! The queue of spans to export. The SDK's processor batches them; this counts those that are lost, and keeps
//! sampled successes from crowding out failures.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{BoundCounter, Counter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor};

use super::{ExportStatus, MonitoredExporter};
use crate::telemetry::Metrics;
use crate::telemetry::variables::OtelVariables;

/// A full queue takes about 12 MB while the collector is away.
const DEFAULT_CAPACITY: usize = 8192;
/// A crash loses the spans of this last interval. The SDK's default is 5 s.
const DEFAULT_DELAY_MILLIS: u64 = 1000;

pub struct SpanQueue {
    processor: BatchSpanProcessor,
    capacity: usize,
    /// The number of spans that are queued, or in the export that is under way.
    unsent: Arc<AtomicUsize>,
    refused: BoundCounter<u64>,
    status: Arc<ExportStatus>,
}

impl SpanQueue {
    pub fn new(
        monitored: MonitoredExporter<opentelemetry_otlp::SpanExporter>,
        resource: &Resource,
        variables: &OtelVariables,
        metrics: &Metrics,
    ) -> Self {
        let capacity = variables.number("OTEL_BSP_MAX_QUEUE_SIZE", 2..=1_000_000).unwrap_or(DEFAULT_CAPACITY);
        let delay = variables.number("OTEL_BSP_SCHEDULE_DELAY", 1..=3_600_000).unwrap_or(DEFAULT_DELAY_MILLIS);
        // A batch must fill before successes are refused, or it would leave only when its delay is over.
        let batch = variables.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1..=1_000_000).unwrap_or(512).min(capacity / 2);
        let config = BatchConfigBuilder::default()
            .with_max_queue_size(capacity)
            .with_max_export_batch_size(batch)
            .with_scheduled_delay(Duration::from_millis(delay));

        let unsent = Arc::<AtomicUsize>::default();
        let status = monitored.status();
        let exporter = CountingExporter {
            monitored,
            unsent: unsent.clone(),
            lost: dropped(&metrics.dropped_spans, "export_failed"),
        };
        let mut processor = BatchSpanProcessor::new(exporter, config.build());
        processor.set_resource(resource);
        Self { processor, capacity, unsent, refused: dropped(&metrics.dropped_spans, "queue_full"), status }
    }

    /// This never waits, and makes the span only if there is room. Successes may fill half of the queue.
    pub fn push(&self, is_of_failure: bool, make: impl FnOnce() -> SpanData) {
        let room = if is_of_failure { self.capacity } else { self.capacity / 2 };
        match self.unsent.fetch_update(Relaxed, Relaxed, |unsent| (unsent < room).then_some(unsent + 1)) {
            Ok(_) => self.processor.on_end(make()),
            Err(_) => self.count_refused(),
        }
    }

    pub fn count_refused(&self) {
        self.refused.add(1);
    }

    pub fn unsent(&self) -> usize {
        self.unsent.load(Relaxed)
    }

    pub fn reaches_collector(&self) -> bool {
        self.status.is_up()
    }

    /// This blocks until the last export ends.
    pub fn shut_down(&self) {
        // The exporter's status has logged any failure.
        let _ = self.processor.shutdown();
    }
}

fn dropped(counter: &Counter<u64>, reason: &'static str) -> BoundCounter<u64> {
    let bound = counter.bind(&[KeyValue::new("reason", reason)]);
    bound.add(0);
    bound
}

#[derive(Debug)]
struct CountingExporter {
    monitored: MonitoredExporter<opentelemetry_otlp::SpanExporter>,
    unsent: Arc<AtomicUsize>,
    lost: BoundCounter<u64>,
}

impl SpanExporter for CountingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        let result = self.monitored.exporter.export(batch).await;
        self.monitored.status.record(&result);
        self.unsent.fetch_sub(count, Relaxed);
        if result.is_err() {
            self.lost.add(count as u64);
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.monitored.exporter.set_resource(resource);
    }
}
