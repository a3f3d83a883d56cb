//! A redrive's span, in the trace of the record's failure.

use std::time::SystemTime;

use opentelemetry::trace::{SpanContext, SpanId, SpanKind};

use super::{Desk, Letter};
use crate::kafka::RecordMetadata;
use crate::letter::Event;
use crate::telemetry::{self, SpanBuilder, Tracer, random_span_id};

pub struct Span {
    parent: SpanContext,
    id: SpanId,
}

impl Span {
    /// `None` if spans go nowhere, or the letter has no trace.
    pub fn of(desk: &Desk, letter: &Letter, tracer: &Tracer) -> Option<Self> {
        let context =
            || telemetry::context_of(letter.facts.traceparent.as_deref(), letter.stored, &desk.tracing.headers);
        Some(Self { parent: tracer.is_on().then(context)??, id: random_span_id() })
    }

    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.parent.trace_id(), self.id)
    }

    pub fn export(
        &self,
        tracer: &Tracer,
        event: &Event,
        topic: &str,
        began: SystemTime,
        landed: Option<RecordMetadata>,
    ) {
        tracer.export(true, || {
            let mut sketch = SpanBuilder::messaging(("redrive", "send"), Some(topic), SpanKind::Producer)
                .with_ids_and_times(self.id, self.parent.span_id(), began..SystemTime::now())
                .with("nixie.redrives", i64::from(event.redrives) + 1)
                .failed(landed.is_none().then_some("nixie.write-failed"));
            let texts = [
                ("nixie.letter", &event.id),
                ("nixie.batch", &event.batch),
                ("nixie.operator", &event.operator),
                ("messaging.consumer.group.name", &event.consumer_group),
            ];
            for (name, text) in texts.into_iter().filter_map(|(name, text)| Some((name, text.clone()?))) {
                sketch = sketch.with(name, text);
            }
            landed
                .into_iter()
                .fold(sketch, |sketch, landed| sketch.at(landed.partition, landed.offset))
                .into_span(&self.parent, &[])
        });
    }
}
