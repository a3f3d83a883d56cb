//! The records of one source partition that wait on Kafka, by key and in each key's order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as MapEntry;

use xxhash_rust::xxh3::xxh3_64;

use super::Ordering;
use super::retry_progress::{RetryProgress, Times};
use crate::checkpoint::{CopyLocation, Position, StoredEntry};
use crate::record::{Millis, MonotonicTime};

/// An instance keeps this many records waiting on Kafka. Each takes about 150 bytes, or 350 if it is failing.
pub const MAX_WAITING: usize = 5_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    /// This is the record's [`queue_key`].
    pub key: u64,
    pub position: Position,
}

pub struct Entry {
    pub key_hash: u64,
    pub fingerprint: u32,
    pub copy: CopyLocation,
    pub copied_at: MonotonicTime,
    pub joined_at: MonotonicTime,
    /// While the record is loaded, the one in memory is newer.
    pub progress: Option<Box<RetryProgress>>,
    /// The record is in memory, and has had its turn.
    pub is_loaded: bool,
    /// A timer is set for its due time.
    pub has_timer: bool,
}

#[derive(Default)]
pub struct WaitingIndex {
    entries: BTreeMap<EntryId, Entry>,
    /// The entries that were added, changed or removed since the last checkpoint began.
    changed: Vec<EntryId>,
    by_retry_tier: Vec<u64>,
    /// How many entries first failed in each second of the wall clock.
    failing_by_second: BTreeMap<Millis, usize>,
    failing: usize,
}

/// Names the queue that a record waits in. A record that has no order has one to itself.
pub fn queue_key(ordering: Ordering, key_hash: u64, position: Position) -> u64 {
    ordered_queue_key(ordering, key_hash)
        .unwrap_or_else(|| xxh3_64([position.offset, position.rank].map(i64::to_le_bytes).as_flattened()))
}

/// `None` for a record that has no order. Keys that collide share a queue, which costs speed and never order.
#[inline]
pub fn ordered_queue_key(ordering: Ordering, key_hash: u64) -> Option<u64> {
    match ordering {
        Ordering::Key => Some(key_hash).filter(|hash| *hash != 0),
        Ordering::Partition => Some(0),
        Ordering::None => None,
    }
}

impl Entry {
    pub fn store(&self, times: Times) -> StoredEntry {
        StoredEntry {
            key_hash: self.key_hash,
            fingerprint: self.fingerprint,
            copy: self.copy,
            copied_at: times.clock.to_wall(self.copied_at),
            joined_at: times.clock.to_wall(self.joined_at),
            progress: self.progress.as_ref().map(|progress| Box::new(progress.store(times))),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.has_failed())
    }

    fn first_failure_second(&self) -> Option<Millis> {
        self.progress.as_ref().filter(|progress| progress.has_failed()).map(|it| it.first_failure_at.div_euclid(1000))
    }
}

impl WaitingIndex {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, id: EntryId) -> Option<&Entry> {
        self.entries.get(&id)
    }

    /// This is only for the fields that are not stored.
    pub fn get_mut(&mut self, id: EntryId) -> Option<&mut Entry> {
        self.entries.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (EntryId, &Entry)> {
        self.entries.iter().map(|(id, entry)| (*id, entry))
    }

    /// Lists a key's entries in order, from this position on.
    pub fn of_key(&self, key: u64, from: Position) -> impl DoubleEndedIterator<Item = (EntryId, &Entry)> {
        let range = EntryId { key, position: from }..=EntryId { key, position: Position::LAST };
        self.entries.range(range).map(|(id, entry)| (*id, entry))
    }

    #[inline]
    pub fn has_key(&self, key: u64) -> bool {
        !self.is_empty() && self.of_key(key, Position::FIRST).next().is_some()
    }

    /// Returns the key's first entry that has not had its turn.
    #[inline]
    pub fn next_of(&self, key: u64) -> Option<(EntryId, &Entry)> {
        self.next_from(key, Position::FIRST)
    }

    #[inline]
    pub fn next_from(&self, key: u64, from: Position) -> Option<(EntryId, &Entry)> {
        if self.is_empty() { None } else { self.of_key(key, from).find(|(_, entry)| !entry.is_loaded) }
    }

    pub fn insert(&mut self, id: EntryId, entry: Entry) {
        self.count(&entry, true);
        if let Some(replaced) = self.entries.insert(id, entry) {
            self.count(&replaced, false);
        }
        self.note_change(id);
    }

    pub fn remove(&mut self, id: EntryId) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        self.count(&entry, false);
        self.note_change(id);
        Some(entry)
    }

    /// Changes an entry so that the next checkpoint has the change.
    pub fn update(&mut self, id: EntryId, change: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.remove(id) {
            change(&mut entry);
            self.insert(id, entry);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn take_changes(&mut self) -> Vec<EntryId> {
        self.deduplicate_changes();
        std::mem::take(&mut self.changed)
    }

    /// The counts are by the number of the retry topic, with the checkpoint topic first.
    pub fn by_retry_tier(&self) -> &[u64] {
        let used = self.by_retry_tier.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1);
        &self.by_retry_tier[..used]
    }

    pub fn failing(&self) -> usize {
        self.failing
    }

    /// The time is on the wall clock, and is rounded down to a second.
    pub fn oldest_failure_at(&self) -> Option<Millis> {
        self.failing_by_second.first_key_value().map(|(second, _)| second.saturating_mul(1000))
    }

    fn note_change(&mut self, id: EntryId) {
        // While checkpoints cannot be written, the list must not grow with every attempt.
        if self.changed.len() == self.changed.capacity() {
            self.deduplicate_changes();
            self.changed.reserve(self.changed.len());
        }
        self.changed.push(id);
    }

    fn deduplicate_changes(&mut self) {
        self.changed.sort_unstable();
        self.changed.dedup();
    }

    fn count(&mut self, entry: &Entry, is_added: bool) {
        let tier = usize::from(entry.copy.retry_tier);
        if self.by_retry_tier.len() <= tier {
            self.by_retry_tier.resize(tier + 1, 0);
        }
        let second = entry.first_failure_second();
        if is_added {
            self.by_retry_tier[tier] += 1;
            self.failing += usize::from(second.is_some());
            if let Some(second) = second {
                *self.failing_by_second.entry(second).or_default() += 1;
            }
            return;
        }
        self.by_retry_tier[tier] -= 1;
        self.failing -= usize::from(second.is_some());
        if let Some(MapEntry::Occupied(mut count)) = second.map(|second| self.failing_by_second.entry(second)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
