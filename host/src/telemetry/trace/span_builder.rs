//! Builds a span after the step that it describes has ended.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Link, SpanContext, SpanId, SpanKind, Status, TraceFlags};
use opentelemetry::{InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

static SCOPE: LazyLock<InstrumentationScope> =
    LazyLock::new(|| InstrumentationScope::builder("nixie").with_version(env!("CARGO_PKG_VERSION")).build());

/// The fields of one span, without those that its whole trace shares.
pub struct SpanBuilder {
    name: Cow<'static, str>,
    kind: SpanKind,
    id: SpanId,
    parent: SpanId,
    times: Range<SystemTime>,
    attributes: Vec<KeyValue>,
    error: Option<String>,
    link: Option<SpanContext>,
}

impl SpanBuilder {
    pub fn new(name: impl Into<Cow<'static, str>>, kind: SpanKind) -> Self {
        let id = SpanId::INVALID;
        let parent = SpanId::INVALID;
        let times = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH;
        Self { name: name.into(), kind, id, parent, times, attributes: Vec::new(), error: None, link: None }
    }

    /// Starts a messaging span. The first argument is the operation's name and type.
    pub fn messaging((name, operation): (&'static str, &'static str), topic: Option<&str>, kind: SpanKind) -> Self {
        let builder = match topic {
            Some(topic) => {
                Self::new(format!("{name} {topic}"), kind).with("messaging.destination.name", topic.to_owned())
            }
            None => Self::new(name, kind),
        };
        builder
            .with("messaging.system", "kafka")
            .with("messaging.operation.name", name)
            .with("messaging.operation.type", operation)
    }

    pub fn with_ids_and_times(self, id: SpanId, parent: SpanId, times: Range<SystemTime>) -> Self {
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

    /// Finishes the span in `trace`, and adds the `shared` attributes to its own.
    pub fn into_span(self, trace: &SpanContext, shared: &[KeyValue]) -> SpanData {
        let mut links = SpanLinks::default();
        links.links.extend(self.link.map(Link::with_context));
        let error = self.error.clone().map(|error_type| KeyValue::new("error.type", error_type));
        SpanData {
            span_context: SpanContext::new(
                trace.trace_id(),
                self.id,
                TraceFlags::SAMPLED,
                false,
                trace.trace_state().clone(),
            ),
            parent_span_id: self.parent,
            parent_span_is_remote: self.parent == trace.span_id() && trace.is_remote(),
            span_kind: self.kind,
            name: self.name,
            start_time: self.times.start,
            // The clock may have been set back. Jaeger also warns of a span with no length.
            end_time: self.times.end.max(self.times.start + Duration::from_micros(1)),
            attributes: self.attributes.into_iter().chain(error).chain(shared.iter().cloned()).collect(),
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links,
            status: self.error.map_or(Status::Unset, Status::error),
            instrumentation_scope: SCOPE.clone(),
        }
    }
}
