//! Passes the trace context on to a plugin's HTTP requests, to the records that it emits, and to dead letters.

use std::sync::Arc;
use std::time::SystemTime;

use hyper::header::HeaderValue;
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags};

use super::{Tracer, random_span_id};
use crate::record::{HttpRequestSpan, Record, RecordTrace, trace_headers};
use crate::telemetry::variables::OtelVariables;

/// Further requests of an attempt get no span, and pass on the attempt's.
const MAX_REQUESTS: usize = 64;
/// This is the W3C's limit.
const MAX_BAGGAGE_BYTES: usize = 8192;
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

#[derive(Clone, Copy)]
pub enum Propagator {
    W3c,
    Baggage,
    B3,
    B3Multi,
}

impl Propagator {
    pub fn chosen(variables: &OtelVariables) -> Vec<Self> {
        let known = [
            ("tracecontext", Some(Self::W3c)),
            ("baggage", Some(Self::Baggage)),
            ("b3", Some(Self::B3)),
            ("b3multi", Some(Self::B3Multi)),
            ("none", None),
        ];
        let chosen = variables.choices("OTEL_PROPAGATORS", &known);
        chosen.map_or(vec![Self::W3c, Self::Baggage], |chosen| chosen.into_iter().flatten().collect())
    }

    /// Returns the format's headers. The first of them shows whether a request has this format already.
    fn headers(self, record: &Record, context: &SpanContext) -> Vec<(&'static str, String)> {
        let trace = context.trace_id();
        let span = context.span_id();
        let sampled = u8::from(context.is_sampled());
        let mut headers = match self {
            Self::W3c => vec![("traceparent", traceparent(context)), ("tracestate", context.trace_state().header())],
            Self::Baggage => {
                let baggage =
                    trace_headers::header(&record.content, "baggage").filter(|all| all.len() <= MAX_BAGGAGE_BYTES);
                vec![("baggage", baggage.and_then(|all| str::from_utf8(all).ok()).unwrap_or_default().into())]
            }
            Self::B3 => vec![("b3", format!("{trace}-{span}-{sampled}"))],
            Self::B3Multi => vec![
                ("x-b3-traceid", trace.to_string()),
                ("x-b3-spanid", span.to_string()),
                ("x-b3-sampled", sampled.to_string()),
            ],
        };
        headers.retain(|(_, value)| !value.is_empty());
        headers
    }
}

/// Call it when the response's head has come, with the status or why there is none.
pub type EndRequest = Box<dyn FnOnce(Result<u16, &'static str>) + Send>;

impl Tracer {
    /// Adds the context, and notes the request in case the attempt is traced.
    pub fn begin_request<B>(&self, record: &Arc<Record>, request: &mut hyper::Request<B>) -> EndRequest {
        let mut trace = self.record_trace(record);
        let has_span = self.is_on() && trace.requests.len() < MAX_REQUESTS;
        let id = if has_span { random_span_id() } else { trace.ids.attempt };
        let context = if self.is_on() { Some(own(&trace, id)) } else { inherited(&trace, id) };
        for (name, value) in self.missing_headers(record, context, |name| request.headers().contains_key(name)) {
            if let Ok(value) = HeaderValue::try_from(value) {
                request.headers_mut().insert(name, value);
            }
        }
        if has_span {
            let uri = request.uri();
            trace.requests.push(HttpRequestSpan {
                id,
                method: METHODS.into_iter().find(|known| known == request.method()).unwrap_or("_OTHER"),
                host: uri.host().unwrap_or_default().into(),
                port: uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 }),
                began: SystemTime::now(),
                ended: None,
            });
        }
        let record = record.clone();
        Box::new(move |answer| {
            if let Some(Ok(mut trace)) = record.trace.get().map(|trace| trace.lock())
                && let Some(request) = trace.requests.iter_mut().find(|request| request.id == id)
            {
                request.ended = Some((SystemTime::now(), answer));
            }
        })
    }

    /// Returns the headers for a record that a plugin emits. It is sent only after a success, so it may have no span.
    pub fn output_headers(&self, record: &Record, has: impl Fn(&str) -> bool) -> Vec<(&'static str, String)> {
        let trace = self.record_trace(record);
        let id = trace.ids.send;
        self.missing_headers(record, if trace.is_recorded { Some(own(&trace, id)) } else { inherited(&trace, id) }, has)
    }

    /// Returns the `traceparent` for a failed record's headers: the write's span, or upstream's if nothing is traced.
    pub fn failure_traceparent(&self, record: &Record) -> String {
        let trace = self.record_trace(record);
        match &trace.last {
            Some(last) => traceparent(&own(&trace, last.ids.send)),
            None if trace.parent.is_valid() => traceparent(&trace.parent),
            None => traceparent(&own(&trace, trace.ids.send)),
        }
    }

    /// A format that the plugin has set itself is left alone, so no header is there twice.
    fn missing_headers(
        &self,
        record: &Record,
        context: Option<SpanContext>,
        has: impl Fn(&str) -> bool,
    ) -> Vec<(&'static str, String)> {
        let Some(context) = context else { return Vec::new() };
        let formats = self.propagators.iter().map(|propagator| propagator.headers(record, &context));
        let formats = formats.filter(|headers| headers.first().is_some_and(|(name, _)| !has(name)));
        formats.flatten().filter(|(name, _)| !has(name)).collect()
    }
}

fn own(trace: &RecordTrace, id: SpanId) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(trace.is_recorded);
    SpanContext::new(trace.parent.trace_id(), id, flags, false, trace.parent.trace_state().clone())
}

/// Returns the context to pass on where nixie adds no span. A new trace would keep the next service from sampling.
fn inherited(trace: &RecordTrace, id: SpanId) -> Option<SpanContext> {
    (!trace.is_new).then(|| if trace.parent.is_valid() { trace.parent.clone() } else { own(trace, id) })
}

fn traceparent(context: &SpanContext) -> String {
    format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), u8::from(context.is_sampled()))
}
