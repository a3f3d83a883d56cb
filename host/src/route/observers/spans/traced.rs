//! What all the spans about one attempt share.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanContext;

use super::Spans;
use crate::record::{AttemptSummary, Record, RecordTrace};
use crate::telemetry::{SpanBuilder, Telemetry};

pub struct TracedRecord {
    pub telemetry: Arc<Telemetry>,
    /// The record has failed, now or before.
    pub is_of_failure: bool,
    trace: SpanContext,
    attributes: Vec<KeyValue>,
}

impl TracedRecord {
    pub fn new(
        Spans { route, telemetry, .. }: &Spans,
        record: &Record,
        trace: &RecordTrace,
        summary: &AttemptSummary,
    ) -> Self {
        // Shared, since each span takes a copy.
        let text = |name: &'static str, text: &str| KeyValue::new(name, Arc::<str>::from(text));
        let mut attributes = vec![
            text("messaging.consumer.group.name", route.group()),
            text("nixie.route", &route.name),
            text("nixie.origin", &record.origin.to_string()),
            KeyValue::new("nixie.attempt", i64::from(summary.attempt)),
            KeyValue::new("nixie.processor", summary.processor.clone()),
        ];
        attributes.extend(route.owner.as_ref().map(|owner| text("nixie.owner", owner)));
        attributes.extend(summary.classifier.clone().map(|classifier| KeyValue::new("nixie.classifier", classifier)));
        attributes.extend(record.redrive.as_ref().map(|it| KeyValue::new("nixie.redrives", i64::from(it.count))));
        if let Some((class, error_type)) = &summary.failure {
            attributes.push(KeyValue::new("nixie.class", class.name()));
            attributes.push(KeyValue::new("nixie.error_type", error_type.clone()));
        }
        let headers = telemetry.tracer.searchable_headers(record);
        attributes.extend(headers.map(|(name, value)| KeyValue::new(format!("nixie.header.{name}"), value)));

        let is_of_failure = summary.failure.is_some() || summary.attempt > 1 || record.hop.is_some();
        Self { telemetry: telemetry.clone(), is_of_failure, trace: trace.parent.clone(), attributes }
    }

    pub fn export(&self, span: SpanBuilder) {
        self.telemetry.tracer.export(self.is_of_failure, || span.into_span(&self.trace, &self.attributes));
    }
}
