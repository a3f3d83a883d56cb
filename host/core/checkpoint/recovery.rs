//! Loads the waiting records of source partitions, for their new owner or for `nixie retry list`.
//!
//! Usually the commit points to a chain. Kafka's reset tool, the expiry of offsets and an earlier release all leave a
//! commit with no pointer. Then the last checkpoint of the highest confirmed epoch counts, and the retry topics are
//! searched for records that an earlier release left there.

use std::collections::BTreeMap;

use super::format::{CheckpointBody, Link, PartitionState};
use super::{CopyLocation, LogRecord, Position, StoredEntry, StoredProgress, fingerprint, key_hash};
use crate::record::{Chain, Content, Millis, OffsetCommit, PartitionId, Record, TopicId};

/// The reads that a recovery needs. They may block.
pub trait Logs {
    type Error;

    /// Gives `each` the checkpoint topic's records from `from` to its end or through `last`. Returns where it stopped.
    fn read_checkpoints(
        &mut self,
        from: i64,
        last: Option<i64>,
        each: &mut dyn FnMut(i64, PartitionId, LogRecord),
    ) -> Result<i64, Self::Error>;

    /// Gives `each` the group's records on the retry topics that its commits there do not cover, each with the source
    /// partition that is to take it. Returns the partitions on which the group's commit covers some record.
    fn read_retry_topics(
        &mut self,
        each: &mut dyn FnMut(PartitionId, CopyLocation, Record),
    ) -> Result<Vec<CommittedRetryLog>, Self::Error>;
}

/// A partition of a retry topic that an earlier release has read and committed.
pub struct CommittedRetryLog {
    /// The index of a source that uses the topic.
    pub source: usize,
    /// The last record that the commit covers.
    pub last: CopyLocation,
}

#[derive(Debug, Clone)]
pub struct RecoveryRequest {
    pub partition: PartitionId,
    /// The machine's number for this assignment of the partition.
    pub assignment: u64,
    pub commit: Option<OffsetCommit>,
    pub topic_id: Option<TopicId>,
}

