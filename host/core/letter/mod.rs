//! What nixie writes to Kafka, and reads back. No I/O.

mod audit;
mod block;
mod dialect;
mod envelope;
pub mod event;
mod evidence;

#[cfg(test)]
mod foreign_tests;
mod forwarder;
mod metadata;
pub mod overflow;
mod read;
pub mod redrive;
mod restore;
#[cfg(test)]
mod tests;

use serde::Deserialize;

pub use event::{AuditAction, AuditEvent, LetterState};
pub use evidence::FailedRecord;
pub use metadata::{LetterMetadata, PayloadLocation};
pub use read::{ReadContext, may_have_block, read};
pub use restore::RestoredFailure;

use crate::record::{Content, Millis, Record};
use block::{BlockBuilder, BlockKind};
use overflow::OverflowPointer;

/// The most that a block adds to a record.
pub const EVIDENCE_ROOM: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Spring,
    Envelope,
}

/// A record that has not failed, as it goes to a retry topic to wait behind one that has.
pub fn follower_copy(record: &Record, group: &str, topic: &str) -> Content {
    let mut block = BlockBuilder::new(BlockKind::Retry, topic);
    block.push_origin(&record.origin, false);
    block.push(block::GROUP, group);
    block.push(block::ATTEMPTS, 0);
    block.push_if_some(block::TRACEPARENT, record.hop.as_ref().and_then(|hop| hop.traceparent.as_ref()));
    block.push_redrive(record.redrive.as_deref());
    block.push(block::INDEXED, true);
    let original = &record.content;
    block.appended_to(original.key(), original.value(), original.headers())
}

impl FailedRecord<'_> {
    /// The record as it goes to a retry topic.
    pub fn retry(&self, topic: &str, due_at: Millis) -> Content {
        let mut block = self.block(BlockKind::Retry, topic, Format::Text);
        block.push(block::DUE_AT, due_at);
        block.push(block::INDEXED, true);
        let original = &self.record.content;
        block.appended_to(original.key(), original.value(), original.headers())
    }

    /// The record as it is parked.
    pub fn letter(&self, topic: &str, format: Format) -> Content {
        let original = &self.record.content;
        let envelope = (format == Format::Envelope).then(|| self.envelope());
        let value = envelope.as_deref().or(original.value());
        self.block(BlockKind::Letter, topic, format).appended_to(original.key(), value, original.headers())
    }

    /// The letter of a record whose value, and perhaps also its key and headers, are on the overflow topic.
    pub fn overflow_letter(
        &self,
        topic: &str,
        format: Format,
        value: Option<&OverflowPointer>,
        head: Option<&OverflowPointer>,
    ) -> Content {
        let original = &self.record.content;
        let mut block = self.block(BlockKind::Letter, topic, format);
        overflow::point(&mut block, original, value, head);
        match head {
            None => block.appended_to(original.key(), None, original.headers()),
            Some(_) => block.appended_to(None, None, []),
        }
    }
}
