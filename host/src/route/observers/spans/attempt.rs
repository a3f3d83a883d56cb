//! The spans of one attempt: the wait before it, the attempt, its requests and its classification.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, TraceFlags};

use super::Spans;
use super::Subject;
use crate::delivery::Job;
use crate::record::{Ended, Ids, Judgement, Outline, Request, Trail};
use crate::telemetry::Sketch;
use crate::telemetry::random_span_id;

impl Spans {
    /// `is_settled` says that no write follows.
    pub(super) fn trace_attempt(
        &mut self,
        job: &Job,
        times: Range<SystemTime>,
        outline: Outline,
        judgement: Option<&Judgement>,
        is_settled: bool,
    ) {
        let (record, topic) = (&*job.record, &*self.inputs[job.partition.topic].topic);
        let mut trail = self.telemetry.tracer.trail(record);
        self.trace_wait(job, &trail, times.start);
        let (subject, ids) = (Subject::new(self, record, &trail, &outline), trail.ids);

        let mut process = Sketch::messaging(("process", "process"), Some(topic), SpanKind::Consumer)
            .placed(ids.attempt, trail.parent.span_id(), times.clone())
            .at(job.partition.index, record.offset)
            .linked(trail.link.clone())
            .failed(judgement.map(|judgement| &judgement.failure.error_type));
        if record.content.value().is_none() {
            process = process.with("messaging.kafka.message.tombstone", true);
        }
        subject.export(process);

        let classification = judgement.map(|judgement| {
            let (id, began) = (random_span_id(), (times.end - judgement.took).max(times.start));
            let decided_by = match judgement {
                Judgement { verdict: Some(_), .. } => "classifier",
                Judgement { failure, .. } if failure.hint.is_some() => "hint",
                _ => "default",
            };
            let classify = Sketch::new("classify", SpanKind::Internal).placed(id, ids.attempt, began..times.end);
            subject.export(classify.with("nixie.decided_by", decided_by).failed(judgement.classifier_error()));
            (id, began)
        });
        for request in std::mem::take(&mut trail.requests) {
            let parent = classification.filter(|(_, began)| request.began >= *began).map_or(ids.attempt, |(id, _)| id);
            subject.export(of_request(request, parent, times.end));
        }

        // With no parent in the back end, this attempt holds the later ones together.
        if !trail.parent.is_sampled() {
            let (trace_id, state) = (trail.parent.trace_id(), trail.parent.trace_state().clone());
            let own = SpanContext::new(trace_id, ids.attempt, TraceFlags::SAMPLED, false, state);
            let upstream = std::mem::replace(&mut trail.parent, own);
            trail.link = trail.link.take().or(Some(upstream).filter(SpanContext::is_valid));
        }
        (trail.is_recorded, trail.ids) = (true, Ids::random());
        trail.last = Some(Ended { ids, at: times.end, outline });
        if is_settled {
            self.uncommitted.add(job, subject, ids.attempt);
        }
    }

    fn trace_wait(&self, job: &Job, trail: &Trail, until: SystemTime) {
        let (place, since, after) = match (&trail.last, job.record.hop.as_deref()) {
            (Some(Ended { at, outline, .. }), _) if outline.failure.is_some() => ("in place", *at, outline),
            (None, Some(hop)) if let Some(after) = &hop.after => {
                // Rounded up, or it could begin before the attempt that it follows.
                let since = SystemTime::UNIX_EPOCH + Duration::from_millis(hop.written_at.max(0).unsigned_abs() + 1);
                (&*self.inputs[job.partition.topic].topic, since, after)
            }
            _ => return,
        };
        let wait = Sketch::new(format!("wait {place}"), SpanKind::Internal);
        let wait = wait.placed(random_span_id(), trail.parent.span_id(), since.min(until)..until);
        Subject::new(self, &job.record, trail, after).export(wait);
    }
}

fn of_request(
    Request { id, method, host, port, began, ended }: Request,
    parent: SpanId,
    over_at: SystemTime,
) -> Sketch {
    let (ended_at, answer) = ended.unwrap_or((over_at, Err("cancelled")));
    let sketch = Sketch::new(if method == "_OTHER" { "HTTP" } else { method }, SpanKind::Client)
        .placed(id, parent, began..ended_at)
        .with("http.request.method", method)
        .with("server.address", host)
        .with("server.port", i64::from(port));
    match answer {
        Ok(status) => sketch
            .with("http.response.status_code", i64::from(status))
            .failed((status >= 400).then(|| status.to_string())),
        Err(cause) => sketch.failed(Some(cause)),
    }
}
