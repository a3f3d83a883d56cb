//! Where a topic ends and where a group stands, seen from outside the group.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::client_builder::ConsumerClient;
use super::cluster::{REQUEST_TIMEOUT, RETRY_BACKOFF};
use super::error_reporter::{self, ErrorReporter};
use super::raw::{self, PartitionOffset, Queue, QueueEvent};
use super::{Cluster, TopicLookup};
use crate::clock::now;
use crate::control::Problem;
use crate::record::{Content, Millis, OffsetCommit, Origin};

/// This is twice a producer's default `transaction.timeout.ms`.
const TRANSACTION_OVERDUE_AFTER: Millis = 120_000;

const END_OFFSETS_TIMEOUT: Duration = Duration::from_secs(2);

/// A position that its partition's log no longer has.
#[derive(Debug, Clone)]
pub struct OffsetGap {
    pub topic: String,
    pub partition: i32,
    /// `None` means that it was a position in an earlier topic of that name.
    pub position: Option<i64>,
    pub log: Range<i64>,
}

impl OffsetGap {
    pub fn of_recreated(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition, position: None, log: 0..0 }
    }

    /// The commits of a topic that lie outside its logs.
    pub fn among(topic: &str, logs: &[Range<i64>], commits: &[Option<i64>]) -> Vec<Self> {
        let gap = |(partition, (log, commit)): (i32, (&Range<i64>, &Option<i64>))| {
            let position = commit.filter(|position| !(log.start..=log.end).contains(position))?;
            Some(Self { topic: topic.into(), partition, position: Some(position), log: log.clone() })
        };
        (0..).zip(logs.iter().zip(commits)).filter_map(gap).collect()
    }
}

impl fmt::Display for OffsetGap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { topic, partition, position, log: Range { start, end } } = self;
        write!(formatter, "{topic}:{partition}: ")?;
        let Some(position) = position else {
            return write!(formatter, "the topic was recreated, and what had not been read of the old one is gone");
        };
        if position < start {
            write!(formatter, "offsets {position} to {} were deleted before they were read", start - 1)
        } else if position > end {
            write!(formatter, "offsets {end} to {} are gone, so the topic was recreated or truncated", position - 1)
        } else {
            write!(formatter, "the log was truncated at offset {position}")
        }
    }
}

/// A consumer reads a partition only up to its first transaction that is neither committed nor aborted.
#[derive(Debug, Clone)]
pub struct OpenTransaction {
    pub topic: String,
    pub partition: i32,
    pub hidden: Range<i64>,
}

impl OpenTransaction {
    pub const FIX: &str =
        "wait until its producer ends it or it times out; if it hangs, abort it with kafka-transactions.sh";

    pub fn problem(&self) -> Problem {
        let cause = format!("the records from there on cannot be read; {}", Self::FIX);
        Problem { problem: Problem::OPEN_TRANSACTION.into(), record: Some(self.to_string()), cause }
    }
}

impl fmt::Display for OpenTransaction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.topic, self.partition, self.hidden.start)
    }
}

/// A group's commits, without joining it.
pub struct Commits<'a> {
    group: &'a str,
    client: ConsumerClient,
}

impl Commits<'_> {
    /// Returns the commit of each partition of the topic, in order.
    pub fn of(&self, topic: &str, partitions: usize) -> Result<Vec<Option<i64>>> {
        Ok(self.with_metadata(topic, partitions)?.into_iter().map(|commit| Some(commit?.offset)).collect())
    }

    pub fn with_metadata(&self, topic: &str, partitions: usize) -> Result<Vec<Option<OffsetCommit>>> {
        let commits =
            error_reporter::retrying(|| committed(&self.client, (0..partitions as i32).map(|index| (topic, index))));
        in_order(self.group, commits)
    }

    /// The broker refuses this while the group has members.
    pub fn set<'t>(&self, offsets: impl IntoIterator<Item = (&'t str, i32, i64)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (topic, partition, offset) in offsets {
            list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        }
        let answers = Queue::new(self.client.client());
        let code = match (answers.commit(&list), answers.poll(REQUEST_TIMEOUT).as_mut().map(|event| event.decode())) {
            (RDKafkaErrorCode::NoError, Some(QueueEvent::Committed(code, each))) => {
                each.iter().map(|one| one.error).find(|code| *code != RDKafkaErrorCode::NoError).unwrap_or(code)
            }
            (RDKafkaErrorCode::NoError, _) => RDKafkaErrorCode::OperationTimedOut,
            (code, _) => code,
        };
        match code {
            RDKafkaErrorCode::NoError => Ok(()),
            RDKafkaErrorCode::UnknownMemberId => bail!("the group `{}` has members; give them another", self.group),
            _ => bail!("cannot commit for the group `{}`: {code}; {}", self.group, error_reporter::fix(code)),
        }
    }
}

