//! A record on its way back from a letter.

use super::block::{self, BlockBuilder, BlockKind, ParsedBlock};
use super::{LetterMetadata, PayloadLocation};
use crate::record::{Content, Millis};

pub struct RedriveHeaders<'a> {
    pub topic: &'a str,
    /// Only the group that parked it is meant. Without this, every route that reads the topic takes it.
    pub is_addressed: bool,
    pub batch: &'a str,
    pub operator: &'a str,
    pub traceparent: Option<&'a str>,
}

impl RedriveHeaders<'_> {
    pub fn record(&self, facts: &LetterMetadata, original: &Content) -> Content {
        let mut block = BlockBuilder::new(BlockKind::Redrive, self.topic);
        if let Some(origin) = facts.origin() {
            block.push_origin(&origin, false);
        }
        block.push_if_some(block::GROUP, facts.group.as_ref().filter(|_| self.is_addressed));
        block.push_if_some(block::TRACEPARENT, self.traceparent);
        block.push(block::REDRIVE, count(facts, original).saturating_add(1));
        block.push(block::REDRIVE_BATCH, self.batch);
        block.push(block::REDRIVE_OPERATOR, self.operator);
        match earlier_block(facts, original) {
            Some(earlier) => block.appended_to(original.key(), original.value(), earlier.others(original)),
            None => block.appended_to(original.key(), original.value(), original.headers()),
        }
    }
}

/// What tells one sending of a letter from any other.
#[derive(PartialEq, Eq, Hash)]
pub struct RedriveKey {
    pub batch: String,
    pub origin: String,
    /// It tells apart the records of a source that was recreated.
    pub produced_at: Option<Millis>,
    pub count: u32,
}

impl RedriveKey {
    /// Of a record that was redriven to that topic, with the group that it is for.
    pub fn of<'a>(topic: &str, record: &'a Content) -> Option<(Self, Option<&'a str>)> {
        let found =
            ParsedBlock::last_in(record).filter(|found| (found.kind, found.topic) == (BlockKind::Redrive, topic))?;
        let origin = [block::ORIGINAL_TOPIC, block::ORIGINAL_PARTITION, block::ORIGINAL_OFFSET];
        let origin = origin.map(|name| found.text(name).unwrap_or_default()).join(":");
        let (batch, count) = (found.text(block::REDRIVE_BATCH)?.into(), found.number(block::REDRIVE)?);
        Some((
            Self { batch, origin, produced_at: found.number(block::ORIGINAL_TIMESTAMP), count },
            found.text(block::GROUP),
        ))
    }
}

/// How often the record has been redriven.
pub fn count(facts: &LetterMetadata, original: &Content) -> u32 {
    earlier_block(facts, original).and_then(|found| found.number(block::REDRIVE)).unwrap_or(facts.redrives)
}

/// A letter that only points to its source has no block, but the record there may.
fn earlier_block<'a>(facts: &LetterMetadata, original: &'a Content) -> Option<ParsedBlock<'a>> {
    let source = facts.topic.as_deref().filter(|_| matches!(facts.elsewhere, PayloadLocation::Source))?;
    ParsedBlock::last_in(original).filter(|found| (found.kind, found.topic) == (BlockKind::Redrive, source))
}

/// For a redriven record, the offset at which it was first read.
pub fn first_offset(content: &Content) -> Option<i64> {
    ParsedBlock::last_in(content).filter(|found| found.kind == BlockKind::Redrive)?.number(block::ORIGINAL_OFFSET)
}
