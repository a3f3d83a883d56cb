//! What the machine keeps for one assigned partition. It all ends with the assignment.

use std::collections::BTreeSet;

use super::key_queues::KeyQueues;
use super::offset_tracker::OffsetTracker;
use super::pending_record::Slot;

#[derive(Default)]
pub struct Partition {
    pub offsets: OffsetTracker,
    pub key_queues: KeyQueues,
    pub records_read: u64,
    pub pending_bytes: usize,
    /// How many calls and writes are in flight.
    pub in_flight: usize,
    /// It is being given up: what is in flight may finish, and nothing else starts.
    pub is_draining: bool,
    pub is_paused: bool,
    /// They are sorted by offset, so that they are sent again in order.
    pub failed_writes: BTreeSet<(i64, Slot)>,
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
