//! Reads waiting records back from their copies, when they are due or their copies grow old.
//!
//! A seek for each record would give a few hundred a second. So one read takes many from one log, in its order, with
//! the followers that will run next. The reads go round the logs, so that none is starved.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::pending_record::OVERHEAD_BYTES;
use super::scheduler::Timer;
use super::waiting_index::{Entry, EntryId};
use super::{Action, CopiesRead, CopyRequest, Machine, Write};
use crate::checkpoint::{CopyLocation, fingerprint};
use crate::record::{Millis, MonotonicTime, PartitionId, Record};

const MAX_RECORDS_DUE: usize = 1024;
const MAX_RECORDS_WITH_FOLLOWERS: usize = 4096;
const MAX_READ_BYTES: usize = 2 << 20;
/// Reads go on while fewer records than this, or than twice the concurrency, wait for a call.
const MIN_READY: usize = 256;
const WAIT_AFTER_ERROR: Millis = 200;
const MISSING_ASKED_AGAIN_AFTER: Millis = 30_000;
const MAX_AGING_CHECK_INTERVAL: Millis = 3_600_000;

/// Suspects may be slowed, so they are read apart from the others, and cannot keep those waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Retry,
    Suspect,
    /// The copy is to be written again, before its retention ends.
    Renewal,
}

const PURPOSES: [Purpose; 3] = [Purpose::Retry, Purpose::Suspect, Purpose::Renewal];

type RequestKey = (PartitionId, CopyLocation);

#[derive(Default)]
pub(super) struct CopyReads {
    /// There is one queue for each [`Purpose`].
    queues: [RequestQueue; 3],
    request_count: usize,
    next_purpose: usize,
    in_flight: Option<ReadInFlight>,
    read_again_at: Option<MonotonicTime>,
    /// Since when reads have failed, and the last cause.
    pub error: Option<(MonotonicTime, String)>,
    aging_checked_at: Option<MonotonicTime>,
}

#[derive(Default)]
struct RequestQueue {
    requests: BTreeMap<RequestKey, EntryId>,
    /// The next read begins after this one.
    last_read: Option<RequestKey>,
}

struct ReadInFlight {
    purpose: Purpose,
    /// `None` once the partition has gone.
    partition: Option<PartitionId>,
    /// They are in the order of their offsets.
    wanted: Vec<(CopyLocation, EntryId)>,
}

/// A waiting record that Kafka no longer has.
#[derive(Debug, Clone, Copy)]
pub struct MissingCopy {
    pub source: PartitionId,
    pub copy: CopyLocation,
}

impl CopyReads {
    pub fn request(&mut self, partition: PartitionId, id: EntryId, entry: &Entry) {
        let is_suspect = entry.progress.as_ref().is_some_and(|it| it.is_suspect() && !it.must_give_up);
        self.insert(if is_suspect { Purpose::Suspect } else { Purpose::Retry }, (partition, entry.copy), id);
    }

    pub fn has_requests(&self) -> bool {
        self.request_count > self.queues[Purpose::Renewal as usize].requests.len()
    }

    pub fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool) {
        self.queues.iter_mut().for_each(|queue| queue.requests.retain(|(partition, _), _| !is_gone(*partition)));
        self.request_count = self.queues.iter().map(|queue| queue.requests.len()).sum();
        if let Some(read) = &mut self.in_flight {
            read.partition.take_if(|partition| is_gone(*partition));
        }
        self.error.take_if(|_| self.request_count == 0);
    }

    fn insert(&mut self, purpose: Purpose, key: RequestKey, id: EntryId) {
        self.request_count += usize::from(self.queues[purpose as usize].requests.insert(key, id).is_none());
    }

    fn remove(&mut self, purpose: Purpose, key: RequestKey) -> bool {
        let was_requested = self.queues[purpose as usize].requests.remove(&key).is_some();
        self.request_count -= usize::from(was_requested);
        was_requested
    }
}

impl RequestQueue {
    /// Returns the next requests that are on one log.
    fn next_requests(&self, count: usize) -> Vec<(RequestKey, EntryId)> {
        let after = self.last_read.map_or(Bound::Unbounded, Bound::Excluded);
        let first = self.requests.range((after, Bound::Unbounded)).next().or_else(|| self.requests.first_key_value());
        let Some((&(partition, copy), _)) = first else { return Vec::new() };
        let on_its_log =
            self.requests.range((partition, copy)..=(partition, CopyLocation { offset: i64::MAX, ..copy }));
        on_its_log.take(count).map(|(key, id)| (*key, *id)).collect()
    }
}

impl Machine {
    #[inline]
    pub(super) fn start_copy_read(&mut self) -> Option<Action> {
        let reads = &self.copy_reads;
        let may_read = reads.request_count > 0
            && reads.in_flight.is_none()
            && reads.read_again_at <= Some(self.now())
            && self.loaded_bytes <= self.copy_cache.max_bytes() / 2;
        may_read.then(|| (0..PURPOSES.len()).find_map(|_| self.start_read_for_next_purpose()))?
    }

