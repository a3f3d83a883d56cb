//! Topics kept in memory, for a scanner that is used again and again. What does not fit is read from Kafka each time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};

use anyhow::Result;

use crate::dlt::DltContext;
use crate::kafka::{Tail, TopicLookup};
use crate::record::{Content, Origin};

const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct RecordCache {
    topics: BTreeMap<String, CachedTopic>,
}

/// This holds each partition from its start, up to where the tail stands.
struct CachedTopic {
    tail: Tail,
    partitions: Vec<VecDeque<(Origin, Content)>>,
    bytes: usize,
}

impl RecordCache {
    pub fn catch_up(&mut self, context: &DltContext, topic: &str) -> Result<()> {
        let cluster = &context.cluster;
        let earlier = self.topics.remove(topic);
        let TopicLookup::Topic(metadata) = cluster.topic(topic)? else { return Ok(()) };
        let logs = cluster.logs_of(topic, 0..metadata.partitions)?;
        let new = || CachedTopic { tail: context.tail(topic), partitions: Vec::new(), bytes: 0 };
        let mut cached = earlier.unwrap_or_else(new);
        if cached.tail.rewind_if_recreated(cluster, &logs) {
            cached.partitions = Vec::new();
            cached.bytes = 0;
        }
        let room = MAX_BYTES.saturating_sub(self.topics.values().map(|other| other.bytes).sum());
        cached.catch_up(&logs, room)?;
        self.topics.insert(topic.into(), cached);
        Ok(())
    }

    /// Gives `each` the cached records among the wanted offsets, and narrows `wanted` to the rest.
    pub fn read(
        &self,
        topic: &str,
        wanted: &mut [Range<i64>],
        mut each: impl FnMut(&Origin, &Content) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some(CachedTopic { tail, partitions, .. }) = self.topics.get(topic) else {
            return ControlFlow::Continue(());
        };
        for ((records, next), wanted) in partitions.iter().zip(tail.next()).zip(wanted) {
            let first = records.partition_point(|(at, _)| at.offset < wanted.start);
            let mut records = records.range(first..).take_while(|(at, _)| at.offset < wanted.end);
            records.try_for_each(|(at, stored)| each(at, stored))?;
            wanted.start = wanted.start.max(*next);
        }
        ControlFlow::Continue(())
    }
}

impl CachedTopic {
    fn catch_up(&mut self, logs: &[Range<i64>], room: usize) -> Result<()> {
        let size = |stored: &Content| stored.size() + size_of::<(Origin, Content)>();
        self.partitions.resize_with(logs.len(), VecDeque::new);
        for (records, log) in self.partitions.iter_mut().zip(logs) {
            let expired = records.partition_point(|(at, _)| at.offset < log.start);
            self.bytes -= records.drain(..expired).map(|(_, stored)| size(&stored)).sum::<usize>();
        }
        let read = self.tail.read(if self.bytes < room { logs } else { &[] }, |at, stored| {
            self.bytes += size(&stored);
            self.partitions[at.partition as usize].push_back((at, stored));
            if self.bytes < room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        self.tail.disconnect();
        read.map(drop)
    }
}
