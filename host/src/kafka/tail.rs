//! Reads a topic piece by piece, each record once. It joins no group and commits nothing.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::Cluster;
use super::client_builder::{ClientBuilder, ConsumerClient};
use super::cluster::{REQUEST_TIMEOUT, RETRY_BACKOFF};
use super::error_reporter::{self, ErrorReporter};
use super::raw::{self, Queue, QueueEvent};
use crate::record::{Content, Origin, TopicId};

/// To skip more records than this, a new connection is cheaper than reading past them.
const MAX_RECORDS_SKIPPED: i64 = 10_000;

pub struct Tail {
    pub topic: Arc<str>,
    id: Option<TopicId>,
    config: ClientBuilder,
    /// For each partition, all below this has been given out or passed over.
    next: Vec<i64>,
    connection: Option<Connection>,
}

struct Connection {
    client: ConsumerClient,
    /// For each partition that it fetches, the offset that comes next.
    positions: Vec<Option<i64>>,
}

impl Cluster {
    /// It connects when there is something to read.
    pub fn tail(&self, group: &str, topic: &str) -> Tail {
        let mut config = self.settings.consumer(group);
        // Retention may overtake it.
        config.set("auto.offset.reset", "earliest");
        Tail { topic: topic.into(), id: None, config, next: Vec::new(), connection: None }
    }
}

impl Tail {
    pub fn next(&self) -> &[i64] {
        &self.next
    }

    /// Reading goes on from these offsets, even if they are behind it.
    pub fn seek(&mut self, next: Vec<i64>) {
        self.next = next;
    }

    /// Goes back to the start, and says so, if these logs are of another topic than it has read under that name.
    pub fn rewind_if_recreated(&mut self, cluster: &Cluster, logs: &[Range<i64>]) -> bool {
        let id = logs.iter().any(|log| log.end > 0).then(|| cluster.topic_id(&self.topic)).flatten();
        let is_recreated = self.id.zip(id).is_some_and(|(old, new)| old != new)
            || logs.len() < self.next.len()
            || logs.iter().zip(&self.next).any(|(log, next)| log.end < *next);
        if is_recreated {
            self.id = None;
            self.next.clear();
            self.connection = None;
        }
        self.id = id.or(self.id);
        is_recreated
    }

    /// An idle connection would keep asking the broker.
    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Gives `each` what is new among these offsets of each partition, and tells whether it broke off.
    pub fn read(
        &mut self,
        wanted: &[Range<i64>],
        each: impl FnMut(Origin, Content) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        self.next.resize(self.next.len().max(wanted.len()), 0);
        self.next.iter_mut().zip(wanted).for_each(|(next, wanted)| *next = wanted.start.max(*next));
        let unfinished = Vec::from_iter((0..wanted.len()).filter(|at| self.next[*at] < wanted[*at].end));
        if unfinished.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        let is_near = |connection: &Connection| {
            let distance = |at: &usize| Some(self.next[*at] - (*connection.positions.get(*at)?)?);
            unfinished
                .iter()
                .all(|at| distance(at).is_some_and(|distance| (0..MAX_RECORDS_SKIPPED).contains(&distance)))
        };
        let mut connection = self.connection.take().filter(is_near).map_or_else(|| self.connect(&unfinished), Ok)?;
        let flow = self.poll(&mut connection, wanted, unfinished.len(), each)?;
        self.connection = Some(connection);
        Ok(flow)
    }

    fn connect(&self, partitions: &[usize]) -> Result<Connection> {
        let mut list = TopicPartitionList::new();
        let mut positions = vec![None; self.next.len()];
        for at in partitions.iter().copied() {
            list.add_partition_offset(&self.topic, at as i32, Offset::Offset(self.next[at]))?;
            positions[at] = Some(self.next[at]);
        }
        let client: ConsumerClient = self.config.build(ErrorReporter::quiet())?;
        client.assign(&list)?;
        Ok(Connection { client, positions })
    }

    fn poll(
        &mut self,
        Connection { client, positions }: &mut Connection,
        wanted: &[Range<i64>],
        mut unfinished: usize,
        mut each: impl FnMut(Origin, Content) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let topic = &self.topic;
        let queue = Queue::of_consumer(client.client());
        let mut idle_since = None;
        while unfinished > 0 {
            let mut event = queue.poll(RETRY_BACKOFF);
            let (partition, position, record) = match event.as_mut().map(|event| event.decode()) {
                Some(QueueEvent::Record(message)) => (message.partition, message.offset + 1, Some(message)),
                Some(QueueEvent::Error { code: RDKafkaErrorCode::PartitionEOF, at: Some(at), .. }) => {
                    (at.partition, at.offset, None)
                }
                Some(QueueEvent::Error { code: code @ RDKafkaErrorCode::TopicAuthorizationFailed, .. }) => {
                    bail!("cannot read `{topic}`: {code}; grant Read on it");
                }
                Some(QueueEvent::Error { code, reason, at: Some(at) })
                    if wanted.get(at.partition as usize).is_some_and(|wanted| at.offset < wanted.end)
                        && let Some(cause) = error_reporter::undecodable(code, &reason, &at) =>
                {
                    bail!("{cause}, or delete the records up to it");
                }
                _ => (-1, 0, None),
            };
            let at = partition as usize;
            if let Some(known) = positions.get_mut(at) {
                *known = Some(position);
            }
            // Passing over records to get to the wanted ones is progress too.
            if record.is_some() && wanted.get(at).is_some_and(|wanted| self.next[at] < wanted.end) {
                idle_since = None;
            }
            let Some(end) = wanted.get(at).map(|wanted| wanted.end).filter(|end| self.next[at] < position.min(*end))
            else {
                let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
                ensure!(
                    idle < REQUEST_TIMEOUT,
                    "cannot read `{topic}` to its end; check that its partitions have leaders"
                );
                continue;
            };
            self.next[at] = position.min(end);
            idle_since = None;
            unfinished -= usize::from(position >= end);
            if let Some(raw::Message { offset, timestamp, key, value, headers, .. }) =
                record.filter(|_| position <= end)
            {
                let origin = Origin { topic: topic.clone(), partition, offset, timestamp };
                if each(origin, Content::with_encoded_headers(key, value, headers)).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
