//! Many records for one call into the sandbox, straight from a fetch.
//!
//! Only a processor with no HTTP runs batches, so a result that is dropped has changed nothing. The machine therefore
//! keeps no state for a batch. It says which records may run, and afterwards takes them in the order of the fetch, each
//! as if its call began and ended just then. Where that call could not have begun, the record runs again by itself.

use std::collections::HashSet;
use std::ops::Range;

use foldhash::fast::FixedState;

use super::partition::Partition;
use super::pending_record::RecordState;
use super::waiting_index::ordered_queue_key;
use super::{Job, Machine};
use crate::checkpoint::key_hash;
use crate::record::{FetchedBatch, FetchedRecord, PartitionId, Record};

/// Fewer records gain nothing from a batch.
pub const MIN_BATCH: usize = 4;
/// The breaker or the flood limit may be about to stop the route, and would then drop the results.
const MAX_FAILURES_IN_A_ROW: u32 = 8;

type Keys = HashSet<u64, FixedState>;

/// The records of one call, in order. It leaves out those behind a failure of their key.
#[derive(Default)]
pub struct CallBatch {
    records: Vec<BatchRecord>,
    started: usize,
    failed_keys: Keys,
    failures_in_a_row: u32,
    has_last_failed: bool,
}

struct BatchRecord {
    fetched_index: usize,
    /// This stands for the partition too. Keys that collide cost speed, and never order.
    key: Option<u64>,
}

impl CallBatch {
    /// Lists each record's index in the fetch.
    pub fn fetched_indexes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.records.iter().map(|record| record.fetched_index)
    }

    /// Returns the next record's index in this batch, and in the fetch.
    #[inline]
    pub fn start_next(&mut self) -> Option<(usize, usize)> {
        if !std::mem::take(&mut self.has_last_failed) {
            self.failures_in_a_row = 0;
        }
        loop {
            let record = self.records.get(self.started)?;
            self.started += 1;
            if !record.key.is_some_and(|key| self.failed_keys.contains(&key)) {
                return Some((self.started - 1, record.fetched_index));
            }
        }
    }

    /// The record that was started last has failed.
    pub fn fail(&mut self) {
        self.failed_keys.extend(self.records[self.started - 1].key);
        self.has_last_failed = true;
        self.failures_in_a_row += 1;
        if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW {
            self.end();
        }
    }

    /// No further record starts.
    pub fn end(&mut self) {
        self.records.truncate(self.started);
    }
}

impl Machine {
    /// Whether nothing stops or slows the route's calls.
    pub fn is_at_full_speed(&self) -> bool {
        let is_slowed = self.breaker.is_open() || self.rate_limiter.is_limiting() || self.concurrency.is_reduced();
        !is_slowed && !self.are_calls_held() && !self.are_writes_behind()
    }

    /// How many batches may run at once. Each counts as one call, and none passes a record that is ready.
    pub fn room_for_batches(&self) -> usize {
        let may_start =
            self.is_at_full_speed() && self.scheduler.ready_count() == 0 && !self.scheduler.has_refused_outputs();
        if may_start { self.concurrency.limit().saturating_sub(self.calls_in_flight) } else { 0 }
    }

