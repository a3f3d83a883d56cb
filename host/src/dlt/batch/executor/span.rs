//! A redrive's span, in the trace of the record's failure.

use std::time::SystemTime;

use opentelemetry::trace::{SpanContext, SpanId, SpanKind};

use crate::dlt::Letter;
use crate::kafka::RecordMetadata;
use crate::letter::AuditEvent;
use crate::telemetry::{SpanBuilder, Tracer, random_span_id};

pub struct RedriveSpan {
    parent: SpanContext,
    id: SpanId,
}

impl RedriveSpan {
    /// Returns `None` if spans go nowhere, or the dead letter has no trace.
    pub fn of(letter: &Letter, tracer: &Tracer) -> Option<Self> {
        Some(Self { parent: tracer.is_on().then(|| letter.span_context())??, id: random_span_id() })
    }

    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.parent.trace_id(), self.id)
    }

    pub fn export(
        &self,
        tracer: &Tracer,
        event: &AuditEvent,
        topic: &str,
        began: SystemTime,
        written: Option<RecordMetadata>,
    ) {
        tracer.export(true, || {
            let mut builder = SpanBuilder::messaging(("redrive", "send"), Some(topic), SpanKind::Producer)
                .with_ids_and_times(self.id, self.parent.span_id(), began..SystemTime::now())
                .with("nixie.redrives", i64::from(event.redrives) + 1)
                .failed(written.is_none().then_some("nixie.write-failed"));
            let texts = [
                ("nixie.letter", &event.id),
                ("nixie.batch", &event.batch),
                ("nixie.operator", &event.operator),
                ("messaging.consumer.group.name", &event.consumer_group),
            ];
            for (name, text) in texts.into_iter().filter_map(|(name, text)| Some((name, text.clone()?))) {
                builder = builder.with(name, text);
            }
            if let Some(written) = written {
                builder = builder.at(written.partition, written.offset);
            }
            builder.into_span(&self.parent, &[])
        });
    }
}