impl Cluster {
    pub fn commits<'a>(&self, group: &'a str) -> Result<Commits<'a>> {
        Ok(Commits { group, client: self.settings.consumer(group).build(ErrorReporter::quiet())? })
    }

    pub fn partitions(&self, topic: &str) -> Result<usize> {
        let TopicLookup::Topic(facts) = self.topic(topic)? else {
            bail!("the topic `{topic}` has gone; create it again")
        };
        Ok(facts.partitions as usize)
    }

    /// The offsets that each partition of the topic holds, in order.
    pub fn logs(&self, topic: &str) -> Result<Vec<Range<i64>>> {
        self.logs_of(topic, 0..self.partitions(topic)? as i32)
    }

    /// `None` if the topic has no such partition.
    pub fn log(&self, topic: &str, partition: i32) -> Result<Option<Range<i64>>> {
        let exists = (0..self.partitions(topic)? as i32).contains(&partition);
        Ok(exists.then(|| self.logs_of(topic, partition..partition + 1)).transpose()?.and_then(|mut logs| logs.pop()))
    }

    /// Returns the offsets that these partitions hold. They must exist.
    pub fn logs_of(&self, topic: &str, partitions: Range<i32>) -> Result<Vec<Range<i64>>> {
        self.logs_by(&self.client, topic, partitions)
    }

    fn logs_by(
        &self,
        client: &BaseConsumer<ErrorReporter>,
        topic: &str,
        partitions: Range<i32>,
    ) -> Result<Vec<Range<i64>>> {
        let partitions = Vec::from_iter(partitions.map(|partition| (topic, partition)));
        let ask =
            |edge| list_offsets(client, &partitions, edge, REQUEST_TIMEOUT)?.into_iter().collect::<Result<Vec<_>, _>>();
        // A new partition has no leader at first.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            match ask(Offset::Beginning).and_then(|starts| Ok(starts.into_iter().zip(ask(Offset::End)?))) {
                Ok(logs) => break Ok(logs.map(|(start, end)| start..end).collect()),
                Err(code) if Instant::now() >= deadline => break Err(self.unreachable(code)),
                Err(_) => std::thread::sleep(RETRY_BACKOFF),
            }
        }
    }

    /// Where these partitions end, in order, behind any open transaction. An end is `None` if the broker does not give it.
    pub fn ends(&self, partitions: &[(&str, i32)]) -> Vec<Option<i64>> {
        let Ok(client) = self.uncommitted() else { return vec![None; partitions.len()] };
        let ask = |partitions: &[(&str, i32)]| {
            let ends = list_offsets(client, partitions, Offset::End, END_OFFSETS_TIMEOUT).ok()?;
            Some(Vec::from_iter(ends.into_iter().map(Result::ok)))
        };
        // One partition with no leader fails the request for all.
        let ends = ask(partitions).unwrap_or_else(|| partitions.chunks(1).map(|one| ask(one)?.pop()?).collect());
        forget_errors(client);
        ends
    }

    /// The offsets that can be read of each partition, and where open transactions hide more.
    pub fn logs_and_hidden(&self, topic: &str) -> Result<(Vec<Range<i64>>, Vec<OpenTransaction>)> {
        // This is asked first, so that a record which comes between the two requests is not taken for a hidden one.
        let written = self.written_logs(topic)?;
        let logs = self.logs_of(topic, 0..written.len() as i32)?;
        let hidden = (0..).zip(logs.iter().zip(written)).filter(|(_, (log, written))| log.end < written.end);
        let hidden = hidden.map(|(partition, (log, written))| OpenTransaction {
            topic: topic.into(),
            partition,
            hidden: log.end..written.end,
        });
        let hidden = hidden.collect();
        Ok((logs, hidden))
    }

    /// A transactional producer nearly always has one open, so only an old one is a fault. Its age is its records'.
    pub fn is_overdue(&self, OpenTransaction { topic, partition, hidden }: &OpenTransaction) -> Result<bool> {
        let mut wanted = list([(topic.as_str(), *partition)].into_iter());
        wanted.set_all_offsets(Offset::Offset(now() - TRANSACTION_OVERDUE_AFTER))?;
        let answer = self.uncommitted()?.offsets_for_times(wanted, REQUEST_TIMEOUT);
        let answer = answer.map_err(|error| self.unreachable(error_reporter::code(&error)))?;
        // The offset is negative if no record is that young.
        Ok(raw::positions(&answer).iter().any(|first_young| !(0..=hidden.start).contains(&first_young.offset)))
    }

    /// The offsets that each partition of the topic holds, with those behind an open transaction.
    pub fn written_logs(&self, topic: &str) -> Result<Vec<Range<i64>>> {
        let (client, partitions) = (self.uncommitted()?, 0..self.partitions(topic)? as i32);
        // The topic may have grown since this client last asked.
        client
            .fetch_metadata(Some(topic), REQUEST_TIMEOUT)
            .map_err(|error| self.unreachable(error_reporter::code(&error)))?;
        let written = self.logs_by(client, topic, partitions);
        forget_errors(client);
        forget_errors(&self.client);
        written
    }

    fn uncommitted(&self) -> Result<&ConsumerClient> {
        if let Some(client) = self.uncommitted.get() {
            return Ok(client);
        }
        let mut config = self.settings.admin();
        let client = config.set("isolation.level", "read_uncommitted").build(ErrorReporter::quiet())?;
        Ok(self.uncommitted.get_or_init(|| client))
    }

    /// Gives `each` the records of these partitions, from these offsets to the end. It commits nothing.
    pub fn scan(
        &self,
        group: &str,
        topic: &str,
        starts: &[(i32, i64)],
        each: impl FnMut(Origin, Content) -> ControlFlow<()>,
    ) -> Result<()> {
        let wanted = |(partition, log): (i32, Range<i64>)| {
            starts
                .iter()
                .find(|(wanted, _)| *wanted == partition)
                .map_or(0..0, |(_, start)| log.start.max(*start)..log.end)
        };
        self.tail(group, topic).read(&Vec::from_iter((0..).zip(self.logs(topic)?).map(wanted)), each).map(drop)
    }
}

