//! Reads waiting records back from their copies, when they are due or their copies grow old.
//!
//! A seek for each record would give a few hundred a second. So one read takes many from one log, in its order, with
//! the followers that will run next. The reads go round the logs, so that none is starved.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::pending_record::OVERHEAD_BYTES;
use super::scheduler::Timer;
use super::waiting_index::{Entry, EntryId};
use super::{Action, CopiesRead, CopyRequest, Machine, Write};
use crate::checkpoint::{CopyLocation, fingerprint};
use crate::record::{Millis, MonotonicTime, PartitionId, Record};

const MAX_RECORDS_DUE: usize = 1024;
const MIN_READ_BYTES: usize = 16 << 10;
const MAX_READ_BYTES: usize = 2 << 20;
/// Reads go on while fewer records than this, or than twice the concurrency, wait for a call.
const MIN_READY: usize = 256;
const WAIT_AFTER_ERROR: Millis = 200;
const MISSING_ASKED_AGAIN_AFTER: Millis = 30_000;
const MAX_AGING_CHECK_INTERVAL: Millis = 3_600_000;

/// Each purpose waits for something else, so each has a queue of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Retry,
    /// Suspects may be slowed.
    Suspect,
    /// It needs no call, so it goes on while the route is held.
    GiveUp,
    /// The copy is to be written again, before its retention ends.
    Renewal,
}

const PURPOSES: [Purpose; 4] = [Purpose::Retry, Purpose::Suspect, Purpose::GiveUp, Purpose::Renewal];

/// Two entries have the same location if the retry topic was recreated between them.
type Request = (PartitionId, CopyLocation, EntryId);

#[derive(Default)]
pub(super) struct CopyReads {
    /// There is one queue for each [`Purpose`].
    queues: [RequestQueue; 4],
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
    requests: BTreeSet<Request>,
    /// The next read begins after this one.
    last_read: Option<Request>,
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
        let purpose = match &entry.progress {
            Some(progress) if progress.must_give_up => Purpose::GiveUp,
            Some(progress) if progress.is_suspect() => Purpose::Suspect,
            _ => Purpose::Retry,
        };
        self.insert(purpose, (partition, entry.copy, id));
    }

    /// Whether records that are due wait to be read.
    pub fn has_requests(&self) -> bool {
        self.has_retry_requests() || !self.queues[Purpose::Suspect as usize].requests.is_empty()
    }

    pub fn has_retry_requests(&self) -> bool {
        !self.queues[Purpose::Retry as usize].requests.is_empty()
    }

    pub fn cancel(&mut self, is_gone: impl Fn(PartitionId) -> bool) {
        self.queues.iter_mut().for_each(|queue| queue.requests.retain(|(partition, ..)| !is_gone(*partition)));
        self.request_count = self.queues.iter().map(|queue| queue.requests.len()).sum();
        if let Some(read) = &mut self.in_flight {
            read.partition.take_if(|partition| is_gone(*partition));
        }
        self.error.take_if(|_| self.request_count == 0);
    }

    fn insert(&mut self, purpose: Purpose, request: Request) {
        self.request_count += usize::from(self.queues[purpose as usize].requests.insert(request));
    }

    /// Returns whether it was requested, and not just read ahead.
    fn answer(&mut self, purpose: Purpose, request: Request) -> bool {
        let queue = &mut self.queues[purpose as usize];
        let was_requested = queue.requests.remove(&request);
        if was_requested {
            queue.last_read = Some(request);
            self.request_count -= 1;
        }
        was_requested
    }
}

impl RequestQueue {
    /// Returns the next requests that are on one log.
    fn next_requests(&self, count: usize) -> Vec<Request> {
        let after = self.last_read.map_or(Bound::Unbounded, Bound::Excluded);
        let Some(&first) = self.requests.range((after, Bound::Unbounded)).next().or_else(|| self.requests.first())
        else {
            return Vec::new();
        };
        let on_its_log = self.requests.range(first..).take_while(|it| it.0 == first.0 && is_same_log(it.1, first.1));
        on_its_log.take(count).copied().collect()
    }
}

fn is_same_log(one: CopyLocation, other: CopyLocation) -> bool {
    (one.retry_tier, one.partition) == (other.retry_tier, other.partition)
}

