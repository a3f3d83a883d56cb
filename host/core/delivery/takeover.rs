//! A partition is assigned, and its waiting records are loaded before any of its records runs.

use super::Machine;
use super::offset_tracker::OffsetTracker;
use super::pending_record::weight;
use super::rebalance::Lifecycle;
use super::retry_progress::{RetryProgress, Times};
use super::waiting_index::{Entry, EntryId, queue_key};
use crate::checkpoint::{Recovered, RecoveryError, RecoveryRequest, StoredEntry};
use crate::record::{Millis, MonotonicTime, OffsetCommit, PartitionId, Record, TopicId};

pub struct Takeover {
    assignment: u64,
    pub began_at: MonotonicTime,
    /// What the source has given meanwhile. It counts against `max_pending`.
    deferred: Vec<SourceEvent>,
    /// Why the waiting records cannot be loaded. The partition is then held.
    pub error: Option<RecoveryError>,
}

pub enum SourceEvent {
    Fetched(Box<Record>),
    Advanced(i64),
    ReachedEnd(i64),
    Repositioned(i64),
    Recreated(Option<TopicId>),
}

impl Machine {
    pub fn assign(&mut self, id: PartitionId, commit: Option<OffsetCommit>, topic_id: Option<TopicId>) {
        self.remove_partitions(&[id]);
        let assignment = self.take_serial();
        let partition = self.partitions.get_or_default(id);
        partition.topic_id = topic_id;
        partition.start_offset = commit.as_ref().map_or(0, |commit| commit.offset);
        partition.taken_over_at = commit.as_ref().map(|_| self.clock.monotonic);
        partition.is_draining = self.lifecycle != Lifecycle::Running;
        partition.takeover =
            Some(Takeover { assignment, began_at: self.clock.monotonic, deferred: Vec::new(), error: None });
        let request = RecoveryRequest { partition: id, assignment, commit, topic_id };

        let commit = request.commit.as_ref();
        let outcome = match (commit.and_then(|commit| commit.pointer.as_ref()), &self.options.names) {
            (Some(pointer), _) if pointer.chain.is_none() => {
                Ok(Recovered { inbox_offset: pointer.inbox_offset, ..Recovered::default() })
            }
            (_, Some(_)) => return self.recovery_requests.push(request),
            (_, None) => match commit.and_then(|commit| commit.chain().zip(commit.waiting())) {
                Some((chain, waiting @ 1..)) => {
                    Err(RecoveryError::Missing { offset: chain.last, waiting, inbox_offset: 0 })
                }
                _ => Ok(Recovered::default()),
            },
        };
        // With no checkpoint topic there is nothing to go on from, so the partition is held whatever the policy.
        match outcome {
            Ok(recovered) => self.activate(request, recovered),
            Err(error) => self.hold_takeover(id, error),
        }
    }

    /// Answers one request of an [`Action::Recover`](super::Action). It returns a loss that is being passed over.
    pub fn recovered(
        &mut self,
        request: RecoveryRequest,
        outcome: Result<Recovered, RecoveryError>,
    ) -> Option<RecoveryError> {
        let takeover = self.partitions.get(request.partition)?.takeover.as_ref();
        takeover.filter(|takeover| takeover.assignment == request.assignment)?;
        match outcome {
            Ok(recovered) => self.activate(request, recovered),
            Err(error @ RecoveryError::Missing { inbox_offset, .. }) if self.options.passes_over_missing => {
                self.activate(request, Recovered { inbox_offset, needs_claim: true, ..Recovered::default() });
                return Some(error);
            }
            Err(error) => self.hold_takeover(request.partition, error),
        }
        None
    }

    pub(super) fn defer(&mut self, id: PartitionId, event: SourceEvent) {
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        if let SourceEvent::Fetched(record) = &event {
            partition.pending_bytes += weight(record);
            self.pending_bytes += weight(record);
        }
        partition.takeover.as_mut().expect("only a takeover defers").deferred.push(event);
    }

    pub(super) fn times(&self) -> Times {
        Times { clock: self.clock, closed_time: self.breaker.closed_time(self.now()) }
    }

