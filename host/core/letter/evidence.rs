//! A failure, written out as headers.

use serde::Serialize;

use super::Format;
use super::block::{self, BlockBuilder, BlockKind};
use crate::record::Evidence;
use crate::record::{Class, Millis, Record};

/// A failed record with all that is known of it. Texts from plugins are capped when they leave the sandbox.
pub struct FailedRecord<'a> {
    pub record: &'a Record,
    pub evidence: &'a Evidence,
    pub group: &'a str,
    pub owner: Option<&'a str>,
    pub traceparent: String,
}

/// What the other headers leave out of the failure and the verdict.
#[derive(Serialize)]
pub(super) struct Details<'a> {
    hint: Option<Class>,
    retry_after_ms: Option<Millis>,
    details: &'a [(String, String)],
    verdict: Option<VerdictDetails<'a>>,
}

#[derive(Serialize)]
struct VerdictDetails<'a> {
    class: Class,
    retry_after_ms: Option<Millis>,
    destination: Option<&'a str>,
    details: &'a [(String, String)],
}

impl FailedRecord<'_> {
    pub(super) fn block<'t>(&self, kind: BlockKind, topic: &'t str, format: Format) -> BlockBuilder<'t> {
        let origin = &self.record.origin;
        let classified = &self.evidence.classified;
        let mut block = BlockBuilder::new(kind, topic);
        block.push_origin(origin, format == Format::Spring);
        block.push(block::GROUP, self.group);
        block.push(block::FAILED_BY, self.group);

        block.push(block::ERROR_TYPE, &classified.failure.error_type);
        block.push(block::MESSAGE, &classified.failure.message);
        block.push_if_some(block::BACKTRACE, classified.failure.backtrace.as_ref());
        block.push(block::ATTEMPTS, self.evidence.attempts);
        block.push(block::FIRST_FAILURE_AT, self.evidence.first_failure_at);
        block.push(block::CLASS, classified.class().name());
        block.push_if_some(block::OWNER, self.owner);
        block.push_bytes(block::DETAILS, json(&self.details()));
        block.push(block::PROCESSOR, &classified.processor);
        block.push_if_some(block::CLASSIFIER, classified.classifier.as_ref());
        block.push(block::TRACEPARENT, &self.traceparent);

        block.push_redrive(self.record.redrive.as_deref());
        if format == Format::Envelope {
            block.push(block::REASON, &classified.failure.error_type);
            block.push(block::SOURCE_OFFSET, origin.offset);
        }
        block
    }

    pub(super) fn details(&self) -> Details<'_> {
        let classified = &self.evidence.classified;
        Details {
            hint: classified.failure.hint,
            retry_after_ms: classified.failure.retry_after,
            details: &classified.failure.details,
            verdict: classified.verdict.as_ref().map(|verdict| VerdictDetails {
                class: verdict.class,
                retry_after_ms: verdict.retry_after,
                destination: verdict.destination.as_ref().map(|then| then.name()),
                details: &verdict.details,
            }),
        }
    }
}

pub(super) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data with text keys")
}
