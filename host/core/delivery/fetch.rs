//! Records come in from the source.

use std::sync::Arc;

use super::Machine;
use super::pending_record::{PendingRecord, RecordState, weight};
use super::scheduler::ReadyQueue;
use super::takeover::SourceEvent;
use super::waiting_index::ordered_queue_key;
use crate::checkpoint::{Position, fingerprint, key_hash};
use crate::record::{PartitionId, Record, TopicId};

impl Machine {
    pub fn fetched(&mut self, id: PartitionId, record: Record) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        if partition.takeover.is_some() {
            return self.defer(id, SourceEvent::Fetched(Box::new(record)));
        }
        let key_hash = key_hash(record.content.key());
        let mut is_waiting = false;
        if record.offset < partition.next_offset() {
            self.log_went_back(id, record.offset);
        } else if !partition.unread_entries.is_empty() {
            // After a crash or a reset, the source gives records again that have been copied already.
            let position = partition.base + record.offset;
            let known = partition.unread_entries.remove(&position);
            while let Some(passed) = partition.unread_entries.first_entry().filter(|it| *it.key() < position) {
                passed.remove();
            }
            is_waiting = known == Some(fingerprint(&record));
            if known.is_some() && !is_waiting {
                self.log_went_back(id, record.offset);
            }
        }
        let partition = self.partitions.get_mut(id).expect("it was just found");
        partition.records_read += 1;
        let has_unreached = !partition.unreached.is_empty();
        if !(partition.offsets.read(record.offset) | is_waiting) {
            self.admit(id, record, key_hash);
        }
        if has_unreached {
            self.start_reached_entries(id);
        }
    }

    #[inline]
    fn admit(&mut self, id: PartitionId, record: Record, key_hash: u64) {
        let serial = self.take_serial();
        let partition = self.partitions.get_mut(id).expect("it was just found");
        let slot = self.records.vacant_key();
        let key = ordered_queue_key(self.policy.ordering, key_hash);
        let key_queue = key.map(|key| partition.key_queues.push_back(key, slot));
        // Nearly always nothing of its key is before it, and then it needs no search for whose turn it is.
        let is_first =
            key_queue.is_none_or(|it| partition.index.is_empty() && partition.key_queues[it].front() == slot);
        if is_first {
            if let Some(queue) = key_queue {
                partition.key_queues[queue].start_next();
            }
            self.scheduler.push_ready(ReadyQueue::Untried { partition: id, offset: record.offset }, slot);
        }
        partition.offsets.add_unsettled(record.offset, slot);
        let weight = weight(&record);
        partition.pending_bytes += weight;
        self.pending_bytes += weight;
        self.records.insert(PendingRecord {
            serial,
            partition: id,
            sequence: partition.records_read,
            position: Position::of_source(partition.base + record.offset),
            record: Arc::new(record),
            copy: None,
            joined_at: self.clock.monotonic,
            key_queue,
            blocks_key: is_first,
            is_too_large: false,
            progress: None,
            state: if is_first { RecordState::Ready } else { RecordState::Queued },
        });
        if let Some(key) = key.filter(|_| !is_first) {
            self.give_next_turn_in(id, key, key_queue);
        }
    }

    /// There is nothing more for this route below `next`, only another group's record.
    pub fn advance(&mut self, id: PartitionId, next: i64) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        if partition.takeover.is_some() {
            return self.defer(id, SourceEvent::Advanced(next));
        }
        if next < partition.next_offset() {
            self.log_went_back(id, next);
        }
        self.partitions.get_mut(id).expect("it was just found").offsets.advance(next);
        self.start_reached_entries(id);
    }

    /// The source ends at `next`.
    pub fn reached_end(&mut self, id: PartitionId, next: i64) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        if partition.takeover.is_some() {
            return self.defer(id, SourceEvent::ReachedEnd(next));
        }
        partition.first_end.get_or_insert(next);
        // Records wait that this log does not have, so it was truncated or recreated before the takeover.
        if partition.unread_entries.last_key_value().is_some_and(|(last, _)| last - partition.base >= next) {
            self.log_went_back(id, next);
        }
        self.advance(id, next);
    }

    /// The position was no longer in the log, and reading starts again at `next`.
    pub fn repositioned(&mut self, id: PartitionId, next: i64) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        if partition.takeover.is_some() {
            return self.defer(id, SourceEvent::Repositioned(next));
        }
        partition.offsets.forget_inherited();
        self.advance(id, next);
    }

    /// The topic is a new one of the same name, and reading starts again at 0.
    pub fn recreated(&mut self, id: PartitionId, topic_id: Option<TopicId>) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        if partition.takeover.is_some() {
            return self.defer(id, SourceEvent::Recreated(topic_id));
        }
        partition.topic_id = topic_id;
        self.log_went_back(id, 0);
        self.advance(id, 0);
    }

    /// From `next` on, the log has other records than it had. They go behind all that is known.
    #[cold]
    fn log_went_back(&mut self, id: PartitionId, next: i64) {
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        let positions = partition.index.iter().map(|(entry, _)| entry.position.needs_reader_at());
        partition.base = positions.fold(partition.reader_position(), i64::max) - next;
        partition.offsets.forget_inherited();
        partition.offsets.advance(next);
        partition.unread_entries.clear();
        partition.checkpoints.start_over(true);
    }

    fn start_reached_entries(&mut self, id: PartitionId) {
        while let Some(partition) = self.partitions.get_mut(id)
            && let Some(&(needed, key)) = partition.unreached.first()
            && needed <= partition.reader_position()
        {
            partition.unreached.pop_first();
            self.give_next_turn(id, key);
        }
    }
}
