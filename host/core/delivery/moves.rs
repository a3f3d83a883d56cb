//! Moves records from memory to the retry topics: failing ones that wait long, and the followers behind them.
//!
//! A record counts as settled on its source once Kafka has acknowledged its copy and the index has its entry.

use std::sync::Arc;

use super::key_queues::KeyQueue;
use super::partition::Partition;
use super::pending_record::{RecordState, Slot, weight};
use super::retry_decision::retry_tier_for;
use super::waiting_index::Entry;
use super::{Machine, Write};
use crate::checkpoint::{CopyLocation, fingerprint, key_hash};
use crate::record::{Millis, Record};

/// Most waits in place are over sooner, and their followers then cost no write.
const FOLLOWERS_STAY_FOR: Millis = 2_000;
/// A record that keeps failing in place moves after this long, so that the commit can pass it.
const FAILING_STAY_FOR: Millis = 10_000;
const MAX_MESSAGE_BYTES_IN_INDEX: usize = 200;

impl Machine {
    /// Returns whether the record is on its way. If not, it must wait in memory.
    pub(super) fn move_failing_record(&mut self, slot: Slot) -> bool {
        let pending = &self.records[slot];
        let progress = pending.progress.as_ref().expect("a failing record has progress");
        if pending.is_too_large || progress.must_give_up || (pending.copy.is_none() && self.is_index_full()) {
            return false;
        }
        let due_at = progress.due_at.max(self.now());
        let retry_tier = match usize::from(progress.delays_used) {
            0 => retry_tier_for(&self.policy, 1, due_at - self.now()),
            used => used.min(self.policy.delays.len()),
        };
        let evidence = progress.evidence(&pending.record);
        self.start_write(
            slot,
            Write::Retry { retry_tier: retry_tier as u8, due_at: self.clock.to_wall(due_at), evidence },
        );
        true
    }

    pub(super) fn move_waiting_records(&mut self) {
        self.has_more_to_move = false;
        // In an outage the records wait in memory, unless only those that are not fetched yet could end it.
        let awaits_probes = self.breaker.is_open() && self.scheduler.has_untried();
        if self.policy.delays.is_empty() || awaits_probes || self.is_index_full() {
            return;
        }
        let mut room = (self.policy.max_pending / 4).saturating_sub(self.write_bytes);
        let mut entries_left = self.options.max_waiting.saturating_sub(self.waiting_count());
        let mut has_moved_ready = false;
        for slot in self.records_to_move() {
            let pending = &self.records[slot];
            if pending.copy.is_none() {
                let Some(left) = entries_left.checked_sub(1) else { continue };
                entries_left = left;
            }
            if room == 0 {
                self.has_more_to_move = true;
                break;
            }
            room = room.saturating_sub(weight(&pending.record));
            has_moved_ready |= matches!(pending.state, RecordState::Ready);
            if matches!(pending.state, RecordState::Queued) {
                self.start_write(slot, Write::Copy { retry_tier: 1, due_at: 0, evidence: None });
            } else {
                self.move_failing_record(slot);
            }
        }
        if has_moved_ready {
            self.prune_ready_queues();
        }
    }

    fn records_to_move(&self) -> Vec<Slot> {
        let is_memory_short = self.pending_bytes >= self.policy.max_pending / 4;
        let share = self.memory_share();
        let mut slots = Vec::new();
        for (_, partition) in self.partitions.iter().filter(|(_, it)| !it.failing.is_empty() || !it.index.is_empty()) {
            let is_open = self.breaker.is_open();
            let needs_room =
                partition.is_paused || (!is_open && is_memory_short && partition.pending_bytes >= share / 2);
            if !partition.is_active() || !partition.failed_writes.is_empty() || (is_open && !needs_room) {
                continue;
            }
            let first = slots.len();
            let is_starved = needs_room && (is_open || self.scheduler.ready_count() == 0);
            slots.extend(partition.failing.iter().copied().filter(|slot| self.should_move_failing(*slot, is_starved)));
            for queue in partition.key_queues.iter().filter(|queue| self.should_move_followers(partition, queue)) {
                let has_waited = |slot: &Slot| self.now() - self.records[*slot].joined_at >= FOLLOWERS_STAY_FOR;
                let followers = queue.unstarted().take_while(|slot| needs_room || has_waited(slot));
                slots.extend(followers.filter(|slot| {
                    matches!(self.records[*slot].state, RecordState::Queued) && !self.records[*slot].is_too_large
                }));
            }
            // They are read back in the order of the log, and the commit waits for the oldest.
            slots[first..].sort_unstable_by_key(|slot| self.records[*slot].position);
        }
        slots
    }

    fn should_move_failing(&self, slot: Slot, needs_room: bool) -> bool {
        let pending = &self.records[slot];
        let progress = pending.progress.as_ref().expect("a failing record has progress");
        let Some(failure) = &progress.last_failure else { return false };
        let may_move = self.policy.uses_retry_topics(failure)
            || (self.deploy.is_holding() && progress.counted_for_deploy_at.is_some());
        let waits_long = progress.due_at - self.now() > self.policy.backoff.max
            || (pending.copy.is_none()
                && self.clock.wall.saturating_sub(progress.first_failure_at) >= FAILING_STAY_FOR);
        let is_waiting = match pending.state {
            RecordState::Backoff => true,
            RecordState::Ready => self.breaker.is_open() && pending.copy.is_none(),
            _ => false,
        };
        may_move && is_waiting && !pending.is_too_large && (needs_room || waits_long)
    }

