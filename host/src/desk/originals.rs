//! The record that a letter stands for, with the parts that lie on other topics.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;

use super::{Desk, Id, Letter};
use crate::kafka::{Cluster, Tail, TopicLookup};
use crate::letter::PayloadLocation;
use crate::letter::overflow::{OverflowPointer, Pieces};
use crate::record::{Content, Origin, is_topic_name};

/// Above any record that librdkafka can fetch by default.
const MAX_SPILLED_BYTES: usize = 256 << 20;
const MAX_CONNECTIONS: usize = 16;

/// The inner error says why the record cannot be had, for this letter alone.
pub type Original = Result<Content, String>;

pub struct Originals {
    cluster: Arc<Cluster>,
    group: String,
    /// Letters mostly follow the order of what they point to.
    tails: HashMap<(Arc<str>, i32), Tail>,
}

impl Originals {
    pub fn new(desk: &Desk) -> Self {
        Self { cluster: desk.cluster.clone(), group: desk.reader_group().into(), tails: HashMap::new() }
    }

    /// Why the record cannot be had until the ACLs change.
    pub fn denial(&self, Letter { facts, .. }: &Letter) -> Result<Option<String>> {
        let topic = match &facts.elsewhere {
            PayloadLocation::Nowhere => None,
            PayloadLocation::Source => facts.origin().map(|origin| origin.topic).filter(|topic| is_topic_name(topic)),
            PayloadLocation::Overflow(spilled) => {
                spilled.iter().flatten().find_map(|it| it.at.parse().ok()).map(|at: Id| at.topic)
            }
        };
        let Some(topic) = topic else { return Ok(None) };
        let is_denied = matches!(self.cluster.topic(&topic)?, TopicLookup::Forbidden);
        Ok(is_denied.then(|| format!("its record is on `{topic}`; grant Read on that topic")))
    }

    pub fn of(&mut self, letter @ Letter { facts, .. }: &Letter) -> Result<Original> {
        if let Some(denial) = self.denial(letter)? {
            return Ok(Err(denial));
        }
        match &facts.elsewhere {
            _ if facts.flaw.is_some() => Ok(Err(format!("it is malformed: {}", facts.flaw.unwrap_or_default()))),
            PayloadLocation::Nowhere => {
                Ok(Ok(Content::new(facts.key.as_deref(), facts.value.as_deref(), facts.own_headers())))
            }
            PayloadLocation::Source => self.at_source(facts.origin()),
            PayloadLocation::Overflow(spilled) => {
                let mut fetch = |at: usize| spilled[at].as_ref().map(|spilled| self.spilled(spilled)).transpose();
                let (value, head) = (fetch(0)?, fetch(1)?);
                Ok(value.transpose().and_then(|value| match head.transpose()? {
                    None => Ok(Content::new(facts.key.as_deref(), value.as_deref(), facts.own_headers())),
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

    fn spilled(&mut self, OverflowPointer { at, length, sha256 }: &OverflowPointer) -> Result<Result<Vec<u8>, String>> {
        let Ok(first) = at.parse::<Id>() else { return Ok(Err("its overflow pointer is damaged".into())) };
        if *length > MAX_SPILLED_BYTES {
            return Ok(Err(format!("it has over 256 MiB, more than a command takes; read its chunks from {first}")));
        }
        let mut pieces = Pieces::new(*length);
        self.read_from(&first, |_, chunk| {
            if chunk.key() == Some(sha256.as_bytes()) { pieces.add(&chunk) } else { ControlFlow::Continue(()) }
        })?;
        Ok(pieces.whole(sha256).map_err(|cause| format!("on `{}`, {cause}", first.topic)))
    }

    /// It reads nothing if that record has expired.
    fn read_from(&mut self, first: &Id, each: impl FnMut(Origin, Content) -> ControlFlow<()>) -> Result<()> {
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
        let place = (first.topic.clone(), first.partition);
        let tail = self.tails.entry(place).or_insert_with(|| self.cluster.tail(&self.group, &first.topic));
        let wanted = (0..=first.partition).map(|at| if at == first.partition { first.offset..log.end } else { 0..0 });
        tail.seek(Vec::new());
        tail.read(&Vec::from_iter(wanted), each).map(drop)
    }
}
