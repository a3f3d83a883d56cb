//! The record that a dead letter stands for, with the parts that lie on other topics.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::Result;

use super::letter::LetterKind;
use super::{DltContext, Letter, RecordId};
use crate::kafka::{Cluster, Tail, TopicLookup};
use crate::letter::overflow::{ChunkAssembler, OverflowPointer};
use crate::letter::{AuditEvent, LetterMetadata, PayloadLocation};
use crate::masking::MASKED;
use crate::record::{Content, Origin, is_topic_name, sha256};

/// This is above any record that librdkafka can fetch by default.
const MAX_OVERFLOW_BYTES: usize = 256 << 20;
const MAX_CONNECTIONS: usize = 16;

/// The error says why this one dead letter's record is unavailable. It is shown and archived as its `problem`.
pub type Original = Result<Content, String>;

pub struct OriginalFetcher {
    cluster: Arc<Cluster>,
    group: String,
    /// Connections are kept, since dead letters mostly come in the order of what they point to.
    tails: HashMap<(Arc<str>, i32), Tail>,
    /// The last record that was fetched had its headers only on its source, where it can no longer be read.
    pub(super) lacks_headers: bool,
}

impl OriginalFetcher {
    pub fn new(context: &DltContext) -> Self {
        Self {
            cluster: context.cluster.clone(),
            group: context.topics.reader_group().into(),
            tails: HashMap::new(),
            lacks_headers: false,
        }
    }

    /// Says why the record is unavailable, if only a change of ACLs would help.
    pub fn denial(&self, Letter { metadata, kind, .. }: &Letter) -> Result<Option<String>> {
        let topic = match &metadata.payload_location {
            _ if matches!(kind, LetterKind::Archived(_)) => None,
            PayloadLocation::Inline => None,
            PayloadLocation::Source if has_copy(metadata) => None,
            PayloadLocation::Source => {
                metadata.origin().map(|origin| origin.topic).filter(|topic| is_topic_name(topic))
            }
            PayloadLocation::Overflow(pointers) => {
                pointers.iter().flatten().find_map(|it| it.at.parse().ok()).map(|at: RecordId| at.topic)
            }
        };
        let Some(topic) = topic else { return Ok(None) };
        let is_denied = matches!(self.cluster.topic(&topic)?, TopicLookup::Forbidden);
        Ok(is_denied.then(|| format!("its record is on `{topic}`; grant Read on that topic")))
    }

    pub fn fetch(&mut self, letter @ Letter { metadata, .. }: &Letter) -> Result<Original> {
        self.lacks_headers = false;
        if let Some(denial) = self.denial(letter)? {
            return Ok(Err(denial));
        }
        match &metadata.payload_location {
            _ if metadata.defect.is_some() => {
                Ok(Err(format!("it is malformed: {}", metadata.defect.unwrap_or_default())))
            }
            _ if let LetterKind::Archived(facts) = letter.kind => {
                Ok(facts.problem.clone().map_or_else(|| Ok(inline(metadata)), Err))
            }
            PayloadLocation::Inline => Ok(Ok(inline(metadata))),
            PayloadLocation::Source if has_copy(metadata) => {
                let is_same = |found: &Content| {
                    (found.key(), found.value()) == (metadata.key.as_deref(), metadata.value.as_deref())
                };
                let found = self.at_source(metadata.origin())?.ok().map(|(_, found)| found).filter(is_same);
                self.lacks_headers = found.is_none();
                Ok(Ok(found.unwrap_or_else(|| inline(metadata))))
            }
            PayloadLocation::Source => Ok(self.at_source(metadata.origin())?.map(|(_, found)| found)),
            PayloadLocation::Overflow(pointers) => {
                let mut fetch =
                    |at: usize| pointers[at].as_ref().map(|pointer| self.read_chunks(pointer, |_, _| ())).transpose();
                let value = fetch(0)?;
                let head = fetch(1)?;
                Ok(value.transpose().and_then(|value| match head.transpose()? {
                    None => Ok(Content::new(metadata.key.as_deref(), value.as_deref(), metadata.own_headers())),
                    Some(head) => Content::with_encoded_key_and_headers(&head, value.as_deref())
                        .ok_or_else(|| "its overflow is damaged".into()),
                }))
            }
        }
    }