#[derive(Debug, Default)]
pub struct Recovered {
    pub entries: BTreeMap<Position, StoredEntry>,
    /// The checkpoint's own source position, if the commit points to it.
    pub source: Option<OffsetCommit>,
    pub base: i64,
    pub inbox_offset: i64,
    pub migrated: Vec<CopyLocation>,
    /// The checkpoint topic has state of this partition, which the new owner must supersede with a claim.
    pub needs_claim: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecoveryError {
    #[error("the checkpoint of {waiting} waiting records, at offset {offset}, is gone or damaged")]
    Missing {
        offset: i64,
        waiting: u64,
        /// An owner that passes over the loss reads its inbox from here.
        inbox_offset: i64,
    },
    #[error("a later release of nixie has written its checkpoint")]
    Newer,
}

/// What is known of one partition while the logs are read.
#[derive(Default)]
struct Search {
    has_pointer: bool,
    chain: Option<Chain>,
    /// With no pointer: the epoch and the sequence of `chain`.
    rank: Option<(i64, i64)>,
    waiting: u64,
    is_newer: bool,
    inbox_offset: i64,
    /// With no pointer: the redrives and commands that no confirmed checkpoint covers.
    unread_inbox: Vec<i64>,
    migrated: BTreeMap<(u8, i32), i64>,
    records: BTreeMap<i64, Content>,
    /// The records of an earlier release, each with its origin's offset.
    unindexed: Vec<(i64, StoredEntry)>,
}

pub type Recovery = (RecoveryRequest, Result<Recovered, RecoveryError>);

/// Reads the logs once for all the partitions. Each index is built only when the iterator comes to it.
pub fn recover<L: Logs>(
    requests: Vec<RecoveryRequest>,
    logs: &mut L,
    now: Millis,
) -> Result<impl Iterator<Item = Recovery> + use<L>, L::Error> {
    let mut searches = BTreeMap::from_iter(requests.iter().map(|request| (request.partition, Search::new(request))));
    if searches.values().any(|search| !search.has_pointer) {
        let end = logs.read_checkpoints(0, None, &mut |offset, partition, record| {
            if let Some(search) = searches.get_mut(&partition).filter(|search| !search.has_pointer) {
                search.look_for_last_checkpoint(offset, record);
            }
        })?;
        for search in searches.values_mut().filter(|search| !search.has_pointer) {
            search.inbox_offset = search.unread_inbox.first().copied().unwrap_or(end);
        }
        let committed = logs.read_retry_topics(&mut |partition, copy, record| {
            if let Some(search) = searches.get_mut(&partition).filter(|search| !search.has_pointer) {
                search.take_if_unindexed(copy, &record, now);
            }
        })?;
        // Those commits expire long before the records do, so a checkpoint must say that the records are done with.
        for (partition, search) in searches.iter_mut().filter(|(_, search)| !search.has_pointer) {
            search.note_migrated(&Vec::from_iter(
                committed.iter().filter(|it| it.source == partition.topic).map(|it| it.last),
            ));
        }
    }
    let chains = || searches.values().filter_map(|search| search.chain);
    if let Some(first) = chains().map(|chain| chain.first).min() {
        let last = chains().map(|chain| chain.last).max();
        logs.read_checkpoints(first, last, &mut |offset, partition, record| {
            if let Some(search) = searches.get_mut(&partition) {
                search.keep_if_in_chain(offset, record);
            }
        })?;
    }
    Ok(requests.into_iter().filter_map(move |request| {
        let outcome = searches.remove(&request.partition)?.finish(request.topic_id);
        Some((request, outcome))
    }))
}

impl Search {
    fn new(request: &RecoveryRequest) -> Self {
        let Some((commit, pointer)) = request.commit.as_ref().and_then(|it| Some((it, it.pointer.as_ref()?))) else {
            return Self::default();
        };
        let waiting = commit.waiting().unwrap_or(0);
        Self { has_pointer: true, chain: pointer.chain, waiting, inbox_offset: pointer.inbox_offset, ..Self::default() }
    }

    fn look_for_last_checkpoint(&mut self, offset: i64, record: LogRecord) {
        let content = match record {
            LogRecord::Checkpoint(content) => content,
            LogRecord::Redrive(_) | LogRecord::Command(_) => return self.unread_inbox.push(offset),
            LogRecord::NewerCheckpoint => return self.is_newer = true,
        };
        // A claim alone proves nothing: its writer may have been frozen, and no longer a member of the group.
        let Some((link @ Link { epoch: Some(epoch), sequence: 1.., is_complete: true, .. }, body)) =
            content.value().and_then(Link::decode)
        else {
            return;
        };
        let Some(state) = CheckpointBody::decode(body).and_then(|body| body.state) else { return };
        // Only the first checkpoints after a migration tell of it.
        self.note_migrated(&state.migrated);
        if Some((epoch, link.sequence)) <= self.rank {
            return;
        }
        self.rank = Some((epoch, link.sequence));
        self.chain = Some(Chain { first: link.first.unwrap_or(offset), last: offset });
        self.waiting = state.waiting;
        self.unread_inbox.retain(|unread| *unread >= state.inbox_offset);
    }

    fn note_migrated(&mut self, copies: &[CopyLocation]) {
        for copy in copies {
            let last = self.migrated.entry((copy.retry_tier, copy.partition)).or_insert(copy.offset);
            *last = copy.offset.max(*last);
        }
    }

