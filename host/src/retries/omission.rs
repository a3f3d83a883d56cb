//! What a listing of failing records cannot know.

use crate::checkpoint::RecoveryError;
use crate::fleet::ControlTopicUnavailable;

#[derive(Debug)]
pub struct Omission {
    pub route: String,
    pub cause: OmissionCause,
}

#[derive(Debug)]
pub enum OmissionCause {
    /// The source does not exist, or may not be described.
    NoSource {
        topic: String,
    },
    /// Records may wait on Kafka, and nothing says which.
    NoCheckpointTopic {
        topic: String,
    },
    CannotRecover {
        partition: String,
        error: RecoveryError,
    },
    NoControlTopic(ControlTopicUnavailable),
    NoInstance,
    SilentMembers {
        count: usize,
    },
    /// The instance is still loading waiting records, or is of an earlier release.
    NoWaitingReport {
        instance: String,
    },
    ReportCapped {
        instance: String,
        left_out: u64,
    },
    /// These records are known only by their index entries or by a report.
    Unreadable {
        count: usize,
        problem: String,
    },
    /// The filter asks for a field that these records do not have.
    CannotMatch {
        count: usize,
    },
}