    fn hold_takeover(&mut self, id: PartitionId, error: RecoveryError) {
        if let Some(takeover) = self.partitions.get_mut(id).and_then(|partition| partition.takeover.as_mut()) {
            takeover.error = Some(error);
        }
    }

    fn activate(&mut self, RecoveryRequest { partition: id, commit, .. }: RecoveryRequest, recovered: Recovered) {
        let mut keys = Vec::new();
        for (position, stored) in recovered.entries {
            let key = queue_key(self.policy.ordering, stored.key_hash, position);
            let entry = self.load_entry(stored);
            let partition = self.partitions.get_mut(id).expect("the partition is assigned");
            if partition.index.next_of(key).is_none() {
                keys.push(key);
            }
            if !position.is_of_source() {
                partition.last_rank = partition.last_rank.max(position.rank.min(i64::MAX / 2));
            }
            if position.is_of_source() && position.offset - recovered.base >= partition.start_offset {
                partition.unread_entries.insert(position.offset, entry.fingerprint);
            }
            partition.index.insert(EntryId { key, position }, entry);
        }
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        partition.index.take_changes();
        partition.base = recovered.base;
        partition.inbox_offset = recovered.inbox_offset;
        partition.migrated = recovered.migrated;
        partition.checkpoints.begin(commit.as_ref().map(|commit| commit.offset), recovered.needs_claim);
        let has_commit = commit.is_some();
        partition.offsets = OffsetTracker::new(settled_by_either(commit, recovered.source));
        // The waiting records need checkpoints even if the source cannot be read.
        if has_commit {
            partition.offsets.advance(partition.start_offset);
        }
        let takeover = partition.takeover.take().expect("only a takeover is activated");
        self.pending_bytes -= std::mem::take(&mut partition.pending_bytes);

        self.inbox.restart();
        self.check_aging_copies_soon();
        for key in keys {
            self.give_next_turn(id, key);
        }
        for event in takeover.deferred {
            match event {
                SourceEvent::Fetched(record) => self.fetched(id, *record),
                SourceEvent::Advanced(next) => self.advance(id, next),
                SourceEvent::ReachedEnd(next) => self.reached_end(id, next),
                SourceEvent::Repositioned(next) => self.repositioned(id, next),
                SourceEvent::Recreated(topic_id) => self.recreated(id, topic_id),
            }
        }
    }

    /// No stored time may lie in the future, and no wait may be longer than the config now allows.
    fn load_entry(&self, stored: StoredEntry) -> Entry {
        let past = |wall: Millis| self.clock.to_monotonic(wall).min(self.now());
        let copied_at = past(stored.copied_at);
        let progress = stored.progress.map(|stored| {
            let mut progress = RetryProgress::load(&stored, self.times(), self.calls_begun);
            let delay = usize::from(stored.delays_used).checked_sub(1).and_then(|index| self.policy.delays.get(index));
            let longest_wait = match delay {
                _ if stored.has_retry_after => self.policy.max_retry_after(),
                Some(delay) if !self.policy.doubles_waits => *delay,
                _ => self.policy.longest_delay(),
            };
            progress.due_at = progress.due_at.min(copied_at + longest_wait);
            Box::new(progress)
        });
        Entry {
            key_hash: stored.key_hash,
            fingerprint: stored.fingerprint,
            copy: stored.copy,
            copied_at,
            joined_at: past(stored.joined_at),
            progress,
            is_loaded: false,
            has_timer: false,
        }
    }
}

/// The checkpoint has every settled range, where the commit's metadata may have lost some. The commit may be newer.
fn settled_by_either(commit: Option<OffsetCommit>, checkpoint: Option<OffsetCommit>) -> Vec<std::ops::Range<i64>> {
    let Some(OffsetCommit { offset, mut settled, .. }) = commit else { return Vec::new() };
    if let Some(checkpoint) = checkpoint {
        settled.push(offset..checkpoint.offset);
        settled.extend(checkpoint.settled.into_iter().map(|range| range.start.max(offset)..range.end));
        settled.sort_by_key(|range| range.start);
    }
    OffsetCommit::new(offset, settled).settled
}
