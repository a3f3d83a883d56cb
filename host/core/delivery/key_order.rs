//! Key order: a record starts only when every earlier record of its key has finished.
//!
//! A key's records may be in memory, in the index or both. They take turns by position, wherever they are.

use std::sync::Arc;

use super::Machine;
use super::key_queues::KeyQueueId;
use super::pending_record::{PendingRecord, RecordState, Slot, weight};
use super::retry_progress::RetryProgress;
use super::scheduler::Timer;
use super::waiting_index::{EntryId, ordered_queue_key};
use crate::checkpoint::Position;
use crate::record::{PartitionId, Record};

enum NextRecord {
    InMemory(KeyQueueId, Slot),
    InIndex(EntryId),
}

impl Machine {
    /// Starts the key's next record if it may start, and otherwise arranges to be called again. It is always safe to
    /// call.
    pub(super) fn give_next_turn(&mut self, id: PartitionId, key: u64) {
        if let Some(partition) = self.partitions.get(id) {
            self.give_next_turn_in(id, key, partition.key_queues.find(key));
        }
    }

    #[inline]
    pub(super) fn give_next_turn_in(&mut self, id: PartitionId, key: u64, queue: Option<KeyQueueId>) {
        let partition = self.partitions.get(id).expect("the partition is assigned");
        if queue.is_some_and(|queue| partition.key_queues[queue].blockers > 0) {
            return;
        }
        match self.next_record(id, key, queue) {
            // A follower that is being copied gets its turn once Kafka has answered.
            Some(NextRecord::InMemory(_, slot)) if !matches!(self.records[slot].state, RecordState::Queued) => {}
            Some(NextRecord::InMemory(queue, slot)) => self.begin_turn(Some(queue), slot),
            Some(NextRecord::InIndex(entry)) => self.load_when_due(id, entry),
            None => {}
        }
    }

    #[inline]
    fn next_record(&self, id: PartitionId, key: u64, queue: Option<KeyQueueId>) -> Option<NextRecord> {
        let partition = self.partitions.get(id)?;
        let from = queue.map_or(Position::FIRST, |queue| partition.key_queues[queue].loaded_until);
        let in_index = partition.index.next_from(key, from).map(|(entry, _)| entry);
        let in_memory = queue.and_then(|queue| Some((queue, partition.key_queues[queue].next()?)));
        match in_memory {
            Some((queue, slot)) if in_index.is_none_or(|entry| self.records[slot].position < entry.position) => {
                Some(NextRecord::InMemory(queue, slot))
            }
            _ => in_index.map(NextRecord::InIndex),
        }
    }

    #[inline]
    fn begin_turn(&mut self, queue: Option<KeyQueueId>, slot: Slot) {
        if let Some(queue) = queue {
            let (pending, partition) = self.record_and_partition(slot);
            pending.blocks_key = true;
            partition.key_queues[queue].start_next();
        }
        self.make_ready(slot);
    }

    fn load_when_due(&mut self, id: PartitionId, entry_id: EntryId) {
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        // After a takeover the source may still have earlier records of this key.
        let needed = entry_id.position.needs_reader_at();
        if partition.reader_position() < needed {
            partition.unreached.insert((needed, entry_id.key));
            return;
        }
        let entry = partition.index.get_mut(entry_id).expect("the entry was just found");
        if let Some(progress) =
            entry.progress.as_ref().filter(|it| it.due_at > self.clock.monotonic && !it.must_give_up)
        {
            if !std::mem::replace(&mut entry.has_timer, true) {
                self.scheduler.set_timer(progress.due_at, Timer::EntryDue(id, entry_id.key));
            }
            return;
        }
        let must_give_up = entry.progress.as_ref().is_some_and(|progress| progress.must_give_up);
        let has_room = self.loaded_bytes < self.copy_cache.max_bytes() || must_give_up;
        match has_room.then(|| self.copy_cache.take(id, entry_id.position)).flatten() {
            Some(record) => self.start_loaded(id, entry_id, record),
            None => self.copy_reads.request(id, entry_id, entry),
        }
    }

    fn start_loaded(&mut self, id: PartitionId, entry_id: EntryId, record: Arc<Record>) {
        let slot = self.insert_loaded(id, entry_id, record);
        let (pending, partition) = self.record_and_partition(slot);
        let entry = partition.index.get_mut(entry_id).expect("the entry was just found");
        entry.is_loaded = true;
        pending.progress = entry.progress.clone();
        let key_hash = entry.key_hash;
        if pending.has_failed() {
            partition.failing.insert(slot);
        }
        let queue_key = ordered_queue_key(self.policy.ordering, key_hash);
        let (pending, partition) = self.record_and_partition(slot);
        pending.key_queue = queue_key.map(|key| partition.key_queues.push_next(key, slot));
        let queue = pending.key_queue;
        if let Some(queue) = queue {
            partition.key_queues[queue].loaded_until = entry_id.position;
        }
        self.begin_turn(queue, slot);
    }

