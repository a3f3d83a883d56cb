//! What the machine asks its driver to do, and how the driver answers a write.

use std::sync::Arc;

use super::pending_record::Slot;
use crate::record::{Checkpoints, Evidence, MemberRole, Millis, Output, ParkTarget, PartitionId, Record};

#[derive(Debug)]
pub enum Action {
    /// Run the processor, and the classifier if that fails. Then tell [`Machine::call_finished`](super::Machine).
    Call(Job),
    /// Run the classifier alone. Then tell [`Machine::classification_finished`](super::Machine).
    Classify(Job, Box<RefusedOutput>),
    /// Produce it, in the order of these actions. Then tell [`Machine::write_finished`](super::Machine).
    Write(Job, Arc<Write>),
    /// Drop every unanswered write, so that it cannot land later, and answer none of them.
    AbandonWrites,
    /// Commit these offsets until the broker takes them. Then tell [`Machine::commit_acknowledged`](super::Machine).
    Commit(Checkpoints),
    /// Make these last commits, and give that member's revoked partitions back to the group.
    Release { member: MemberRole, partitions: Vec<PartitionId>, checkpoints: Checkpoints },
    /// Write to the control topic that the flood limit holds the plugins with this fingerprint.
    PublishFloodHold { plugins: String },
    /// Erase the flood hold from the control topic.
    EraseFloodHold,
    /// Make these last commits, and leave the group. No action follows.
    Close(Checkpoints),
}

/// Names one record in one assignment. Once its partition has gone, a result that bears it is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordHandle {
    pub(super) serial: u64,
    pub(super) slot: Slot,
}

/// The record that a call or a write is about.
#[derive(Debug, Clone)]
pub struct Job {
    pub handle: RecordHandle,
    pub partition: PartitionId,
    /// Counts the records read from the partition in this assignment. Unlike offsets, it has no gaps.
    pub sequence: u64,
    pub record: Arc<Record>,
    /// The attempt to make, or the one whose result is to be written or classified.
    pub attempt: u32,
}

/// What Kafka must acknowledge before a record is settled. Its times are wall clock times, ready to be stored.
#[derive(Debug)]
pub enum Write {
    Outputs(Vec<Output>),
    Retry {
        retry_tier: usize,
        due_at: Millis,
        evidence: Evidence,
    },
    Park(ParkTarget, Evidence),
    /// The audit event of a skip.
    Skip(Evidence),
}

#[derive(Debug)]
pub enum WriteResult {
    Acknowledged,
    /// The write may work later. The text gives the cause and the fix.
    Failed(String),
    /// The retry topic will never take this record.
    TooLargeToRetry,
    /// Kafka will never take one of the outputs, so the attempt has failed after all. The text says why.
    OutputRefused(String),
}

/// The failure of an attempt whose output Kafka has refused.
#[derive(Debug, Clone)]
pub struct RefusedOutput {
    pub reason: String,
    /// The label of the processor that made the output. Another version may serve by now.
    pub processor: Option<Arc<str>>,
}
