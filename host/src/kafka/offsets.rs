//! Where a topic ends and where a group stands, seen from outside the group.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{ASK_AGAIN_AFTER, PATIENCE};
use super::raw::{self, Notice, Position, Queue};
use super::reporter::{self, Reporter};
use super::{Cluster, Found};
use crate::record::{Content, Origin};

const END_PATIENCE: Duration = Duration::from_secs(2);

/// A position that its partition's log no longer has.
#[derive(Debug, Clone)]
pub struct Gap {
    pub topic: String,
    pub partition: i32,
    pub position: i64,
    pub log: Range<i64>,
}

impl Gap {
    /// The commits of a topic that lie outside its logs.
    pub fn among(topic: &str, logs: &[Range<i64>], commits: &[Option<i64>]) -> Vec<Self> {
        let gap = |(partition, (log, commit)): (i32, (&Range<i64>, &Option<i64>))| {
            let position = commit.filter(|position| !(log.start..=log.end).contains(position))?;
            Some(Self { topic: topic.into(), partition, position, log: log.clone() })
        };
        (0..).zip(logs.iter().zip(commits)).filter_map(gap).collect()
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { topic, partition, position, log: Range { start, end } } = self;
        write!(formatter, "{topic}:{partition}: ")?;
        if position < start {
            write!(formatter, "offsets {position} to {} were deleted before they were read", start - 1)
        } else if position > end {
            write!(formatter, "offsets {end} to {} are gone, so the topic was recreated or truncated", position - 1)
        } else {
            write!(formatter, "the log was truncated at offset {position}")
        }
    }
}

/// Reads a group's commits without joining it.
pub struct Commits<'a> {
    group: &'a str,
    client: BaseConsumer<Reporter>,
}

impl Commits<'_> {
    /// One for each partition of the topic, in order.
    pub fn of(&self, topic: &str, partitions: usize) -> Result<Vec<Option<i64>>> {
        let commits = committed(&self.client, (0..partitions as i32).map(|partition| (topic, partition)));
        let failed =
            |code| anyhow!("cannot read the offsets of the group `{}`: {code}; {}", self.group, reporter::mend(code));
        let mut commits = commits.map_err(failed)?;
        commits.sort_by_key(|commit| commit.partition);
        Ok(commits.iter().map(|commit| Some(commit.offset).filter(|offset| *offset >= 0)).collect())
    }
}

impl Cluster {
    pub fn commits<'a>(&self, group: &'a str) -> Result<Commits<'a>> {
        Ok(Commits { group, client: self.settings.consumer(group).create_with_context(Reporter::quiet())? })
    }

    pub fn partitions(&self, topic: &str) -> Result<usize> {
        let Found::Topic(facts) = self.topic(topic)? else { bail!("the topic `{topic}` has gone; create it again") };
        Ok(facts.partitions as usize)
    }

    /// The offsets that each partition of the topic holds, in order.
    pub fn logs(&self, topic: &str) -> Result<Vec<Range<i64>>> {
        // A new partition has no leader at first.
        let deadline = Instant::now() + PATIENCE;
        let log = |partition| loop {
            match self.client.fetch_watermarks(topic, partition, PATIENCE) {
                Ok((start, end)) => break Ok(start..end),
                Err(error) if Instant::now() >= deadline => break Err(self.unreachable(reporter::code(&error))),
                Err(_) => std::thread::sleep(ASK_AGAIN_AFTER),
            }
        };
        (0..self.partitions(topic)? as i32).map(log).collect()
    }

    /// Where these partitions end, in order. `None` where it is not told.
    pub fn ends(&self, partitions: &[(&str, i32)]) -> Vec<Option<i64>> {
        let ask = |partitions: &[(&str, i32)]| {
            let mut wanted = list(partitions.iter().copied());
            wanted.set_all_offsets(Offset::End).ok()?;
            let told = raw::positions(&self.client.offsets_for_times(wanted, END_PATIENCE).ok()?);
            let is_known = |end: &&Position| end.error == RDKafkaErrorCode::NoError && end.offset >= 0;
            Some(told.iter().map(|end| Some(end).filter(is_known).map(|end| end.offset)).collect::<Vec<_>>())
        };
        // One partition with no leader fails the question for all.
        let ends = ask(partitions).unwrap_or_else(|| partitions.chunks(1).map(|one| ask(one)?.pop()?).collect());
        // Errors would pile up in its queue. A route's own clients report them.
        while self.client.poll(Duration::ZERO).is_some() {}
        ends
    }

    /// Gives `each` the records of these partitions, from these offsets to the end. It commits nothing.
    pub fn scan(
        &self,
        group: &str,
        topic: &str,
        starts: &[(i32, i64)],
        mut each: impl FnMut(Origin, Content) -> ControlFlow<()>,
    ) -> Result<()> {
        let (logs, mut partitions, mut ends) = (self.logs(topic)?, TopicPartitionList::new(), BTreeMap::new());
        for (partition, log) in (0..).zip(logs) {
            let start = starts.iter().find(|(wanted, _)| *wanted == partition).map(|(_, start)| log.start.max(*start));
            if let Some(start) = start.filter(|start| *start < log.end) {
                partitions.add_partition_offset(topic, partition, Offset::Offset(start))?;
                ends.insert(partition, log.end);
            }
        }
        if ends.is_empty() {
            return Ok(());
        }
        let client: BaseConsumer<_> = self.settings.consumer(group).create_with_context(Reporter::quiet())?;
        client.assign(&partitions)?;

        let (queue, mut moved_at) = (Queue::of_consumer(client.client()), Instant::now());
        while !ends.is_empty() {
            ensure!(moved_at.elapsed() < PATIENCE, "cannot read `{topic}` to its end; run `nixie check`");
            let Some(mut event) = queue.poll(ASK_AGAIN_AFTER) else { continue };
            let (partition, next) = match event.notice() {
                Notice::Record(raw::Message { partition, offset, timestamp, key, value, headers, .. }) => {
                    let origin = Origin { topic: topic.into(), partition, offset, timestamp };
                    if ends.get(&partition).is_some_and(|end| offset < *end)
                        && each(origin, Content::with_encoded_headers(key, value, headers)).is_break()
                    {
                        break;
                    }
                    (partition, offset + 1)
                }
                Notice::Error { code: RDKafkaErrorCode::PartitionEOF, at: Some(at), .. } => (at.partition, i64::MAX),
                Notice::Error { code: code @ RDKafkaErrorCode::TopicAuthorizationFailed, .. } => {
                    bail!("cannot read `{topic}`: {code}; grant Read on it");
                }
                _ => continue,
            };
            if ends.contains_key(&partition) {
                moved_at = Instant::now();
            }
            ends.retain(|open, end| *open != partition || next < *end);
        }
        Ok(())
    }
}

pub(super) fn committed<'a>(
    client: &BaseConsumer<Reporter>,
    partitions: impl Iterator<Item = (&'a str, i32)>,
) -> Result<Vec<Position>, RDKafkaErrorCode> {
    let list = client.committed_offsets(list(partitions), PATIENCE).map_err(|error| reporter::code(&error))?;
    let commits = raw::positions(&list);
    // An error must not pass for a partition with no commit.
    commits
        .iter()
        .find(|commit| commit.error != RDKafkaErrorCode::NoError)
        .map(|commit| commit.error)
        .map_or(Ok(commits), Err)
}

pub(super) fn list<'a>(partitions: impl Iterator<Item = (&'a str, i32)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, partition);
    }
    list
}
