//! A route's spans, by OpenTelemetry's conventions for messaging. `docs/tracing.md` lists them.
//!
//! They hold no key, value, URL or failure message.

mod attempt;
mod commit;
mod subject;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use opentelemetry::trace::SpanKind;

use super::{Finished, Observer, Sent};
use crate::config::Route;
use crate::delivery::{Write, Written};
use crate::kafka::CommitNews;
use crate::record::AttemptSummary;
use crate::route::inputs::Input;
use crate::telemetry::{SpanBuilder, Telemetry, random_span_id};
use commit::Uncommitted;
use subject::Subject;

pub struct Spans {
    route: Arc<Route>,
    inputs: Arc<[Input]>,
    telemetry: Arc<Telemetry>,
    uncommitted: Uncommitted,
}

impl Spans {
    pub fn new(route: &Arc<Route>, inputs: &Arc<[Input]>, telemetry: &Arc<Telemetry>) -> Self {
        let (route, inputs, telemetry) = (route.clone(), inputs.clone(), telemetry.clone());
        Self { route, inputs, telemetry, uncommitted: Uncommitted::default() }
    }

    fn trace_write(&mut self, Sent { job, write, written, landed, began }: &Sent, topic: String) {
        let trail = self.telemetry.tracer.record_trace(&job.record);
        let Some(last) = &trail.last else { return };
        let subject = Subject::new(self, &job.record, &trail, &last.summary);

        // The id that went into the headers is for the last try. The siblings of a refused output bear it too.
        let is_acknowledged = matches!(written, Written::Acknowledged);
        let id = if is_acknowledged || matches!(written, Written::OutputRefused(_)) {
            last.ids.send
        } else {
            random_span_id()
        };
        let (purpose, bears_context, outputs) = match &**write {
            Write::Outputs(outputs) => ("output", outputs.iter().any(|output| output.content.is_some()), &outputs[..]),
            Write::Retry { .. } => ("retry", true, &[][..]),
            Write::Park(place, _) => (place.name(), true, &[][..]),
            Write::Skip(_) => ("skip", true, &[][..]),
        };
        let has_one_topic = outputs.iter().all(|output| *output.topic == *topic);
        let kind = if bears_context { SpanKind::Producer } else { SpanKind::Client };
        let mut send = SpanBuilder::messaging(("send", "send"), has_one_topic.then_some(&topic), kind)
            .with_ids_and_times(id, last.ids.attempt, since(*began))
            .with("nixie.purpose", purpose.to_owned())
            .failed(match written {
                Written::Acknowledged => None,
                Written::Failed(_) => Some("nixie.write-failed"),
                Written::TooLargeToRetry => Some("nixie.too-large"),
                Written::OutputRefused(_) => Some("nixie.output-refused"),
            });
        send = match (outputs.len(), landed) {
            (2.., _) => send.with("messaging.batch.message_count", outputs.len() as i64),
            (_, Some(landed)) => send.at(landed.partition, landed.offset),
            _ => send,
        };
        subject.export(send);
        if is_acknowledged {
            self.uncommitted.add(job, subject, last.ids.attempt);
        }
    }
}

impl Observer for Spans {
    fn attempted(&mut self, Finished { job, began, took, plugins, rank, result }: &Finished) {
        let summary = match result {
            Ok(_) if !self.telemetry.tracer.is_recorded(&job.record) => return,
            Ok(_) => plugins.summary(*rank, job.attempt),
            Err(classified) => AttemptSummary::of_failure(job.attempt, classified),
        };
        let (start, is_settled) = (since(*began).start, result.as_ref().is_ok_and(Vec::is_empty));
        self.trace_attempt(job, start..start + *took, summary, result.as_ref().err().map(Box::as_ref), is_settled);
    }

    fn sent(&mut self, sent @ Sent { job, written, began, .. }: &Sent, topic: &dyn Fn() -> String) {
        if job.record.trail.get().is_some() {
            self.trace_write(sent, topic());
        }
        // The attempt has failed after all, and may have had no span so far.
        if let Written::OutputRefused(classified) = written {
            self.trace_attempt(
                job,
                since(*began),
                AttemptSummary::of_failure(job.attempt, classified),
                Some(classified),
                false,
            );
        }
    }

    fn committed(&mut self, news: &CommitNews) {
        self.uncommitted.committed(news, &self.inputs);
    }
}

fn since(began: Instant) -> std::ops::Range<SystemTime> {
    let now = SystemTime::now();
    now - began.elapsed()..now
}
