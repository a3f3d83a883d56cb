//! Takes in the redrives and the commands that others append to the checkpoint topic.
//!
//! A partition's offset in that topic goes into its checkpoints and commits, so each is taken in once.

use std::sync::Arc;

use super::waiting_index::{Entry, EntryId, ordered_queue_key, queue_key};
use super::{Action, Machine};
use crate::checkpoint::{CopyLocation, Link, LogRecord, Position, RetryAction, RetryCommand, fingerprint, key_hash};
use crate::record::{MonotonicTime, PartitionId, Record};

const MAX_WAITING_REDRIVES: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct InboxReader {
    /// The offset that the driver tells next, unless the topic has been recreated.
    next: Option<i64>,
    must_restart: bool,
    /// This leaves out snapshots, or each would call for the next.
    pub bytes_seen: usize,
}

impl InboxReader {
    pub fn restart(&mut self) {
        self.must_restart = true;
    }
}

impl Machine {
    #[inline]
    pub(super) fn follow_inbox(&mut self) -> Option<Action> {
        if !std::mem::take(&mut self.inbox.must_restart) || self.options.names.is_none() {
            return None;
        }
        let active = self.partitions.iter().filter(|(_, partition)| partition.is_active());
        let from = active.map(|(_, partition)| partition.inbox_offset).min()?;
        self.inbox.next = Some(from);
        Some(Action::FollowInbox { from })
    }

    /// Redrives have a limit of their own, so that a command still gets through when the index is full.
    pub fn wants_inbox(&self) -> bool {
        let on_checkpoint_topic = self.partitions.iter().filter_map(|(_, it)| it.index.by_retry_tier().first());
        on_checkpoint_topic.sum::<u64>() < MAX_WAITING_REDRIVES
    }

    /// Tells the next record of the checkpoint topic, which may be for no partition of this route.
    pub fn inbox_record(&mut self, offset: i64, record: Option<(PartitionId, LogRecord)>) {
        if !self.is_inbox_at(offset) {
            return;
        }
        if let Some((id, record)) = record {
            self.inbox.bytes_seen += match &record {
                LogRecord::Checkpoint(content) => match content.value().and_then(Link::decode) {
                    Some((link, _)) if link.is_snapshot => 0,
                    _ => content.size(),
                },
                LogRecord::Redrive(record) => record.content.size(),
                LogRecord::Command(_) | LogRecord::NewerCheckpoint => 0,
            };
            if self.partitions.get(id).is_some_and(|it| it.is_active() && it.inbox_offset <= offset) {
                self.take_in(id, offset, record);
            }
        }
        self.advance_inbox(offset + 1);
    }

    /// The checkpoint topic ends at `next`.
    pub fn inbox_end(&mut self, next: i64) {
        if self.is_inbox_at(next) {
            // A partition may have come with an offset in an earlier topic of this name.
            self.rewind_inbox(next);
            self.advance_inbox(next);
        }
    }

    fn advance_inbox(&mut self, next: i64) {
        self.inbox.next = Some(next);
        for (_, partition) in self.partitions.iter_mut().filter(|(_, partition)| partition.is_active()) {
            partition.inbox_offset = partition.inbox_offset.max(next);
        }
    }

    /// The reader goes back only if the topic was recreated or truncated.
    fn is_inbox_at(&mut self, offset: i64) -> bool {
        if !self.inbox.must_restart && Some(offset) < self.inbox.next {
            self.rewind_inbox(offset);
        }
        !self.inbox.must_restart
    }

    /// What lay at `offset` and beyond is gone, and the last checkpoints may be among it.
    fn rewind_inbox(&mut self, offset: i64) {
        for (_, partition) in
            self.partitions.iter_mut().filter(|(_, it)| it.takeover.is_none() && it.inbox_offset > offset)
        {
            partition.inbox_offset = offset;
            partition.checkpoints.start_over(false);
        }
    }

    fn take_in(&mut self, id: PartitionId, offset: i64, record: LogRecord) {
        let writer = &mut self.partitions.get_mut(id).expect("the partition is assigned").checkpoints;
        match record {
            // A commit that landed late has hidden an earlier owner's chain. It must not be found after a reset.
            LogRecord::Checkpoint(_) => writer.is_forced |= !writer.has_chain() && Some(offset) > writer.last_offset,
            LogRecord::NewerCheckpoint => {}
            LogRecord::Redrive(record) => self.admit_redrive(id, offset, record),
            LogRecord::Command(command) => {
                // If the pointer is erased, only a checkpoint can say that the command has been carried out.
                writer.is_forced = true;
                self.carry_out(id, command);
            }
        }
    }

    /// The record joins the end of its key's queue. Where it lies is its copy, so it needs no room in memory.
    fn admit_redrive(&mut self, id: PartitionId, offset: i64, record: Box<Record>) {
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        let key_hash = key_hash(record.content.key());
        let ordered_key = ordered_queue_key(self.policy.ordering, key_hash);
        let last = ordered_key.and_then(|key| partition.index.of_key(key, Position::FIRST).next_back());
        let behind_last = last.map_or(0, |(last, _)| last.position.needs_reader_at());
        partition.last_rank += 1;
        let position = Position { offset: partition.reader_position().max(behind_last), rank: partition.last_rank };
        let key = queue_key(self.policy.ordering, key_hash, position);
        let entry = Entry {
            key_hash,
            fingerprint: fingerprint(&record),
            copy: CopyLocation { retry_tier: 0, partition: 0, offset },
            copied_at: self.clock.to_monotonic(record.hop.as_ref().map_or(self.clock.wall, |hop| hop.written_at)),
            joined_at: self.clock.monotonic,
            progress: None,
            is_loaded: false,
            has_timer: false,
        };
        partition.index.insert(EntryId { key, position }, entry);
        self.copy_cache.insert(id, position, Arc::from(record));
        self.give_next_turn(id, key);
        self.copy_cache.trim();
    }

    fn carry_out(&mut self, id: PartitionId, RetryCommand { action, targets }: RetryCommand) {
        let mut entries = Vec::from_iter(targets.into_iter().map(|target| EntryId {
            key: queue_key(self.policy.ordering, target.key_hash, target.position),
            position: target.position,
        }));
        entries.sort_unstable();
        self.breaker.stop_slowing_suspects();
        self.change_failing(id, &entries, |progress| match action {
            RetryAction::Now => progress.due_at = MonotonicTime::LONG_AGO,
            RetryAction::GiveUp => progress.must_give_up = true,
        });
    }
}
