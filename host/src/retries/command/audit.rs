//! The audit event of a command about one failing record.

use super::CommandRequest;
use crate::checkpoint::RetryAction;
use crate::clock::now;
use crate::config::Mask;
use crate::letter::event::{AuditStep, VERSION};
use crate::letter::{AuditAction, AuditEvent};
use crate::masking::masked_remark;
use crate::record::Content;
use crate::retries::{FailingRecord, RetryContext};

/// With a `refusal`, the event takes back an earlier one whose command Kafka did not store.
pub fn event(
    context: &RetryContext,
    request: &CommandRequest,
    record: &FailingRecord,
    refusal: Option<&str>,
) -> Content {
    let entry = &record.entry;
    let route = context.route(entry.partition);
    let origin = record.origin.as_ref();
    let event = AuditEvent {
        version: VERSION,
        action: match request.action {
            RetryAction::Now => AuditAction::RetryNow,
            RetryAction::GiveUp => AuditAction::GiveUp,
        },
        step: Some(if refusal.is_some() { AuditStep::Undone } else { AuditStep::Intent }),
        at: now(),
        operator: Some(request.operator.clone()),
        principal: context.cluster.settings().principal().map(String::from),
        reason: Some(masked_remark(route.mask(), &request.reason)),
        // Nothing else names a record that could not be read.
        id: origin.is_none().then(|| entry.location.to_string()),
        cause: refusal.map(String::from),
        consumer_group: Some(route.group().into()),
        original_topic: origin.map(|origin| origin.topic.to_string()),
        original_partition: origin.map(|origin| origin.partition),
        original_offset: origin.map(|origin| origin.offset),
        original_key: record.key.as_deref().map(|key| String::from_utf8_lossy(key).into()),
        original_timestamp: origin.and_then(|origin| Some(origin.timestamp?.millis)),
        class: record.class.map(|class| class.name().into()),
        error_type: record.error_type.clone(),
        error_message: record.message.clone(),
        retry_count: Some(entry.attempts),
        first_fail_ts: Some(entry.first_failure_at),
        redrives: record.redrives.unwrap_or(0),
        owner: route.owner.as_deref().map(String::from),
        processor: record.processor.clone(),
        classifier: record.classifier.clone(),
        traceparent: record.traceparent.clone(),
        trace_ids: record.trace_id.iter().cloned().collect(),
        mask: route.mask().map(Mask::fingerprint),
        ..AuditEvent::default()
    };
    event.retry_command_record(route.dead_letter.audit_values)
}
