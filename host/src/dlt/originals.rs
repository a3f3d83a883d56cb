//! The record that a dead letter stands for, with the parts that lie on other topics.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;

use super::{DltContext, Letter, RecordId};
use crate::kafka::{Cluster, Tail, TopicLookup};
use crate::letter::PayloadLocation;
use crate::letter::overflow::{ChunkAssembler, OverflowPointer};
use crate::record::{Content, Origin, is_topic_name};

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
}

impl OriginalFetcher {
    pub fn new(context: &DltContext) -> Self {
        Self { cluster: context.cluster.clone(), group: context.topics.reader_group().into(), tails: HashMap::new() }
    }

    /// Says why the record is unavailable, if only a change of ACLs would help.
    pub fn denial(&self, Letter { metadata, .. }: &Letter) -> Result<Option<String>> {
        let topic = match &metadata.payload_location {
            PayloadLocation::Inline => None,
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
        if let Some(denial) = self.denial(letter)? {
            return Ok(Err(denial));
        }
        match &metadata.payload_location {
            _ if metadata.defect.is_some() => {
                Ok(Err(format!("it is malformed: {}", metadata.defect.unwrap_or_default())))
            }
            PayloadLocation::Inline => {
                Ok(Ok(Content::new(metadata.key.as_deref(), metadata.value.as_deref(), metadata.own_headers())))
            }
            PayloadLocation::Source => self.at_source(metadata.origin()),
            PayloadLocation::Overflow(pointers) => {
                let mut fetch = |at: usize| pointers[at].as_ref().map(|pointer| self.read_chunks(pointer)).transpose();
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

    fn at_source(&mut self, origin: Option<Origin>) -> Result<Original> {
        let Some(origin) = origin.filter(|origin| is_topic_name(&origin.topic)) else {
            return Ok(Err("it has neither the record nor its origin".into()));
        };
        let mut found = None;
        self.read_from(&(&origin).into(), |at, content| {
            found = (at.offset == origin.offset).then_some(content);
            ControlFlow::Break(())
        })?;
        Ok(found.ok_or_else(|| format!("it has no copy of the record, and {origin} is gone")))
    }

    fn read_chunks(
        &mut self,
        OverflowPointer { at, length, sha256 }: &OverflowPointer,
    ) -> Result<Result<Vec<u8>, String>> {
        let Ok(first) = at.parse::<RecordId>() else { return Ok(Err("its overflow pointer is damaged".into())) };
        if *length > MAX_OVERFLOW_BYTES {
            return Ok(Err(format!("it has over 256 MiB, more than a command takes; read its chunks from {first}")));
        }
        let mut assembler = ChunkAssembler::new(*length);
        self.read_from(&first, |_, chunk| {
            if chunk.key() == Some(sha256.as_bytes()) { assembler.add(&chunk) } else { ControlFlow::Continue(()) }
        })?;
        Ok(assembler.finish(sha256).map_err(|cause| format!("on `{}`, {cause}", first.topic)))
    }

    /// It reads nothing if that record has expired.
    fn read_from(&mut self, first: &RecordId, each: impl FnMut(Origin, Content) -> ControlFlow<()>) -> Result<()> {
        if let TopicLookup::Nothing | TopicLookup::Forbidden = self.cluster.topic(&first.topic)? {
            return Ok(());
        }
        let Some(log) = self.cluster.log(&first.topic, first.partition)?.filter(|log| log.contains(&first.offset))
        else {
            return Ok(());
        };
        if self.tails.len() >= MAX_CONNECTIONS {
            self.tails.clear();
        }
        let partition = (first.topic.clone(), first.partition);
        let tail = self.tails.entry(partition).or_insert_with(|| self.cluster.tail(&self.group, &first.topic));
        let wanted = (0..=first.partition).map(|at| if at == first.partition { first.offset..log.end } else { 0..0 });
        tail.seek(Vec::new());
        tail.read(&Vec::from_iter(wanted), each).map(drop)
    }
}
