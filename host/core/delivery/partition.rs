//! What the machine keeps for one assigned source partition. It all ends with the assignment.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoints::CheckpointWriter;
use super::key_queues::KeyQueues;
use super::offset_tracker::OffsetTracker;
use super::pending_record::Slot;
use super::takeover::Takeover;
use super::waiting_index::{EntryId, WaitingIndex};
use crate::checkpoint::{CopyLocation, Position};
use crate::record::{MonotonicTime, TopicId};

#[derive(Default)]
pub struct Partition {
    /// This is set until its waiting records are loaded. Nothing of the partition runs before that.
    pub takeover: Option<Takeover>,
    pub topic_id: Option<TopicId>,
    pub offsets: OffsetTracker,
    /// The offset that it was assigned at, or 0 if the group had none.
    pub start_offset: i64,
    /// When it was taken over from another owner, whose calls may still have been in flight. A new group had none.
    pub taken_over_at: Option<MonotonicTime>,
    /// The source's end when it was first reached. No earlier owner has seen a record from there on.
    pub first_end: Option<i64>,
    /// This is added to a source offset to give its [`Position`].
    pub base: i64,
    pub key_queues: KeyQueues,
    pub records_read: u64,
    /// The records that wait on Kafka.
    pub index: WaitingIndex,
    /// The keys whose next record waits for the source reader to reach this position.
    pub unreached: BTreeSet<(i64, u64)>,
    /// The fingerprints of the waiting records that the source is yet to give again, by position.
    pub unread_entries: BTreeMap<i64, u32>,
    /// The entries whose copy Kafka no longer has.
    pub missing: BTreeSet<EntryId>,
    /// The records in memory that were read from copies.
    pub loaded: BTreeSet<Slot>,
    /// The records in memory that have failed, and are not finished.
    pub failing: BTreeSet<Slot>,
    /// Every redrive and command below this offset of the checkpoint topic has been taken in.
    pub inbox_offset: i64,
    /// The highest rank among the records that were not read from the source.
    pub last_rank: i64,
    pub migrated: Vec<CopyLocation>,
    pub checkpoints: CheckpointWriter,
    pub pending_bytes: usize,
    /// How many calls and writes of records are in flight.
    pub in_flight: usize,
    /// It is being given up: what is in flight may finish, and nothing else starts.
    pub is_draining: bool,
    pub is_paused: bool,
    /// They are sorted by position, so that they are sent again in order.
    pub failed_writes: BTreeSet<(Position, Slot)>,
    pub resend: Resend,
}

/// Only the first failed write is tried again; the rest follow when it gets through.
#[derive(Default, PartialEq, Eq)]
pub enum Resend {
    #[default]
    Idle,
    Scheduled,
    InFlight(Slot),
}

impl Partition {
    /// The source offset that comes next.
    pub fn next_offset(&self) -> i64 {
        self.offsets.next().unwrap_or(self.start_offset)
    }

    /// Every source record below this position has been read.
    pub fn reader_position(&self) -> i64 {
        self.base.saturating_add(self.next_offset())
    }

    /// Lists every record that it has in memory.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.loaded.iter().copied().chain(self.offsets.unsettled())
    }

    pub fn is_active(&self) -> bool {
        self.takeover.is_none() && !self.is_draining
    }
}
