//! A record on its way back from a dead letter.

use super::block::{self, BlockBuilder, BlockKind, ParsedBlock};
use super::{LetterMetadata, PayloadLocation};
use crate::record::{Content, Header, Millis};

/// `builtin:http` appends this header's value to the idempotency key.
const IDEMPOTENCY_SUFFIX: &[u8] = b"x-idempotency-suffix";

pub struct RedriveHeaders<'a> {
    pub topic: &'a str,
    /// The record is only for the group that parked it. Otherwise every route that reads the topic takes it.
    pub is_addressed: bool,
    /// On the checkpoint topic, this is the source partition whose owner is to take it, as `TOPIC:PARTITION`.
    pub for_partition: Option<&'a str>,
    pub batch: &'a str,
    pub operator: &'a str,
    pub traceparent: Option<&'a str>,
    pub has_new_idempotency_key: bool,
}

impl RedriveHeaders<'_> {
    pub fn record(&self, metadata: &LetterMetadata, original: &Content) -> Content {
        let mut block = BlockBuilder::new(BlockKind::Redrive, self.topic);
        if let Some(origin) = metadata.origin() {
            block.push_origin(&origin, false);
        }
        block.push_if_some(block::GROUP, metadata.group.as_ref().filter(|_| self.is_addressed));
        block.push_if_some(block::TRACEPARENT, self.traceparent);
        let number = count(metadata, original).saturating_add(1);
        block.push(block::REDRIVE, number);
        block.push(block::REDRIVE_BATCH, self.batch);
        block.push(block::REDRIVE_OPERATOR, self.operator);
        block.push_if_some(block::REDRIVE_FOR, self.for_partition);
        let mut headers = match earlier_block(metadata, original) {
            Some(earlier) => Vec::from_iter(earlier.others(original)),
            None => Vec::from_iter(original.headers()),
        };
        // It is outside the block, so that plugins see it and later redrives keep it.
        let suffix = format!("redrive-{number}");
        if self.has_new_idempotency_key {
            headers.retain(|header| header.name != IDEMPOTENCY_SUFFIX);
            headers.push(Header { name: IDEMPOTENCY_SUFFIX, value: Some(suffix.as_bytes()) });
        }
        block.appended_to(original.key(), original.value(), headers)
    }
}

/// This key tells one redrive of a dead letter from any other.
#[derive(PartialEq, Eq, Hash)]
pub struct RedriveKey {
    pub batch: String,
    pub origin: String,
    /// The timestamp tells apart the records of a source that was recreated.
    pub produced_at: Option<Millis>,
    pub count: u32,
}

impl RedriveKey {
    /// Reads the key of a record that was redriven to `topic`, and the group that the record is for.
    pub fn of<'a>(topic: &str, record: &'a Content) -> Option<(Self, Option<&'a str>)> {
        let found =
            ParsedBlock::last_in(record).filter(|found| (found.kind, found.topic) == (BlockKind::Redrive, topic))?;
        let origin = [block::ORIGINAL_TOPIC, block::ORIGINAL_PARTITION, block::ORIGINAL_OFFSET];
        let origin = origin.map(|name| found.text(name).unwrap_or_default()).join(":");
        let batch = found.text(block::REDRIVE_BATCH)?.into();
        let count = found.number(block::REDRIVE)?;
        Some((
            Self { batch, origin, produced_at: found.number(block::ORIGINAL_TIMESTAMP), count },
            found.text(block::GROUP),
        ))
    }
}

/// Returns the source partition that a record on the checkpoint topic was redriven for, as `TOPIC:PARTITION`.
pub fn addressee<'a>(topic: &str, record: &'a Content) -> Option<&'a str> {
    let found =
        ParsedBlock::last_in(record).filter(|found| (found.kind, found.topic) == (BlockKind::Redrive, topic))?;
    found.text(block::REDRIVE_FOR)
}

/// Returns how often the record has been redriven.
pub fn count(metadata: &LetterMetadata, original: &Content) -> u32 {
    earlier_block(metadata, original).and_then(|found| found.number(block::REDRIVE)).unwrap_or(metadata.redrives)
}

/// A dead letter that only points to its source has no block, but the record there may.
fn earlier_block<'a>(metadata: &LetterMetadata, original: &'a Content) -> Option<ParsedBlock<'a>> {
    let source = metadata.topic.as_deref().filter(|_| matches!(metadata.payload_location, PayloadLocation::Source))?;
    ParsedBlock::last_in(original).filter(|found| (found.kind, found.topic) == (BlockKind::Redrive, source))
}

/// Returns the offset at which a redriven record was first read.
pub fn first_offset(content: &Content) -> Option<i64> {
    ParsedBlock::last_in(content).filter(|found| found.kind == BlockKind::Redrive)?.number(block::ORIGINAL_OFFSET)
}
