//! The spans of one attempt: the wait before it, the attempt, its requests and its classification.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, TraceFlags};

use super::Spans;
use super::TracedRecord;
use crate::delivery::Job;
use crate::record::{AttemptSummary, ClassifiedFailure, HttpRequestSpan, RecordTrace, RecordedAttempt};
use crate::telemetry::{SpanBuilder, random_attempt_ids, random_span_id};

impl Spans {
    /// `is_settled` says that no write follows.
    pub(super) fn trace_attempt(
        &mut self,
        job: &Job,
        times: Range<SystemTime>,
        summary: AttemptSummary,
        classified: Option<&ClassifiedFailure>,
        is_settled: bool,
    ) {
        let record = &*job.record;
        let read_at = self.read_at(job);
        let mut trace = self.telemetry.tracer.record_trace(record);
        self.trace_wait(job, &read_at.topic, &trace, times.start);
        let (traced, ids) = (TracedRecord::new(self, record, &trace, &summary), trace.ids);

        let mut process = SpanBuilder::messaging(("process", "process"), Some(&read_at.topic), SpanKind::Consumer)
            .with_ids_and_times(ids.attempt, trace.parent.span_id(), times.clone())
            .at(read_at.partition, read_at.offset)
            .linked(trace.link.clone())
            .failed(classified.map(|classified| &classified.failure.error_type));
        if record.content.value().is_none() {
            process = process.with("messaging.kafka.message.tombstone", true);
        }
        traced.export(process);

        let classification = classified.map(|classified| {
            let (id, began) = (random_span_id(), (times.end - classified.took).max(times.start));
            let decided_by = match classified {
                ClassifiedFailure { verdict: Some(_), .. } => "classifier",
                ClassifiedFailure { failure, .. } if failure.hint.is_some() => "hint",
                _ => "default",
            };
            let classify =
                SpanBuilder::new("classify", SpanKind::Internal).with_ids_and_times(id, ids.attempt, began..times.end);
            traced.export(classify.with("nixie.decided_by", decided_by).failed(classified.classifier_error()));
            (id, began)
        });
        for request in std::mem::take(&mut trace.requests) {
            let parent = classification.filter(|(_, began)| request.began >= *began).map_or(ids.attempt, |(id, _)| id);
            traced.export(of_request(request, parent, times.end));
        }

        // With no parent in the back end, this attempt holds the later ones together.
        if !trace.parent.is_sampled() {
            let (trace_id, state) = (trace.parent.trace_id(), trace.parent.trace_state().clone());
            let own = SpanContext::new(trace_id, ids.attempt, TraceFlags::SAMPLED, false, state);
            let upstream = std::mem::replace(&mut trace.parent, own);
            trace.link = trace.link.take().or(Some(upstream).filter(SpanContext::is_valid));
        }
        (trace.is_recorded, trace.ids) = (true, random_attempt_ids());
        trace.last = Some(RecordedAttempt { ids, at: times.end, summary });
        if is_settled {
            self.uncommitted.add(job, read_at, traced, ids.attempt);
        }
    }

    fn trace_wait(&self, job: &Job, topic: &str, trace: &RecordTrace, until: SystemTime) {
        let (place, since, after) = match (&trace.last, job.record.hop.as_deref()) {
            (Some(RecordedAttempt { at, summary, .. }), _) if summary.failure.is_some() => ("in place", *at, summary),
            (None, Some(hop)) if let Some(after) = &hop.after => {
                // Rounded up, or it could begin before the attempt that it follows.
                let since = SystemTime::UNIX_EPOCH + Duration::from_millis(hop.written_at.max(0).unsigned_abs() + 1);
                (topic, since, after)
            }
            _ => return,
        };
        let wait = SpanBuilder::new(format!("wait {place}"), SpanKind::Internal);
        let wait = wait.with_ids_and_times(random_span_id(), trace.parent.span_id(), since.min(until)..until);
        TracedRecord::new(self, &job.record, trace, after).export(wait);
    }
}

fn of_request(
    HttpRequestSpan { id, method, host, port, began, ended }: HttpRequestSpan,
    parent: SpanId,
    over_at: SystemTime,
) -> SpanBuilder {
    let (ended_at, answer) = ended.unwrap_or((over_at, Err("cancelled")));
    let span = SpanBuilder::new(if method == "_OTHER" { "HTTP" } else { method }, SpanKind::Client)
        .with_ids_and_times(id, parent, began..ended_at)
        .with("http.request.method", method)
        .with("server.address", host)
        .with("server.port", i64::from(port));
    match answer {
        Ok(status) => span
            .with("http.response.status_code", i64::from(status))
            .failed((status >= 400).then(|| status.to_string())),
        Err(cause) => span.failed(Some(cause)),
    }
}
