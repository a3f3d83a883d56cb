//! Reads a fetched record's retry or redrive block, if that is addressed to this route.

use super::block::{self, BlockKind, ParsedBlock};
use super::restore::parse_details;
use crate::record::{
    AttemptSummary, Class, ClassifiedFailure, Content, MAX_NAME_BYTES, Millis, Origin, PreviousHop, Record, Redrive,
    RetryState, Timestamp,
};

/// No message or backtrace that nixie writes is longer.
const MAX_TEXT_BYTES: usize = 8192;

/// Who reads a record, and from what.
pub struct ReadContext<'a> {
    pub group: &'a str,
    /// The number of the retry topic, or 0 for a source.
    pub retry_tier: usize,
    /// The longest that a record may wait on this topic.
    pub delay: Millis,
    pub now: Millis,
}

/// The record that was found at `here`, or `None` if it is addressed to another group.
///
/// A block that is not for this topic, or that cannot be read, is among the user's headers.
#[inline]
pub fn read(here: Origin, content: Content, context: &ReadContext) -> Option<Record> {
    let addressed =
        ParsedBlock::last_in(&content).filter(|found| found.kind != BlockKind::Letter && *found.topic == *here.topic);
    if let Some(found) = addressed {
        let is_believed = match found.text(block::GROUP) {
            Some(group) if group != context.group => return None,
            Some(_) => true,
            // A redrive that names no group is for every reader.
            None => found.kind == BlockKind::Redrive,
        };
        if is_believed && let Some(record) = with_retry_state(&here, &content, &found, context) {
            return Some(record);
        }
    }
    Some(Record::fresh(here, content))
}

/// With `false`, [`read`] would give the record as it is.
#[inline]
pub fn may_have_block(content: &Content<&[u8]>) -> bool {
    content.headers().any(|header| block::is_marker(&header))
}

fn with_retry_state(here: &Origin, content: &Content, found: &ParsedBlock, context: &ReadContext) -> Option<Record> {
    let is_topic_name = |name: &&str| name.len() <= MAX_NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_graphic());
    let log_append = found.text(block::TIMESTAMP_TYPE) == Some(block::LOG_APPEND_TIME);
    let recorded = || {
        Some(Origin {
            topic: found.text(block::ORIGINAL_TOPIC).filter(is_topic_name)?.into(),
            partition: found.number(block::ORIGINAL_PARTITION).filter(|partition| *partition >= 0)?,
            offset: found.number(block::ORIGINAL_OFFSET).filter(|offset| *offset >= 0)?,
            timestamp: found.number(block::ORIGINAL_TIMESTAMP).map(|millis| Timestamp { millis, log_append }),
        })
    };
    // Not every system's dead letter tells its origin.
    let origin = recorded().or_else(|| (found.kind == BlockKind::Redrive).then(|| here.clone()))?;
    let written_at = here.timestamp.map_or(context.now, |timestamp| timestamp.millis.min(context.now));
    let (retry_state, due_at) = if found.kind == BlockKind::Retry {
        let retry_state = RetryState {
            attempts: found.number(block::ATTEMPTS)?,
            retry_tier: context.retry_tier,
            // One in the future would keep the record from ever being parked.
            first_failure_at: found.number(block::FIRST_FAILURE_AT).map(|at: Millis| at.min(context.now)),
        };
        let latest = written_at.saturating_add(context.delay);
        (retry_state, found.number(block::DUE_AT).map(|due_at: Millis| due_at.min(latest)))
    } else {
        (RetryState::default(), None)
    };
    let name = |header| capped(found, header).map(String::from);
    let redrive = found.number(block::REDRIVE).map(|count| {
        Box::new(Redrive { count, batch: name(block::REDRIVE_BATCH), operator: name(block::REDRIVE_OPERATOR) })
    });

    let content = Content::new(content.key(), content.value(), found.others(content));
    let hop = Some(Box::new(PreviousHop {
        traceparent: name(block::TRACEPARENT),
        written_at,
        after: summary(found),
        failure: failure(found),
        is_indexed: found.bytes(block::INDEXED).is_some(),
    }));
    Some(Record { offset: here.offset, retry_state, due_at, redrive, hop, ..Record::fresh(origin, content) })
}

/// Describes the attempt that sent the record to a retry topic.
fn summary(found: &ParsedBlock) -> Option<AttemptSummary> {
    let class = Class::ALL.into_iter().find(|class| found.text(block::CLASS) == Some(class.name()))?;
    Some(AttemptSummary {
        attempt: found.number(block::ATTEMPTS).filter(|_| found.kind == BlockKind::Retry)?,
        processor: capped(found, block::PROCESSOR)?.into(),
        classifier: capped(found, block::CLASSIFIER).map(Into::into),
        failure: Some((class, capped(found, block::ERROR_TYPE).unwrap_or_default().into())),
    })
}

fn failure(found: &ParsedBlock) -> Option<Box<ClassifiedFailure>> {
    let mut classified = parse_details(found.bytes(block::DETAILS)?)?;
    let text = |header| found.text(header).map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned());
    classified.failure.error_type = capped(found, block::ERROR_TYPE).unwrap_or_default().into();
    classified.failure.message = text(block::MESSAGE).unwrap_or_default();
    classified.failure.backtrace = text(block::BACKTRACE);
    classified.processor = capped(found, block::PROCESSOR).unwrap_or_default().into();
    classified.classifier = capped(found, block::CLASSIFIER).map(Into::into);
    Some(Box::new(classified))
}

fn capped<'a>(found: &ParsedBlock<'a>, header: &str) -> Option<&'a str> {
    found.text(header).map(|text| &text[..text.floor_char_boundary(MAX_NAME_BYTES)])
}
