//! What a checkpoint says of one waiting record.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::record::{Millis, Origin, Record};

/// A record's place among those of its source partition. The records of a key run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    /// This is the source offset plus the partition's base, so it still grows after the topic was recreated.
    pub offset: i64,
    /// A record that was not read from the source, such as a redriven one, has a lower rank than the one at `offset`.
    pub rank: i64,
}

impl Position {
    pub const FIRST: Self = Self { offset: i64::MIN, rank: i64::MIN };
    pub const LAST: Self = Self::of_source(i64::MAX);

    pub const fn of_source(offset: i64) -> Self {
        Self { offset, rank: i64::MAX }
    }

    pub fn is_of_source(self) -> bool {
        self.rank == i64::MAX
    }

    /// The source reader must have come this far before the record may run.
    pub fn needs_reader_at(self) -> i64 {
        self.offset.saturating_add(self.is_of_source().into())
    }
}

/// Where a waiting record's latest copy is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyLocation {
    /// The number of the source's retry topic, or 0 for the checkpoint topic.
    pub retry_tier: u8,
    pub partition: i32,
    pub offset: i64,
}

/// All its times are wall clock times.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredEntry {
    pub key_hash: u64,
    pub fingerprint: u32,
    pub copy: CopyLocation,
    pub copied_at: Millis,
    /// When the record joined its key's queue.
    pub joined_at: Millis,
    /// A follower has none.
    pub progress: Option<Box<StoredProgress>>,
}

/// How far a failing record has come through its retries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredProgress {
    pub attempts: u32,
    /// This also counts the failures that spent no attempt.
    pub failures: u32,
    /// How many of the `delays` it has used.
    pub delays_used: u8,
    pub first_failure_at: Millis,
    pub due_at: Millis,
    /// For how long its key has been suspect while the breaker was closed.
    pub suspect_for: Option<Millis>,
    /// The hash of the error type with which the record before it was given up.
    pub given_up_type: Option<u32>,
    pub has_retry_after: bool,
    pub must_give_up: bool,
}

/// The hash is stored, so it must never change. A record with no key has 0.
#[inline]
pub fn key_hash(key: Option<&[u8]>) -> u64 {
    key.map_or(0, |key| xxh3_64(key).max(1))
}

/// Tells a record from another that a recreated topic has at the same offset. It is stored, so it must never change.
pub fn fingerprint(record: &Record) -> u32 {
    fingerprint_of(&record.origin, key_hash(record.content.key()))
}

pub fn fingerprint_of(origin: &Origin, key_hash: u64) -> u32 {
    let numbers = [origin.partition.into(), origin.offset, origin.timestamp.map_or(-1, |timestamp| timestamp.millis)];
    xxh3_64_with_seed(numbers.map(i64::to_le_bytes).as_flattened(), key_hash) as u32
}
