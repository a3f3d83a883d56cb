//! What the machine asks its driver to do, and how the driver answers a write.

use std::sync::Arc;

use super::pending_record::Slot;
use crate::checkpoint::{CopyLocation, RecoveryRequest};
use crate::record::{Content, Evidence, Millis, OffsetCommits, Output, ParkTarget, PartitionId, Record};

#[derive(Debug)]
pub enum Action {
    /// Run the processor, and the classifier if that fails. Then tell [`Machine::call_finished`](super::Machine).
    Call(Job),
    /// Run the classifier alone. Then tell [`Machine::classification_finished`](super::Machine).
    Classify(Job, Box<RefusedOutput>),
    /// Produce it, in the order of these actions. Then tell [`Machine::write_finished`](super::Machine).
    Write(Job, Arc<Write>),
    /// Append it to the checkpoint topic. Then tell [`Machine::checkpoint_written`](super::Machine).
    WriteCheckpoint(CheckpointHandle, Content),
    /// Load these partitions' waiting records, and keep trying. Then tell [`Machine::recovered`](super::Machine).
    Recover(Vec<RecoveryRequest>),
    /// Read the checkpoint topic from this offset on, and drop what was read before and has not been told yet. Tell
    /// [`Machine::inbox_record`](super::Machine) and [`Machine::inbox_end`](super::Machine).
    FollowInbox { from: i64 },
    /// Read waiting records. Then tell [`Machine::copies_read`](super::Machine).
    ReadCopies(Box<CopyRequest>),
    /// Drop every unanswered write and checkpoint, so that it cannot land later, and answer none of them.
    AbandonWrites,
    /// Commit these offsets until the broker takes them. Then tell [`Machine::commit_acknowledged`](super::Machine).
    Commit(OffsetCommits),
    /// Make these last commits, and give the revoked partitions back to the group.
    Release { partitions: Vec<PartitionId>, commits: OffsetCommits },
    /// Write to the control topic that the flood limit holds the plugins with this fingerprint.
    PublishFloodHold { plugins: String },
    /// Erase the flood hold from the control topic.
    EraseFloodHold,
    /// Make these last commits, and leave the group. No action follows.
    Close(OffsetCommits),
}

/// Names one record in one assignment. Once its partition has gone, a result that bears it is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordHandle {
    pub(super) serial: u64,
    pub(super) slot: Slot,
}

/// Names one write to the checkpoint topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CheckpointHandle {
    pub partition: PartitionId,
    pub(super) serial: u64,
}

/// Copies on one partition of a retry topic or of the checkpoint topic.
#[derive(Debug, Clone)]
pub struct CopyRequest {
    pub source: PartitionId,
    pub retry_tier: u8,
    pub partition: i32,
    /// The offsets ascend. The reader must get past the first, and may stop anywhere after that.
    pub offsets: Vec<i64>,
    /// The reader stops once it has this much.
    pub max_bytes: usize,
}

#[derive(Debug, Default)]
pub struct CopiesRead {
    /// The requested records that were found, in order.
    pub records: Vec<Record>,
    /// A requested offset below this that was not found is certain to be gone.
    pub read_until: i64,
}

/// The record that a call or a write is about.
#[derive(Debug, Clone)]
pub struct Job {
    pub handle: RecordHandle,
    pub partition: PartitionId,
    /// Counts the records read from the partition in this assignment. Unlike offsets, it has no gaps.
    pub sequence: u64,
    pub record: Arc<Record>,
    /// Where the record has waited, unless it comes straight from its source. The box keeps a usual job small.
    pub copy: Option<Box<CopyLocation>>,
    /// The attempt to make, or the one whose result is to be written or classified.
    pub attempt: u32,
    /// The service may still be working on an earlier attempt, so a conflict says nothing of the record.
    pub may_be_in_progress: bool,
}

/// What Kafka must acknowledge before a record is settled. Its times are wall clock times, ready to be stored.
#[derive(Debug)]
pub enum Write {
    Outputs(Vec<Output>),
    /// The record has failed, and goes to wait on a retry topic.
    Retry {
        retry_tier: u8,
        due_at: Millis,
        evidence: Evidence,
    },
    /// A follower goes to wait on a retry topic, or a copy is written again before its retention ends.
    Copy {
        retry_tier: u8,
        due_at: Millis,
        evidence: Option<Evidence>,
    },
    Park(ParkTarget, Evidence),
    /// The audit event of a skip.
    Skip(Evidence),
}

#[derive(Debug)]
pub enum WriteResult {
    Acknowledged,
    /// This acknowledges a retry or a copy. A retry comes with the record as it would be read from there.
    Copied(CopyLocation, Option<Box<Record>>),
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
