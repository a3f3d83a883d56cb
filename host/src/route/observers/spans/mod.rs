//! A route's spans, by OpenTelemetry's conventions for messaging. `docs/tracing.md` lists them.
//!
//! They hold no key, value, URL or failure message.

mod attempt;
mod commit;
mod traced;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use opentelemetry::trace::SpanKind;

use super::{FinishedCall, FinishedClassification, FinishedWrite, Observer};
use crate::config::Route;
use crate::delivery::{Job, Write, WriteResult};
use crate::kafka::CommitEvent;
use crate::record::AttemptSummary;
use crate::telemetry::{SpanBuilder, Telemetry, random_span_id};
use commit::Uncommitted;
use traced::TracedRecord;

pub struct Spans {
    route: Arc<Route>,
    telemetry: Arc<Telemetry>,
    uncommitted: Uncommitted,
}

struct ReadAt {
    topic: String,
    partition: i32,
    offset: i64,
}

impl Spans {
    pub fn new(route: &Arc<Route>, telemetry: &Arc<Telemetry>) -> Self {
        Self { route: route.clone(), telemetry: telemetry.clone(), uncommitted: Uncommitted::default() }
    }

    /// Returns where the record was read for this attempt: on its source, or where its copy is.
    fn read_at(&self, job: &Job) -> ReadAt {
        let source = &self.route.topics[job.partition.topic];
        match &job.copy {
            Some(copy) => ReadAt {
                topic: self.route.copy_topic(source, copy.retry_tier),
                partition: copy.partition,
                offset: copy.offset,
            },
            None => ReadAt { topic: source.clone(), partition: job.partition.index, offset: job.record.offset },
        }
    }

    fn trace_write(&mut self, FinishedWrite { job, write, result, metadata, began }: &FinishedWrite, topic: String) {
        let trace = self.telemetry.tracer.record_trace(&job.record);
        let Some(last) = &trace.last else { return };
        let traced = TracedRecord::new(self, &job.record, &trace, &last.summary);

        // The id that went into the headers is for the last try. The siblings of a refused output bear it too.
        let is_acknowledged = matches!(result, WriteResult::Acknowledged | WriteResult::Copied(..));
        let id = if is_acknowledged || matches!(result, WriteResult::OutputRefused(_)) {
            last.ids.send
        } else {
            random_span_id()
        };
        let (purpose, bears_context, outputs) = match &**write {
            Write::Outputs(outputs) => ("output", outputs.iter().any(|output| output.content.is_some()), &outputs[..]),
            Write::Copy { .. } => return,
            Write::Retry { .. } => ("retry", true, &[][..]),
            Write::Park(place, _) => (place.name(), true, &[][..]),
            Write::Skip(_) => ("skip", true, &[][..]),
        };
        let has_one_topic = outputs.iter().all(|output| *output.topic == *topic);
        let kind = if bears_context { SpanKind::Producer } else { SpanKind::Client };
        let mut send = SpanBuilder::messaging(("send", "send"), has_one_topic.then_some(&topic), kind)
            .with_ids_and_times(id, last.ids.attempt, since(*began))
            .with("nixie.purpose", purpose.to_owned())
            .failed(match result {
                WriteResult::Acknowledged | WriteResult::Copied(..) => None,
                WriteResult::Failed(_) => Some("nixie.write-failed"),
                WriteResult::TooLargeToRetry => Some("nixie.too-large"),
                WriteResult::OutputRefused(_) => Some("nixie.output-refused"),
            });
        send = match (outputs.len(), metadata) {
            (2.., _) => send.with("messaging.batch.message_count", outputs.len() as i64),
            (_, Some(metadata)) => send.at(metadata.partition, metadata.offset),
            _ => send,
        };
        traced.export(send);
        if is_acknowledged {
            self.uncommitted.add(job, self.read_at(job), traced, last.ids.attempt);
        }
    }
}

impl Observer for Spans {
    fn call_finished(&mut self, FinishedCall { job, began, took, plugins, version_index, result }: &FinishedCall) {
        let summary = match result {
            Ok(_) if !self.telemetry.tracer.is_recorded(&job.record) => return,
            Ok(_) => plugins.summary(*version_index, job.attempt),
            Err(classified) => AttemptSummary::of_failure(job.attempt, classified),
        };
        let (start, is_settled) = (since(*began).start, result.as_ref().is_ok_and(Vec::is_empty));
        self.trace_attempt(job, start..start + *took, summary, result.as_ref().err().map(Box::as_ref), is_settled);
    }

    fn classification_finished(&mut self, FinishedClassification { job, began, classified }: &FinishedClassification) {
        let summary = AttemptSummary::of_failure(job.attempt, classified);
        self.trace_attempt(job, since(*began), summary, Some(classified), false);
    }

    fn write_finished(&mut self, finished: &FinishedWrite, topic: &dyn Fn() -> String) {
        if finished.job.record.trace.get().is_some() {
            self.trace_write(finished, topic());
        }
    }

    fn commit_event(&mut self, event: &CommitEvent) {
        self.uncommitted.committed(event);
    }
}

fn since(began: Instant) -> std::ops::Range<SystemTime> {
    let now = SystemTime::now();
    now - began.elapsed()..now
}
