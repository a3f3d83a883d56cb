//! Topics kept in memory, for a desk that is asked again and again. What does not fit is read from Kafka each time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};

use anyhow::Result;

use crate::kafka::{Cluster, Tail, TopicLookup};
use crate::record::{Content, Origin};

const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Copies {
    topics: BTreeMap<String, Copied>,
}

/// Each partition from its start, up to where the tail stands.
struct Copied {
    tail: Tail,
    partitions: Vec<VecDeque<(Origin, Content)>>,
    bytes: usize,
}

impl Copies {
    pub fn catch_up(&mut self, cluster: &Cluster, group: &str, topic: &str) -> Result<()> {
        let earlier = self.topics.remove(topic);
        let TopicLookup::Topic(facts) = cluster.topic(topic)? else { return Ok(()) };
        let logs = cluster.logs_of(topic, 0..facts.partitions)?;
        let new = || Copied { tail: cluster.tail(group, topic), partitions: Vec::new(), bytes: 0 };
        let mut copied = earlier.unwrap_or_else(new);
        if copied.tail.rewind_if_recreated(cluster, &logs) {
            (copied.partitions, copied.bytes) = (Vec::new(), 0);
        }
        let room = MAX_BYTES.saturating_sub(self.topics.values().map(|other| other.bytes).sum());
        copied.catch_up(&logs, room)?;
        self.topics.insert(topic.into(), copied);
        Ok(())
    }

    /// Gives `each` the start of these offsets of each partition, and narrows them to the rest.
    pub fn read(
        &self,
        topic: &str,
        wanted: &mut [Range<i64>],
        mut each: impl FnMut(&Origin, &Content) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some(Copied { tail, partitions, .. }) = self.topics.get(topic) else { return ControlFlow::Continue(()) };
        for ((records, next), wanted) in partitions.iter().zip(tail.next()).zip(wanted) {
            let first = records.partition_point(|(at, _)| at.offset < wanted.start);
            let mut records = records.range(first..).take_while(|(at, _)| at.offset < wanted.end);
            records.try_for_each(|(at, stored)| each(at, stored))?;
            wanted.start = wanted.start.max(*next);
        }
        ControlFlow::Continue(())
    }
}

impl Copied {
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
