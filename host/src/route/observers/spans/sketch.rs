//! From what is known of a step to a span.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Link, SpanContext, SpanId, SpanKind, Status, TraceFlags};
use opentelemetry::{InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use super::Spans;
use crate::record::{Outline, Record, Trail};
use crate::telemetry::Telemetry;

static SCOPE: LazyLock<InstrumentationScope> =
    LazyLock::new(|| InstrumentationScope::builder("nixie").with_version(env!("CARGO_PKG_VERSION")).build());

/// What all the spans about one attempt share.
pub struct Subject {
    pub telemetry: Arc<Telemetry>,
    /// The record has failed, now or before.
    pub is_of_failure: bool,
    trace: SpanContext,
    attributes: Vec<KeyValue>,
}

impl Subject {
    pub fn new(Spans { route, telemetry, .. }: &Spans, record: &Record, trail: &Trail, outline: &Outline) -> Self {
        // Shared, since each span takes a copy.
        let text = |name: &'static str, text: &str| KeyValue::new(name, Arc::<str>::from(text));
        let mut attributes = vec![
            text("messaging.consumer.group.name", route.group()),
            text("nixie.route", &route.name),
            text("nixie.origin", &record.origin.to_string()),
            KeyValue::new("nixie.attempt", i64::from(outline.attempt)),
            KeyValue::new("nixie.processor", outline.processor.clone()),
        ];
        attributes.extend(route.owner.as_ref().map(|owner| text("nixie.owner", owner)));
        attributes.extend(outline.classifier.clone().map(|classifier| KeyValue::new("nixie.classifier", classifier)));
        attributes.extend(record.redrive.as_ref().map(|it| KeyValue::new("nixie.redrives", i64::from(it.count))));
        if let Some((class, error_type)) = &outline.failure {
            attributes.push(KeyValue::new("nixie.class", class.name()));
            attributes.push(KeyValue::new("nixie.error_type", error_type.clone()));
        }
        let headers = telemetry.tracer.searchable_headers(record);
        attributes.extend(headers.map(|(name, value)| KeyValue::new(format!("nixie.header.{name}"), value)));

        let is_of_failure = outline.failure.is_some() || outline.attempt > 1 || record.hop.is_some();
        Self { telemetry: telemetry.clone(), is_of_failure, trace: trail.parent.clone(), attributes }
    }

    pub fn export(&self, sketch: Sketch) {
        self.telemetry.tracer.export(self.is_of_failure, || {
            let (trace, state) = (self.trace.trace_id(), self.trace.trace_state().clone());
            let mut links = SpanLinks::default();
            links.links.extend(sketch.link.map(Link::with_context));
            let error = sketch.error.clone().map(|error_type| KeyValue::new("error.type", error_type));
            SpanData {
                span_context: SpanContext::new(trace, sketch.id, TraceFlags::SAMPLED, false, state),
                parent_span_id: sketch.parent,
                parent_span_is_remote: sketch.parent == self.trace.span_id() && self.trace.is_remote(),
                span_kind: sketch.kind,
                name: sketch.name,
                start_time: sketch.times.start,
                // The clock may have been set back. Jaeger also warns of a span with no length.
                end_time: sketch.times.end.max(sketch.times.start + Duration::from_micros(1)),
                attributes: sketch.attributes.into_iter().chain(error).chain(self.attributes.iter().cloned()).collect(),
                dropped_attributes_count: 0,
                events: SpanEvents::default(),
                links,
                status: sketch.error.map_or(Status::Unset, Status::error),
                instrumentation_scope: SCOPE.clone(),
            }
        });
    }
}

/// What is particular to one span.
pub struct Sketch {
    name: Cow<'static, str>,
    kind: SpanKind,
    id: SpanId,
    parent: SpanId,
    times: Range<SystemTime>,
    attributes: Vec<KeyValue>,
    error: Option<String>,
    link: Option<SpanContext>,
}

impl Sketch {
    pub fn new(name: impl Into<Cow<'static, str>>, kind: SpanKind) -> Self {
        let (id, parent, times) = (SpanId::INVALID, SpanId::INVALID, SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH);
        Self { name: name.into(), kind, id, parent, times, attributes: Vec::new(), error: None, link: None }
    }

    /// `operation` is its name and its type.
    pub fn messaging((name, operation): (&'static str, &'static str), topic: Option<&str>, kind: SpanKind) -> Self {
        let sketch = match topic {
            Some(topic) => {
                Self::new(format!("{name} {topic}"), kind).with("messaging.destination.name", topic.to_owned())
            }
            None => Self::new(name, kind),
        };
        sketch
            .with("messaging.system", "kafka")
            .with("messaging.operation.name", name)
            .with("messaging.operation.type", operation)
    }

    pub fn placed(self, id: SpanId, parent: SpanId, times: Range<SystemTime>) -> Self {
        Self { id, parent, times, ..self }
    }

    pub fn at(self, partition: i32, offset: i64) -> Self {
        self.with("messaging.destination.partition.id", partition.to_string()).with("messaging.kafka.offset", offset)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.attributes.push(KeyValue::new(name, value));
        self
    }

    pub fn failed(self, error_type: Option<impl Into<String>>) -> Self {
        Self { error: error_type.map(Into::into), ..self }
    }

    pub fn linked(self, link: Option<SpanContext>) -> Self {
        Self { link, ..self }
    }
}
