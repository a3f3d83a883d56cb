//! Where a record stands in its trace. `telemetry` fills this in, and only for a record that needs it.

use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry::trace::{SpanContext, SpanId};

use super::{Class, ClassifiedFailure, Millis};

#[derive(Debug)]
pub struct RecordTrace {
    /// The parent of its attempts' spans. The span id is invalid if the trace has no span yet.
    pub parent: SpanContext,
    /// The span that produced the record, if that is not the parent.
    pub link: Option<SpanContext>,
    /// It came with no context, so the trace begins here.
    pub is_new: bool,
    /// Its spans are exported: it was sampled, or it has failed.
    pub is_recorded: bool,
    /// The span ids of the attempt in progress. They are passed on before it is known whether it will fail.
    pub ids: AttemptSpanIds,
    pub requests: Vec<HttpRequestSpan>,
    pub last: Option<RecordedAttempt>,
}

#[derive(Debug, Clone, Copy)]
pub struct AttemptSpanIds {
    pub attempt: SpanId,
    /// The span of the write that follows the attempt.
    pub send: SpanId,
}

/// One of a plugin's HTTP requests.
#[derive(Debug)]
pub struct HttpRequestSpan {
    pub id: SpanId,
    pub method: &'static str,
    pub host: String,
    pub port: u16,
    pub began: SystemTime,
    /// When it ended, with its status or the reason why it had none.
    pub ended: Option<(SystemTime, Result<u16, &'static str>)>,
}

/// An attempt whose spans were recorded.
#[derive(Debug)]
pub struct RecordedAttempt {
    pub ids: AttemptSpanIds,
    pub at: SystemTime,
    pub summary: AttemptSummary,
}

/// What spans say of an attempt. It leaves out the failure's message, which may quote the record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttemptSummary {
    pub attempt: u32,
    pub processor: Arc<str>,
    pub classifier: Option<Arc<str>>,
    /// The class and the error type.
    pub failure: Option<(Class, Arc<str>)>,
}

impl AttemptSummary {
    pub fn of_failure(attempt: u32, classified: &ClassifiedFailure) -> Self {
        Self {
            attempt,
            processor: classified.processor.clone(),
            classifier: classified.classifier.clone(),
            failure: Some((classified.class(), classified.failure.error_type.as_str().into())),
        }
    }
}

/// How a record came to the topic that it was read from, by its block.
#[derive(Debug)]
pub struct PreviousHop {
    pub traceparent: Option<String>,
    pub written_at: Millis,
    /// The attempt that sent it to a retry topic.
    pub after: Option<AttemptSummary>,
    /// That attempt's failure in full.
    pub failure: Option<Box<ClassifiedFailure>>,
    /// It is a copy that runs only if a checkpoint names it.
    pub is_indexed: bool,
}