    /// Shares the next records of a fetch among up to `count` batches, by key. A record that `fits` refuses runs by
    /// itself, as do the later ones of its key.
    ///
    /// The machine is then told nothing but the time until it has been given these records in order: through
    /// [`Self::processed_in_batch`], [`Self::called_in_batch`] or, if they have not run, [`Self::fetched`].
    pub fn plan_batches(
        &self,
        fetched: &FetchedBatch,
        indexes: Range<usize>,
        count: usize,
        fits: impl Fn(&FetchedRecord) -> bool,
    ) -> Vec<CallBatch> {
        let count = count.min(self.room_for_batches());
        if count == 0 {
            return Vec::new();
        }
        let new = |_| CallBatch { records: Vec::with_capacity(indexes.len() / count), ..CallBatch::default() };
        let mut batches = Vec::from_iter((0..count).map(new));
        let mut left_out = Keys::default();
        for (fetched_index, record) in indexes.filter_map(|index| Some((index, fetched.record(index)?))) {
            let queue_key = ordered_queue_key(self.policy.ordering, key_hash(record.content.key()));
            let key = queue_key.map(|key| key.wrapping_add(partition_number(record.partition)));
            let has_turn = |it: &Partition| is_new(it, record.offset) && queue_key.is_none_or(|key| is_free(it, key));
            if self.partitions.get(record.partition).is_some_and(has_turn)
                && !key.is_some_and(|key| left_out.contains(&key))
                && fits(&record)
            {
                let batch = if count == 1 { 0 } else { key.map_or(fetched_index, |key| key as usize) % count };
                batches[batch].records.push(BatchRecord { fetched_index, key });
            } else {
                left_out.extend(key);
            }
        }
        batches.retain(|batch| !batch.records.is_empty());
        batches
    }

    /// Settles a record that has succeeded with no output, and returns its [`Job::sequence`]. With `None`, nothing has
    /// happened, and the record must go through [`Self::called_in_batch`].
    #[inline]
    pub fn processed_in_batch(&mut self, record: &FetchedRecord) -> Option<u64> {
        if !self.may_take_batch_result() {
            return None;
        }
        let partition = self.partitions.get_mut(record.partition).filter(|it| is_new(it, record.offset))?;
        // A record settles only after the earlier ones of its key.
        if !(partition.key_queues.is_empty() && partition.index.is_empty())
            && let Some(key) = ordered_queue_key(self.policy.ordering, key_hash(record.content.key()))
            && (partition.key_queues.find(key).is_some() || partition.index.has_key(key))
        {
            return None;
        }
        partition.offsets.read(record.offset);
        partition.records_read += 1;
        let sequence = partition.records_read;
        self.calls_begun += 1;
        self.note_first_success(self.calls_begun);
        self.park_allowance.end();
        self.flood.count(false);
        Some(sequence)
    }

    /// Takes in a record whose processor has run. [`Self::call_finished`] must follow for the job. With `None`, the
    /// result must be dropped, and the record gets an [`Action::Call`](super::Action::Call) in its turn.
    pub fn called_in_batch(&mut self, id: PartitionId, record: Record) -> Option<Job> {
        let may_start =
            self.may_take_batch_result() && self.partitions.get(id).is_some_and(|it| is_new(it, record.offset));
        let slot = self.records.vacant_key();
        self.fetched(id, record);
        let is_ready = may_start && matches!(self.records[slot].state, RecordState::Ready);
        if !(is_ready && self.scheduler.take_newest_untried(id, slot)) {
            return None;
        }
        self.calls_in_flight += 1;
        Some(self.begin_call(slot))
    }

    #[inline]
    fn may_take_batch_result(&self) -> bool {
        self.is_at_full_speed() && self.calls_in_flight < self.concurrency.limit()
    }
}

/// Whether the record is certain to be one that no owner has settled or copied, and that nothing waits for.
#[inline]
fn is_new(partition: &Partition, offset: i64) -> bool {
    partition.is_active()
        && offset >= partition.next_offset()
        && partition.unread_entries.is_empty()
        && partition.unreached.is_empty()
        && !partition.offsets.has_inherited()
}

/// Whether the key's next record could start at once.
#[inline]
fn is_free(partition: &Partition, key: u64) -> bool {
    let queue = partition.key_queues.find(key).map(|queue| &partition.key_queues[queue]);
    queue.is_none_or(|queue| queue.blockers == 0 && queue.next().is_none()) && !partition.index.has_key(key)
}

fn partition_number(id: PartitionId) -> u64 {
    ((id.topic as u64) << 32) + u64::from(id.index.unsigned_abs())
}