    fn take_if_unindexed(&mut self, copy: CopyLocation, record: &Record, now: Millis) {
        let is_migrated =
            self.migrated.get(&(copy.retry_tier, copy.partition)).is_some_and(|last| copy.offset <= *last);
        if is_migrated || record.hop.as_ref().is_some_and(|hop| hop.is_indexed) {
            return;
        }
        self.note_migrated(&[copy]);
        let copied_at = record.hop.as_ref().map_or(now, |hop| hop.written_at);
        let state = record.retry_state;
        let progress = (state.attempts > 0).then(|| StoredProgress {
            attempts: state.attempts,
            failures: state.attempts,
            delays_used: copy.retry_tier,
            first_failure_at: state.first_failure_at.unwrap_or(copied_at),
            due_at: record.due_at.unwrap_or(now),
            ..StoredProgress::default()
        });
        let entry = StoredEntry {
            key_hash: key_hash(record.content.key()),
            fingerprint: fingerprint(record),
            copy,
            copied_at,
            joined_at: now,
            progress: progress.map(Box::new),
        };
        self.unindexed.push((record.origin.offset, entry));
    }

    fn keep_if_in_chain(&mut self, offset: i64, record: LogRecord) {
        if self.chain.is_some_and(|chain| (chain.first..=chain.last).contains(&offset)) {
            match record {
                LogRecord::Checkpoint(content) => drop(self.records.insert(offset, content)),
                LogRecord::NewerCheckpoint => self.is_newer = true,
                LogRecord::Redrive(_) | LogRecord::Command(_) => {}
            }
        }
    }

    fn finish(mut self, topic_id: Option<TopicId>) -> Result<Recovered, RecoveryError> {
        if self.is_newer {
            return Err(RecoveryError::Newer);
        }
        let needs_claim = self.chain.is_some() || !self.migrated.is_empty();
        let mut recovered = Recovered { inbox_offset: self.inbox_offset, needs_claim, ..Recovered::default() };
        match self.chain.map(|chain| (chain, self.replay(chain))) {
            Some((_, Some((entries, state)))) => {
                let is_same_topic = topic_id.zip(state.topic_id).is_none_or(|(now, then)| now == then);
                // The records of the old topic go before all of the new one's.
                let after_last = entries.last_key_value().map_or(0, |(position, _)| position.offset + 1);
                recovered.base = if is_same_topic { state.base } else { after_last };
                recovered.source = Some(state.source).filter(|_| self.has_pointer && is_same_topic);
                recovered.entries = entries;
                self.note_migrated(&state.migrated);
            }
            Some((chain, None)) if self.waiting > 0 => {
                return Err(RecoveryError::Missing {
                    offset: chain.last,
                    waiting: self.waiting,
                    inbox_offset: self.inbox_offset,
                });
            }
            _ => {}
        }
        // They go before everything else, in the order in which the source had them.
        self.unindexed.sort_by_key(|(origin_offset, _)| *origin_offset);
        let lowest_rank = recovered.entries.keys().map(|position| position.rank).fold(0, i64::min);
        let ranks = (1..).map(|distance| lowest_rank.saturating_sub(distance));
        let unindexed = ranks.zip(self.unindexed.into_iter().rev());
        recovered.entries.extend(unindexed.map(|(rank, (_, entry))| (Position { offset: 0, rank }, entry)));
        let location = |((retry_tier, partition), offset)| CopyLocation { retry_tier, partition, offset };
        recovered.migrated = self.migrated.into_iter().map(location).collect();
        Ok(recovered)
    }

    /// Returns `None` unless the chain is whole.
    fn replay(&self, chain: Chain) -> Option<(BTreeMap<Position, StoredEntry>, PartitionState)> {
        let mut bodies = Vec::new();
        let mut offset = chain.last;
        loop {
            let (link, body) = Link::decode(self.records.get(&offset)?.value()?)?;
            bodies.push(body);
            match link.parent {
                Some(parent) if parent < offset => offset = parent,
                None if offset == chain.first => break,
                _ => return None,
            }
        }
        let mut entries = BTreeMap::new();
        let mut state = None;
        for body in bodies.into_iter().rev() {
            let body = CheckpointBody::decode(body)?;
            for (position, entry) in body.changes {
                match entry {
                    Some(entry) => entries.insert(position, entry),
                    None => entries.remove(&position),
                };
            }
            state = body.state;
        }
        state.filter(|state| state.waiting == entries.len() as u64).map(|state| (entries, state))
    }
}