/// Errors would pile up in the client's queue. A route's own clients report them.
fn forget_errors(client: &BaseConsumer<ErrorReporter>) {
    while client.poll(Duration::ZERO).is_some() {}
}

/// The beginning or the end of each partition, with one request for each broker.
fn list_offsets(
    client: &BaseConsumer<ErrorReporter>,
    partitions: &[(&str, i32)],
    edge: Offset,
    timeout: Duration,
) -> Result<Vec<Result<i64, RDKafkaErrorCode>>, RDKafkaErrorCode> {
    let mut wanted = list(partitions.iter().copied());
    let answer = wanted.set_all_offsets(edge).and_then(|()| client.offsets_for_times(wanted, timeout));
    let offset = |answer: PartitionOffset| match answer.error {
        RDKafkaErrorCode::NoError if answer.offset >= 0 => Ok(answer.offset),
        RDKafkaErrorCode::NoError => Err(RDKafkaErrorCode::LeaderNotAvailable),
        code => Err(code),
    };
    Ok(raw::positions(&answer.map_err(|error| error_reporter::code(&error))?).into_iter().map(offset).collect())
}

pub(super) fn in_order(
    group: &str,
    commits: Result<Vec<PartitionOffset>, RDKafkaErrorCode>,
) -> Result<Vec<Option<OffsetCommit>>> {
    let failed =
        |code| anyhow!("cannot read the offsets of the group `{group}`: {code}; {}", error_reporter::fix(code));
    let mut commits = commits.map_err(failed)?;
    commits.sort_by_key(|commit| commit.partition);
    Ok(commits.iter().map(|it| (it.offset >= 0).then(|| OffsetCommit::from_commit(it.offset, &it.metadata))).collect())
}

pub(super) fn committed<'a>(
    client: &BaseConsumer<ErrorReporter>,
    partitions: impl Iterator<Item = (&'a str, i32)>,
) -> Result<Vec<PartitionOffset>, RDKafkaErrorCode> {
    let list =
        client.committed_offsets(list(partitions), REQUEST_TIMEOUT).map_err(|error| error_reporter::code(&error))?;
    without_errors(raw::positions(&list))
}

/// An error must not pass for a partition with no commit.
pub(super) fn without_errors(commits: Vec<PartitionOffset>) -> Result<Vec<PartitionOffset>, RDKafkaErrorCode> {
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
