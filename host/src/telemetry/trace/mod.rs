//! A record's trace: where it comes from, what is passed on, and which spans are kept.
//!
//! Whether an attempt is traced is known only when it ends, and its ids must be passed on before that. The
//! SDK's tracer cannot do both, so spans are made afterwards, as data, from the record's [`RecordTrace`].

mod outgoing;
mod sampling;
mod span_builder;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::trace::SpanData;

pub use span_builder::SpanBuilder;

use super::otlp::SpanQueue;
use super::variables::OtelVariables;
use crate::config::Tracing;
use crate::record::{AttemptSpanIds, Content, FetchedRecord, Origin, Record, RecordTrace, trace_headers};
use outgoing::Propagator;
use sampling::Sampling;

const MAX_HEADER_BYTES: usize = 256;

pub type SpanListener = Box<dyn Fn(&SpanData) + Send + Sync>;

pub struct Tracer {
    config: Tracing,
    sampling: Sampling,
    propagators: Vec<Propagator>,
    queue: Option<SpanQueue>,
    span_listener: Option<SpanListener>,
}

impl Tracer {
    pub(super) fn new(
        config: Tracing,
        variables: &OtelVariables,
        queue: Option<SpanQueue>,
        span_listener: Option<SpanListener>,
    ) -> Self {
        let sampling = Sampling::new(config.success_ratio.0, variables);
        Self { config, sampling, propagators: Propagator::chosen(variables), queue, span_listener }
    }

    /// Whether spans go anywhere.
    pub fn is_on(&self) -> bool {
        self.queue.is_some() || self.span_listener.is_some()
    }

    /// Whether the record's success gets a span. Most do not, and for them this builds no [`RecordTrace`].
    pub fn is_recorded(&self, record: &Record) -> bool {
        let is_in_doubt = record.trace.get().is_some()
            || record.hop.is_some()
            || self.sampling.takes_unsampled()
            || trace_headers::may_be_sampled(&record.content);
        is_in_doubt && self.record_trace(record).is_recorded
    }

    /// Tells the same of a record that has no block, before it is copied.
    #[inline]
    pub fn would_record(&self, record: &FetchedRecord) -> bool {
        self.is_on()
            && (self.sampling.takes_unsampled() || trace_headers::may_be_sampled(&record.content))
            && self
                .sampling
                .takes(trace_headers::context(&record.content, &self.config.headers).as_ref(), &record.origin())
    }

    pub fn record_trace<'r>(&self, record: &'r Record) -> MutexGuard<'r, RecordTrace> {
        let trace = record.trace.get_or_init(|| Box::new(Mutex::new(self.begin_trace(record))));
        trace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn trace_id(&self, record: &Record) -> TraceId {
        self.record_trace(record).parent.trace_id()
    }

    pub fn url(&self, trace_id: TraceId) -> Option<String> {
        self.config.url.as_ref().map(|url| url.of(trace_id))
    }

    /// Lists the headers in `tracing.headers` that the record has, whether or not they hold a valid id.
    pub fn searchable_headers<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (&'a str, String)> {
        self.config.headers.iter().filter_map(|name| {
            let value = trace_headers::header(&record.content, name)?;
            Some((name.as_str(), String::from_utf8_lossy(&value[..value.len().min(MAX_HEADER_BYTES)]).into_owned()))
        })
    }

    /// The span is made only if there is room for it.
    pub fn export(&self, is_of_failure: bool, make: impl FnOnce() -> SpanData) {
        match (&self.span_listener, &self.queue) {
            (Some(span_listener), queue) => {
                let span = make();
                span_listener(&span);
                if let Some(queue) = queue {
                    queue.push(is_of_failure, || span.clone());
                }
            }
            (None, Some(queue)) => queue.push(is_of_failure, make),
            (None, None) => {}
        }
    }

    /// Counts a span that was given up before it could be queued.
    pub fn count_dropped(&self) {
        if let Some(queue) = &self.queue {
            queue.count_refused();
        }
    }

    pub(super) fn reaches_collector(&self) -> bool {
        self.queue.as_ref().is_some_and(SpanQueue::reaches_collector)
    }

    pub(super) fn shut_down(&self) {
        if let Some(queue) = &self.queue {
            queue.shut_down();
        }
    }

    pub(super) fn report_unsent(&self) {
        if let Some(spans @ 1..) = self.queue.as_ref().map(SpanQueue::unsent) {
            tracing::warn!(spans, "the last spans were dropped, since the collector did not take them in time");
        }
    }

    /// Attempts hang from the upstream span if the back end has it. If not, they hang from the last hop's
    /// span, so that nixie's own spans are still one tree.
    fn begin_trace(&self, record: &Record) -> RecordTrace {
        let upstream = trace_headers::context(&record.content, &self.config.headers);
        let hop = record.hop.as_ref().and_then(|hop| trace_headers::w3c(hop.traceparent.as_deref()?, None));
        let is_new = upstream.is_none();
        let is_recorded = record.hop.is_some() || self.sampling.takes(upstream.as_ref(), &record.origin);
        let (parent, link) = match (upstream, hop) {
            (Some(upstream), Some(hop)) if upstream.trace_id() == hop.trace_id() => {
                if upstream.is_sampled() {
                    (upstream, Some(hop))
                } else if hop.is_sampled() {
                    let state = upstream.trace_state().clone();
                    (SpanContext::new(hop.trace_id(), hop.span_id(), TraceFlags::SAMPLED, true, state), Some(upstream))
                } else {
                    (upstream, None)
                }
            }
            (upstream, Some(hop)) => (hop, upstream),
            (upstream, None) => {
                (upstream.unwrap_or_else(|| trace_headers::without_span(new_trace_id(&record.origin))), None)
            }
        };
        let link = link.filter(|link| link.is_valid() && link.span_id() != parent.span_id());
        let is_recorded = is_recorded && self.is_on();
        RecordTrace { parent, link, is_new, is_recorded, ids: random_attempt_ids(), requests: Vec::new(), last: None }
    }
}

pub fn random_attempt_ids() -> AttemptSpanIds {
    AttemptSpanIds { attempt: random_span_id(), send: random_span_id() }
}

/// Returns the trace context of a dead letter's failure, or else the one that its record came with.
pub fn context_of(failure: Option<&str>, content: &Content, plain_headers: &[String]) -> Option<SpanContext> {
    failure
        .and_then(|traceparent| trace_headers::w3c(traceparent, None))
        .or_else(|| trace_headers::context(content, plain_headers))
}

pub fn random_span_id() -> SpanId {
    fastrand::u64(1..).into()
}

/// The id is a hash of the origin, so a record that runs again after a crash, on any instance, stays in its trace.
fn new_trace_id(origin: &Origin) -> TraceId {
    let mut hash = xxhash_rust::xxh3::Xxh3Default::new();
    hash.update(origin.topic.as_bytes());
    let timestamp = origin.timestamp.map_or(-1, |timestamp| timestamp.millis);
    [origin.partition.into(), origin.offset, timestamp].iter().for_each(|number| hash.update(&number.to_be_bytes()));
    hash.digest128().max(1).into()
}