    /// Puts an entry's record into memory, in no queue yet.
    pub(super) fn insert_loaded(&mut self, id: PartitionId, entry_id: EntryId, record: Arc<Record>) -> Slot {
        let serial = self.take_serial();
        let partition = self.partitions.get_mut(id).expect("the partition is assigned");
        let entry = partition.index.get(entry_id).expect("the entry was just found");
        let weight = weight(&record);
        let slot = self.records.insert(PendingRecord {
            serial,
            partition: id,
            sequence: 0,
            position: entry_id.position,
            record,
            copy: Some(Box::new(entry.copy)),
            joined_at: entry.joined_at,
            key_queue: None,
            blocks_key: false,
            is_too_large: false,
            progress: None,
            state: RecordState::Queued,
        });
        partition.loaded.insert(slot);
        self.loaded_bytes += weight;
        slot
    }

    /// The key stays suspect after its record is given up, so the next record takes that over.
    pub(super) fn pass_on_give_up(&mut self, slot: Slot, error_type: u32) {
        let PendingRecord { partition: id, key_queue: Some(queue), .. } = self.records[slot] else { return };
        let key = self.entry_id(slot).key;
        let mark = |progress: &mut Option<Box<RetryProgress>>| {
            progress.get_or_insert_default().given_up_type = Some(error_type);
        };
        match self.next_record(id, key, Some(queue)) {
            Some(NextRecord::InMemory(_, next)) => mark(&mut self.records[next].progress),
            Some(NextRecord::InIndex(next)) => {
                self.record_and_partition(slot).1.index.update(next, |entry| mark(&mut entry.progress));
            }
            None => {}
        }
    }

    pub(super) fn block_key(&mut self, slot: Slot) {
        let (pending, partition) = self.record_and_partition(slot);
        if let (Some(queue), false) = (pending.key_queue, pending.blocks_key) {
            pending.blocks_key = true;
            partition.key_queues[queue].blockers += 1;
        }
    }

    #[inline]
    pub(super) fn unblock_key(&mut self, slot: Slot) {
        let (pending, partition) = self.record_and_partition(slot);
        if let (Some(queue), true) = (pending.key_queue, std::mem::take(&mut pending.blocks_key)) {
            let id = pending.partition;
            let key_queue = &mut partition.key_queues[queue];
            key_queue.blockers -= 1;
            let key = key_queue.key;
            if key_queue.next().is_some() || !partition.index.is_empty() {
                self.give_next_turn_in(id, key, Some(queue));
            }
        }
    }

    /// A record settles only after the earlier ones of its key. So if a record is processed again after a restart,
    /// the later records of its key are too, and the newest still runs last.
    pub(super) fn finish(&mut self, slot: Slot) {
        self.unblock_key(slot);
        let pending = &mut self.records[slot];
        pending.state = RecordState::Finished;
        let id = pending.partition;
        match pending.key_queue {
            Some(queue) => self.settle_finished(id, queue),
            None => self.settle(slot),
        }
    }

    /// Takes a record out of memory and out of its key's queue, once the index stands in for it.
    pub(super) fn hand_over_to_index(&mut self, slot: Slot) -> PendingRecord {
        let key = self.entry_id(slot).key;
        let pending = self.remove_record(slot);
        if let Some(queue) = pending.key_queue {
            let queues = &mut self.partitions.get_mut(pending.partition).expect("it is assigned").key_queues;
            queues[queue].blockers -= usize::from(pending.blocks_key);
            queues[queue].loaded_until = queues[queue].loaded_until.min(pending.position);
            if queues.remove(queue, slot) {
                self.settle_finished(pending.partition, queue);
            }
        }
        self.give_next_turn(pending.partition, key);
        pending
    }

    #[inline]
    fn settle_finished(&mut self, id: PartitionId, queue: KeyQueueId) {
        loop {
            let queues = &mut self.partitions.get_mut(id).expect("the partition is assigned").key_queues;
            let front = queues[queue].front();
            if !matches!(self.records[front].state, RecordState::Finished) {
                return;
            }
            let has_more = queues.remove(queue, front);
            self.settle(front);
            if !has_more {
                return;
            }
        }
    }

    #[inline]
    fn settle(&mut self, slot: Slot) {
        if self.records[slot].copy.is_some() {
            let entry = self.entry_id(slot);
            self.record_and_partition(slot).1.index.remove(entry);
        }
        self.remove_record(slot);
    }
}