    /// Each move makes room for the source reader. If short waits moved their followers while the service has enough to
    /// do, a slow service's whole backlog would be copied.
    fn should_move_followers(&self, partition: &Partition, queue: &KeyQueue) -> bool {
        if !self.has_followers(partition, queue) {
            return false;
        }
        let is_busy = self.scheduler.ready_count() > 0;
        let on_kafka = partition.index.next_of(queue.key).map(|(_, entry)| entry);
        let head = match queue.last_started().filter(|slot| partition.failing.contains(slot)) {
            Some(slot) => self.records[slot].progress.as_deref(),
            None => on_kafka.filter(|entry| entry.has_failed()).and_then(|entry| entry.progress.as_deref()),
        };
        let fails_for =
            head.map_or(0, |it| self.clock.to_wall(it.due_at.max(self.now())).saturating_sub(it.first_failure_at));
        let has_backlog = on_kafka.is_some_and(|entry| !entry.has_failed());
        self.breaker.is_open()
            || fails_for >= FAILING_STAY_FOR
            || (!is_busy && (has_backlog || fails_for >= FOLLOWERS_STAY_FOR))
    }

    /// Whether the queue has records that wait behind a failing one, or behind one on Kafka.
    pub(super) fn has_followers(&self, partition: &Partition, queue: &KeyQueue) -> bool {
        queue.next().is_some()
            && (queue.last_started().is_some_and(|slot| partition.failing.contains(&slot))
                || partition.index.next_of(queue.key).is_some())
    }

    /// Kafka has acknowledged the record's copy.
    pub(super) fn copied(&mut self, slot: Slot, write: &Write, copy: CopyLocation, read_back: Option<Box<Record>>) {
        let now = self.now();
        let id = self.entry_id(slot);
        let (pending, partition) = self.record_and_partition(slot);
        if let (Write::Copy { .. }, Some(aging)) = (write, pending.copy.as_deref().copied()) {
            if partition.index.get(id).is_some_and(|entry| entry.copy == aging) {
                partition.index.update(id, |entry| (entry.copy, entry.copied_at) = (copy, now));
            }
            let partition = self.remove_record(slot).partition;
            return self.give_next_turn(partition, id.key);
        }
        partition.failing.remove(&slot);
        let mut progress = pending.progress.take();
        if let Some(progress) = &mut progress {
            progress.last_failure = None;
        }
        let entry = Entry {
            key_hash: key_hash(pending.record.content.key()),
            fingerprint: fingerprint(&pending.record),
            copy,
            copied_at: now,
            joined_at: pending.joined_at,
            progress,
            is_loaded: false,
            has_timer: false,
        };
        partition.index.insert(id, entry);
        let record = read_back.map_or_else(|| pending.record.clone(), Arc::from);
        let partition = pending.partition;
        self.copy_cache.insert(partition, id.position, record);
        self.hand_over_to_index(slot);
        self.copy_cache.trim();
    }

    pub(super) fn too_large_to_copy(&mut self, slot: Slot, write: &Write) {
        let key = self.entry_id(slot).key;
        let pending = &mut self.records[slot];
        pending.is_too_large = true;
        let partition = pending.partition;
        match write {
            Write::Retry { .. } => self.make_ready_when_due(slot),
            _ if pending.copy.is_some() => drop(self.remove_record(slot)),
            _ => self.give_next_turn(partition, key),
        }
    }

    /// The record stays ready. If others wait to be read, it makes room for them, so that the probes reach every key.
    pub(super) fn await_recovery(&mut self, slot: Slot) {
        let pending = &self.records[slot];
        let must_give_up = pending.progress.as_ref().is_some_and(|progress| progress.must_give_up);
        if pending.copy.is_none() || must_give_up || !self.copy_reads.has_requests() {
            return self.make_ready(slot);
        }
        self.unload(slot);
    }

    /// Records that wait for their time, or for their turn as suspects, make room for those that could run.
    pub(super) fn unload_idle_records(&mut self) {
        if !self.copy_reads.has_retry_requests() || self.has_room_to_load() {
            return;
        }
        let is_idle = |slot: &Slot| {
            let pending = &self.records[*slot];
            let is_suspect = pending.progress.as_ref().is_some_and(|progress| progress.is_suspect());
            matches!(pending.state, RecordState::Backoff) || (matches!(pending.state, RecordState::Ready) && is_suspect)
        };
        let active = self.partitions.iter().filter(|(_, partition)| partition.is_active());
        let idle = Vec::from_iter(active.flat_map(|(_, partition)| partition.loaded.iter().copied()).filter(is_idle));
        idle.iter().for_each(|slot| self.records[*slot].state = RecordState::Queued);
        self.prune_ready_queues();
        idle.into_iter().for_each(|slot| self.unload(slot));
    }

    /// Gives a record back to the index, which still has its copy.
    fn unload(&mut self, slot: Slot) {
        let id = self.entry_id(slot);
        let (pending, partition) = self.record_and_partition(slot);
        partition.failing.remove(&slot);
        let mut progress = pending.progress.take();
        // Nothing limits what an entry holds, so it keeps only the gist.
        if let Some(classified) = progress.as_mut().and_then(|progress| progress.last_failure.as_mut()) {
            let message = &classified.failure.message;
            classified.failure.message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES_IN_INDEX)].into();
            classified.failure.backtrace = None;
        }
        partition.index.update(id, |entry| {
            entry.progress = progress;
            entry.is_loaded = false;
            entry.has_timer = false;
        });
        self.hand_over_to_index(slot);
    }

    /// This counts the records that wait on Kafka.
    pub(super) fn waiting_count(&self) -> usize {
        self.partitions.iter().map(|(_, partition)| partition.index.len()).sum()
    }

    pub(super) fn is_index_full(&self) -> bool {
        self.waiting_count() >= self.options.max_waiting
    }
}