impl Machine {
    #[inline]
    pub(super) fn start_copy_read(&mut self) -> Option<Action> {
        let reads = &self.copy_reads;
        let may_read = reads.request_count > 0 && reads.in_flight.is_none() && reads.read_again_at <= Some(self.now());
        may_read.then(|| (0..PURPOSES.len()).find_map(|_| self.start_read_for_next_purpose()))?
    }

    pub(super) fn has_room_to_load(&self) -> bool {
        self.loaded_bytes <= self.copy_cache.max_bytes() / 2
    }

    fn start_read_for_next_purpose(&mut self) -> Option<Action> {
        self.copy_reads.next_purpose = (self.copy_reads.next_purpose + 1) % PURPOSES.len();
        let purpose = PURPOSES[self.copy_reads.next_purpose];
        let enough = MIN_READY.max(2 * self.policy.concurrency);
        let is_wanted = match purpose {
            // Records that come straight from the source can fill that queue too.
            Purpose::Retry => {
                self.has_room_to_load() && (self.scheduler.retry_count() < enough || self.loaded_bytes == 0)
            }
            Purpose::Suspect => self.has_room_to_load() && self.scheduler.suspect_count() < enough,
            Purpose::GiveUp | Purpose::Renewal => self.write_bytes < self.policy.max_pending / 4,
        };
        // What one read brings must fit the cache several times, however small the records are.
        let most_bytes = MAX_READ_BYTES.min(self.copy_cache.max_bytes() / 4);
        let count = if is_wanted { (most_bytes / OVERHEAD_BYTES).clamp(1, MAX_RECORDS_DUE) } else { 0 };
        let due = self.copy_reads.queues[purpose as usize].next_requests(count);
        let &(source, first, _) = due.first()?;
        // The keys that are running share the cache. Otherwise each read would evict what another key needs next.
        let running: usize = self.partitions.iter().map(|(_, partition)| partition.loaded.len()).sum();
        let share = self.copy_cache.max_bytes() / 2 / (running + due.len());
        let max_bytes = share.saturating_mul(due.len()).max(MIN_READ_BYTES).min(most_bytes);
        let reads_ahead = matches!(purpose, Purpose::Retry | Purpose::Suspect);
        let followers_each = if reads_ahead { max_bytes / OVERHEAD_BYTES / due.len() } else { 0 };

        let index = &self.partitions.get(source)?.index;
        let is_unread = |(id, entry): &(EntryId, &Entry)| {
            is_same_log(entry.copy, first) && entry.copy > first && !self.copy_cache.contains(source, id.position)
        };
        let mut wanted = Vec::new();
        for (_, copy, id) in due {
            wanted.push((copy, id));
            let followers = index.of_key(id.key, id.position).skip(1).take(followers_each).filter(is_unread);
            wanted.extend(followers.map(|(id, entry)| (entry.copy, id)));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let mut offsets = Vec::from_iter(wanted.iter().map(|(copy, _)| copy.offset));
        offsets.dedup();
        self.copy_reads.in_flight = Some(ReadInFlight { purpose, partition: Some(source), wanted });
        let CopyLocation { retry_tier, partition, .. } = first;
        Some(Action::ReadCopies(Box::new(CopyRequest { source, retry_tier, partition, offsets, max_bytes })))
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
                // The other logs come first.
                queue.last_read = Some((source, CopyLocation { offset: i64::MAX, ..wanted[0].0 }, wanted[0].1));
                reads.read_again_at = Some(now + WAIT_AFTER_ERROR);
                reads.error = Some((reads.error.take().map_or(now, |(since, _)| since), cause));
                return Vec::new();
            }
        };
        reads.error = None;
        let records = BTreeMap::from_iter(records.into_iter().map(|record| (record.offset, Arc::new(record))));
        let mut due = Vec::new();
        for (copy, id) in wanted.into_iter().take_while(|(copy, _)| copy.offset < read_until) {
            let is_due = self.copy_reads.answer(purpose, (source, copy, id));
            let partition = self.partitions.get_mut(source).expect("the partition has not gone");
            let Some(entry) = partition.index.get(id).filter(|entry| entry.copy == copy) else { continue };
            let record = records.get(&copy.offset).filter(|record| fingerprint(record) == entry.fingerprint).cloned();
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
                self.copy_reads.insert(Purpose::Renewal, (source, entry.copy, id));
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
