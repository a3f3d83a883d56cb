//! Builds what is written for one dead letter: its first audit event, and the record to send.

use std::sync::Arc;

use super::span::RedriveSpan;
use crate::clock::now;
use crate::config::Mask;
use crate::dlt::batch::plan::{OutgoingRecord, PlannedLetter};
use crate::dlt::batch::{BatchRequest, RedriveTarget};
use crate::dlt::{DltContext, DltTopics, Letter};
use crate::letter::event::{AuditStep, VERSION};
use crate::letter::redrive::RedriveHeaders;
use crate::letter::{AuditAction, AuditEvent, LetterState};
use crate::record::{Content, sha256};
use crate::telemetry::Tracer;

const MAX_TRACE_IDS: usize = 8;
const MAX_TRACE_ID_BYTES: usize = 256;
const MAX_FIX_BYTES: usize = 1024;

pub struct RecordBuilder<'a> {
    pub action: AuditAction,
    pub tracer: &'a Tracer,
    request: &'a BatchRequest,
    batch: &'a str,
    topics: Arc<DltTopics>,
    principal: Option<String>,
    fix_description: Option<String>,
}

impl<'a> RecordBuilder<'a> {
    pub fn new(context: &DltContext, request: &'a BatchRequest, batch: &'a str, tracer: &'a Tracer) -> Self {
        let fix = request.action.redrive().and_then(|options| options.fix.description());
        Self {
            action: request.action.audit_action(),
            tracer,
            request,
            batch,
            topics: context.topics.clone(),
            principal: context.cluster.settings().principal().map(String::from),
            fix_description: fix.map(|fix| fix[..fix.floor_char_boundary(MAX_FIX_BYTES)].into()),
        }
    }

    /// Returns an intent, or the result if nothing is to be sent.
    pub fn first_event(&self, letter: &Letter, planned: &PlannedLetter) -> AuditEvent {
        let metadata = &letter.metadata;
        let (step, state) = match planned.to_send() {
            Some(_) => (AuditStep::Intent, LetterState::Uncertain),
            None => (AuditStep::Done, self.action.state()),
        };
        let with_values = self.topics.audits_values(letter);
        let mask = letter.masking_route().and_then(|route| route.mask()).map(Mask::fingerprint);
        // An expression or a command may spell a value out.
        let hashed =
            |fix: &String| format!("{} sha256:{}", fix.split(' ').next().unwrap_or_default(), sha256(fix.as_bytes()));
        let fix = self
            .fix_description
            .as_ref()
            .map(|fix| if with_values && mask.is_none() { fix.clone() } else { hashed(fix) });
        let is_kept = |id: &String| id.len() <= MAX_TRACE_ID_BYTES && Some(&**id) != metadata.traceparent.as_deref();
        let event = AuditEvent {
            version: VERSION,
            action: self.action,
            step: Some(step),
            at: now(),
            operator: Some(self.request.operator.clone()),
            principal: self.principal.clone(),
            reason: self.request.reason.clone(),
            batch: Some(self.batch.into()),
            id: Some(letter.at.to_string()),
            parked_at: letter.parked_at(),
            after: planned.selected.last_event_offset,
            state: Some(state),
            new_id: planned.outgoing.as_ref().and_then(|outgoing| Some(outgoing.already_at.as_ref()?.to_string())),
            fix,
            mask,
            ..AuditEvent::default()
        };
        let redriven = planned.outgoing.as_ref().filter(|_| self.action == AuditAction::Redrive);
        let (before, after) = match redriven {
            Some(outgoing) => (outgoing.original.value(), outgoing.content().value()),
            None => (metadata.value.as_deref(), metadata.value.as_deref()),
        };
        let describe = |letter: &Letter| {
            let trace_ids = letter.trace_ids().filter(is_kept).take(MAX_TRACE_IDS).collect();
            AuditEvent { trace_ids, ..event }.about(&letter.metadata, with_values).with_change(
                before,
                after,
                with_values,
            )
        };
        let records = Vec::from_iter(redriven.into_iter().flat_map(|it| [&it.original, it.content()]));
        let Some(masker) = letter.masker_for_storage(&records) else { return describe(letter) };
        let event = letter.with_masked_by(&masker, describe);
        let sent = event.value_base64.as_ref().and_then(|_| masker.shown_value(records.last()?));
        let reason = event.reason.as_deref().map(|reason| masker.remark(reason));
        AuditEvent { reason, value_base64: sent.as_deref().map(AuditEvent::encoded_value), ..event }
    }

    /// A redriven record gets a header block and may get a span. A quarantined one is sent as it is stored.
    pub fn record_to_send(&self, letter: &Letter, outgoing: &OutgoingRecord) -> (Content, Option<RedriveSpan>) {
        let Some(options) = self.request.action.redrive() else { return (outgoing.original.clone(), None) };
        let span = RedriveSpan::of(letter, self.tracer);
        let traceparent = span.as_ref().map(RedriveSpan::traceparent);
        let is_own = letter.metadata.is_own || letter.route.is_some();
        let headers = RedriveHeaders {
            topic: &outgoing.topic,
            is_addressed: is_own && !matches!(options.target, RedriveTarget::Topic(_)),
            for_partition: outgoing.for_partition.as_deref(),
            batch: self.batch,
            operator: &self.request.operator,
            has_new_idempotency_key: options.new_idempotency_keys,
            traceparent: traceparent.as_deref().or(letter.metadata.traceparent.as_deref()),
        };
        (headers.record(&letter.metadata, outgoing.content()), span)
    }
}
