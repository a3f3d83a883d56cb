//! One dead letter, with its state.

use std::sync::Arc;

use super::archive::ArchivedFacts;
use super::audit::LastEvent;
use super::topics::AuditTopicId;
use super::{DltContext, RecordId};
use crate::config::Route;
use crate::letter::{AuditEvent, LetterMetadata, LetterState};
use crate::record::trace_headers::unquoted;
use crate::record::{Content, Millis, Origin};
use crate::telemetry;

const CONTEXT_HEADERS: [&str; 3] = ["traceparent", "b3", "x-b3-traceid"];

#[derive(Clone)]
pub struct Letter<'a> {
    pub at: &'a Origin,
    pub stored: &'a Content,
    pub metadata: LetterMetadata<'a>,
    pub route: Option<&'a Arc<Route>>,
    pub identity: String,
    pub state: LetterState,
    pub(super) identity_hash: u128,
    pub(super) audit_topic: AuditTopicId,
    pub(super) last_event: Option<&'a LastEvent>,
    pub(super) context: &'a DltContext,
    pub(super) is_revealed: bool,
    pub(super) kind: LetterKind<'a>,
}

/// What a dead letter was read from.
#[derive(Clone, Copy)]
pub(super) enum LetterKind<'a> {
    Stored,
    Archived(&'a ArchivedFacts),
    /// The record is described by this audit event, which is all that a skip leaves.
    Skip(&'a AuditEvent),
}

pub(super) fn hash128(bytes: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(bytes)
}

impl Letter<'_> {
    pub fn parked_at(&self) -> Option<Millis> {
        self.at.timestamp.map(|timestamp| timestamp.millis)
    }

    /// Returns what a list shows of the failure.
    pub fn cause(&self) -> Option<&str> {
        self.metadata.defect.or(self.metadata.message.as_deref().map(super::cause_of))
    }

    /// Returns the trace of the failure, or else the one that the record came with.
    pub fn trace_id(&self) -> Option<String> {
        self.span_context().map(|context| context.trace_id().to_string())
    }

    pub(super) fn span_context(&self) -> Option<opentelemetry::trace::SpanContext> {
        telemetry::context_of(self.metadata.traceparent.as_deref(), self.stored, &self.context.tracing.headers)
    }

    /// Returns every text by which a search for a trace finds this dead letter.
    pub(super) fn trace_ids(&self) -> impl Iterator<Item = String> {
        let (metadata, tracing) = (&self.metadata, &self.context.tracing);
        let names = || CONTEXT_HEADERS.into_iter().chain(tracing.headers.iter().map(String::as_str));
        let headers =
            metadata.headers.iter().filter(move |it| names().any(|name| it.name.eq_ignore_ascii_case(name.as_bytes())));
        let values = headers.filter_map(|header| Some(String::from_utf8_lossy(unquoted(header.value?)).into_owned()));
        values.chain(metadata.traceparent.iter().chain(&metadata.trace_ids).map(|id| id.to_string()))
    }

    /// Returns the source topic, if the route still reads it.
    pub(super) fn source<'r>(&self, route: &'r Route) -> Option<&'r str> {
        route.topics.iter().map(String::as_str).find(|source| Some(*source) == self.metadata.topic.as_deref())
    }

    /// Returns where the record was first read, or the dead letter's own id if that is unknown.
    pub(super) fn source_position(&self) -> RecordId {
        self.metadata.origin().as_ref().unwrap_or(self.at).into()
    }

    /// Hashes the source topic and the key. Dead letters with the same hash must be redriven in their source's order.
    pub(super) fn key_hash(&self) -> Option<u128> {
        let topic = self.metadata.topic.as_deref().unwrap_or_default().as_bytes();
        Some(hash128(&[topic, b"/", self.metadata.key.as_deref()?].concat()))
    }
}