    /// As [`Self::fetch`], but a skipped record is whole too, and not only the start that its event holds.
    pub fn fetch_whole(&mut self, letter: &Letter) -> Result<Original> {
        let LetterKind::Skip(event) = letter.kind else { return self.fetch(letter) };
        let metadata = &letter.metadata;
        let is_its_value = |value: Option<&[u8]>| value.map(sha256) == event.value_sha256;
        let at_source = self.at_source(metadata.origin())?.ok();
        // The source may have been recreated since.
        let at_source = at_source.filter(|(at, _)| at.timestamp.map(|it| it.millis) == event.original_timestamp);
        self.lacks_headers = at_source.is_none();
        Ok(match at_source {
            Some((_, found)) if is_its_value(found.value()) => Ok(found),
            // A redrive has changed the value before it was skipped.
            Some((_, found)) if is_its_value(metadata.value.as_deref()) => {
                Ok(Content::new(found.key(), metadata.value.as_deref(), found.headers()))
            }
            None if is_its_value(metadata.value.as_deref()) && has_exact_key(event) => Ok(inline(metadata)),
            _ => Err("its source no longer has the record, and its audit event does not contain all of it".into()),
        })
    }

    /// Gives `each` the chunks that an overflowed dead letter points to, as they are stored, with their place.
    pub(super) fn each_chunk(&mut self, letter: &Letter, mut each: impl FnMut(&Origin, &Content)) -> Result<()> {
        let PayloadLocation::Overflow(pointers) = &letter.metadata.payload_location else { return Ok(()) };
        for pointer in pointers.iter().flatten() {
            // A damaged pointer may lead to any records, so only those that match its digest are chunks.
            if self.read_chunks(pointer, |_, _| ())?.is_ok() {
                self.read_chunks(pointer, &mut each).map(drop)?;
            }
        }
        Ok(())
    }

    fn at_source(&mut self, origin: Option<Origin>) -> Result<Result<(Origin, Content), String>> {
        let Some(origin) = origin.filter(|origin| is_topic_name(&origin.topic)) else {
            return Ok(Err("it has neither the record nor its origin".into()));
        };
        let mut found = None;
        self.read_from(&(&origin).into(), false, |at, content| {
            found = (at.offset == origin.offset).then_some((at, content));
            ControlFlow::Break(())
        })?;
        Ok(found.ok_or_else(|| format!("it has no copy of the record, and {origin} is gone")))
    }

    fn read_chunks(
        &mut self,
        OverflowPointer { at, length, sha256 }: &OverflowPointer,
        mut each: impl FnMut(&Origin, &Content),
    ) -> Result<Result<Vec<u8>, String>> {
        let Ok(first) = at.parse::<RecordId>() else { return Ok(Err("its overflow pointer is damaged".into())) };
        if *length > MAX_OVERFLOW_BYTES {
            return Ok(Err(format!("it has over 256 MiB, more than a command takes; read its chunks from {first}")));
        }
        let mut assembler = ChunkAssembler::new(*length);
        // A quarantine writes the chunks again, so they may be there after the first ones have expired.
        self.read_from(&first, true, |at, chunk| {
            if chunk.key() != Some(sha256.as_bytes()) {
                return ControlFlow::Continue(());
            }
            each(&at, &chunk);
            assembler.add(&chunk)
        })?;
        Ok(assembler.finish(sha256).map_err(|cause| format!("on `{}`, {cause}", first.topic)))
    }

    /// If that record has expired, it reads nothing, or with `or_later` all that is left.
    fn read_from(
        &mut self,
        first: &RecordId,
        or_later: bool,
        each: impl FnMut(Origin, Content) -> ControlFlow<()>,
    ) -> Result<()> {
        if let TopicLookup::Nothing | TopicLookup::Forbidden = self.cluster.topic(&first.topic)? {
            return Ok(());
        }
        let has_it = |log: &Range<i64>| log.contains(&first.offset) || (or_later && first.offset < log.start);
        let Some(log) = self.cluster.log(&first.topic, first.partition)?.filter(has_it) else { return Ok(()) };
        if self.tails.len() >= MAX_CONNECTIONS {
            self.tails.clear();
        }
        let partition = (first.topic.clone(), first.partition);
        let tail = self.tails.entry(partition).or_insert_with(|| self.cluster.tail(&self.group, &first.topic));
        let wanted = (0..=first.partition)
            .map(|at| if at == first.partition { first.offset.max(log.start)..log.end } else { 0..0 });
        tail.seek(Vec::new());
        tail.read(&Vec::from_iter(wanted), each).map(drop)
    }
}

pub(super) fn inline(metadata: &LetterMetadata) -> Content {
    Content::new(metadata.key.as_deref(), metadata.value.as_deref(), metadata.own_headers())
}

fn has_copy(metadata: &LetterMetadata) -> bool {
    metadata.key.is_some() || metadata.value.is_some()
}

/// An event has a key as text and only its start, and with `audit_values = false` neither a key nor a value.
fn has_exact_key(event: &AuditEvent) -> bool {
    match &event.original_key {
        Some(key) if event.mask.is_some() && key.contains(MASKED) => false,
        Some(key) => key.len() < AuditEvent::MAX_KEY_BYTES && !key.contains(char::REPLACEMENT_CHARACTER),
        None => event.value_base64.is_some(),
    }
}