    fn start_read_for_next_purpose(&mut self) -> Option<Action> {
        self.copy_reads.next_purpose = (self.copy_reads.next_purpose + 1) % PURPOSES.len();
        let purpose = PURPOSES[self.copy_reads.next_purpose];
        let enough = MIN_READY.max(2 * self.policy.concurrency);
        let has_enough = match purpose {
            Purpose::Retry => self.scheduler.retry_count() >= enough && !self.is_paused && self.loaded_bytes > 0,
            Purpose::Suspect => self.scheduler.suspect_count() >= enough,
            Purpose::Renewal => self.write_bytes >= self.policy.max_pending / 4,
        };
        if has_enough {
            return None;
        }
        // What one read brings must fit the cache several times, however small the records are.
        let count = (self.copy_cache.max_bytes() / 4 / OVERHEAD_BYTES).clamp(1, MAX_RECORDS_WITH_FOLLOWERS);
        let due = self.copy_reads.queues[purpose as usize].next_requests(count.min(MAX_RECORDS_DUE));
        let &((source, first), _) = due.first()?;
        let index = &self.partitions.get(source)?.index;
        let followers_each = if purpose == Purpose::Renewal { 0 } else { count / due.len() };
        let is_ahead = |copy: CopyLocation| {
            (copy.retry_tier, copy.partition) == (first.retry_tier, first.partition) && copy > first
        };
        let mut wanted = Vec::new();
        for ((_, copy), id) in due {
            wanted.push((copy, id));
            let followers = index.of_key(id.key, id.position).skip(1).take(followers_each);
            let unread =
                followers.filter(|(id, entry)| is_ahead(entry.copy) && !self.copy_cache.contains(source, id.position));
            wanted.extend(unread.map(|(id, entry)| (entry.copy, id)));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let request = CopyRequest {
            source,
            retry_tier: first.retry_tier,
            partition: first.partition,
            offsets: wanted.iter().map(|(copy, _)| copy.offset).collect(),
            max_bytes: MAX_READ_BYTES.min(self.copy_cache.max_bytes() / 4),
        };
        self.copy_reads.in_flight = Some(ReadInFlight { purpose, partition: Some(source), wanted });
        Some(Action::ReadCopies(Box::new(request)))
    }

    /// Must follow every [`Action::ReadCopies`], once. It returns the losses that are being passed over.
    pub fn copies_read(&mut self, result: Result<CopiesRead, String>) -> Vec<MissingCopy> {
        let now = self.now();
        let reads = &mut self.copy_reads;
        let Some(ReadInFlight { purpose, partition: Some(source), wanted }) = reads.in_flight.take() else {
            return Vec::new();
        };
        let queue = &mut reads.queues[purpose as usize];
        let CopiesRead { records, read_until } = match result {
            Ok(read) => read,
            Err(cause) => {
                queue.last_read = Some((source, CopyLocation { offset: i64::MAX, ..wanted[0].0 }));
                reads.read_again_at = Some(now + WAIT_AFTER_ERROR);
                reads.error = Some((reads.error.take().map_or(now, |(since, _)| since), cause));
                return Vec::new();
            }
        };
        reads.error = None;
        let mut records = records.into_iter().peekable();
        let mut due = Vec::new();
        for (copy, id) in wanted.into_iter().take_while(|(copy, _)| copy.offset < read_until) {
            let record = records.next_if(|record| record.offset == copy.offset);
            let is_due = self.copy_reads.remove(purpose, (source, copy));
            if is_due {
                self.copy_reads.queues[purpose as usize].last_read = Some((source, copy));
            }
            let partition = self.partitions.get_mut(source).expect("the partition has not gone");
            let Some(entry) = partition.index.get(id).filter(|entry| entry.copy == copy) else { continue };
            let record = record.filter(|record| fingerprint(record) == entry.fingerprint).map(Arc::new);
            match record {
                Some(record) if purpose == Purpose::Renewal => self.renew_copy(source, id, record),
                _ if entry.is_loaded => {}
                Some(record) => {
                    partition.missing.remove(&id);
                    self.copy_cache.insert(source, id.position, record);
                    due.extend(is_due.then_some((id, None)));
                }
                None => due.extend((is_due && purpose != Purpose::Renewal).then_some((id, Some(copy)))),
            }
        }
        let mut passed_over = Vec::new();
        for (id, missing) in due {
            let partition = self.partitions.get_mut(source).expect("the partition has not gone");
            match missing {
                Some(_) if !self.options.passes_over_missing => {
                    partition.missing.insert(id);
                    self.scheduler.set_timer(now + MISSING_ASKED_AGAIN_AFTER, Timer::EntryDue(source, id.key));
                    continue;
                }
                Some(copy) => {
                    partition.index.remove(id);
                    passed_over.push(MissingCopy { source, copy });
                }
                None => {}
            }
            self.give_next_turn(source, id.key);
        }
        self.copy_cache.trim();
        passed_over
    }

    /// A copy is written again once half of its retention has passed.
    pub(super) fn find_aging_copies(&mut self) {
        let now = self.now();
        let interval = MAX_AGING_CHECK_INTERVAL.min(self.options.retention / 8);
        if self.copy_reads.aging_checked_at.is_some_and(|at| now - at < interval) {
            return;
        }
        self.copy_reads.aging_checked_at = Some(now);
        for (source, partition) in self.partitions.iter() {
            for (id, entry) in partition.index.iter().filter(|(_, it)| now - it.copied_at >= self.options.retention / 2)
            {
                self.copy_reads.insert(Purpose::Renewal, (source, entry.copy), id);
            }
        }
    }

    pub(super) fn check_aging_copies_soon(&mut self) {
        self.copy_reads.aging_checked_at = None;
    }

    fn renew_copy(&mut self, source: PartitionId, id: EntryId, record: Arc<Record>) {
        let Some(partition) = self.partitions.get(source).filter(|partition| partition.is_active()) else { return };
        let entry = partition.index.get(id).expect("the entry was just found");
        let progress = entry.progress.as_ref().filter(|progress| progress.failure(&record).is_some());
        let write = Write::Copy {
            retry_tier: entry.copy.retry_tier,
            due_at: progress.map_or(0, |progress| self.clock.to_wall(progress.due_at).max(0)),
            evidence: progress.map(|progress| progress.evidence(&record)),
        };
        let slot = self.insert_loaded(source, id, record);
        self.start_write(slot, write);
    }
}
