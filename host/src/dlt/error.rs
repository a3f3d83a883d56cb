//! Why dead letters could not be read or acted on.
//!
//! No message here says how to change the request: `cli/dlt/advice.rs` adds flags, and `console/advice.rs` adds JSON
//! fields. A remedy on the cluster, such as an ACL, is part of the message, since it is the same for every caller.

use std::path::PathBuf;

use super::RecordId;
use super::fix::{FixError, JqError};
use crate::kafka::SendError;
use crate::letter::LetterState;

pub type Result<T, E = DltError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum DltError {
    #[error("there is no topic `{topic}`; check its name")]
    NoSuchTopic { topic: String },
    #[error("cannot read `{topic}`; grant Read on it")]
    ReadDenied { topic: String },
    #[error("cannot write to `{topic}`; grant Write on it")]
    WriteDenied { topic: String },

    #[error("cannot read `{topic}`, which has the dead letters' states; grant Read on it")]
    AuditReadDenied { topic: String },
    #[error("`{topic}` has events of a newer nixie, so states may be wrong; upgrade this one")]
    AuditTooNew { topic: String },
    #[error("`{topic}` has events for over {limit} dead letters; lower its retention.ms")]
    AuditTooLarge { topic: String, limit: usize },
    #[error("there is no audit topic `{topic}`")]
    NoAuditTopic { topic: String, is_of_route: bool },

    #[error("there is no dead letter {id}; it may have expired, or be another group's")]
    NoSuchLetter { id: RecordId },
    #[error("there is no dead letter {id}, since the dead letters are on `{}`", .topics.join("`, `"))]
    NotOnLetterTopic { id: RecordId, topics: Vec<String> },
    #[error("a skipped record left no dead letter, so it can only be redriven")]
    SkipsSelected,
    #[error("{id} is no dead letter, but a record that waits to be retried, and it would run all the same")]
    WaitingRecord { id: RecordId },
    #[error("the result lacks {records} records, which expired before they were read; raise the topic's retention.ms")]
    ExpiredDuringScan { records: i64 },
    #[error("{id} is {} already", .state.name())]
    AlreadyClosed { id: RecordId, state: LetterState },
    #[error("the filter on the value cannot go on: {0}")]
    ConditionFailed(JqError),
    #[error("the filter on the value takes too long; add other filters, or use `nixie dlt`")]
    ConditionTooSlow,
    #[error("these dead letters total over 512 MiB")]
    BatchTooLarge,
    #[error("since the dry run, dead letters that match have been acted on or have expired")]
    DryRunOutdated,
    #[error("the batch `{batch}` began with other filters, another fix or another target")]
    BatchChanged { batch: String },

    #[error("no quarantine topic is known")]
    QuarantineTopicUnknown,
    #[error("there is no topic `{topic}`; create it")]
    NoQuarantineTopic { topic: String },
    #[error("`{topic}` is a source, or a topic that nixie keeps for another purpose")]
    UnfitQuarantine { topic: String },
    #[error("an archived dead letter cannot be copied as it was stored")]
    QuarantineFromArchive,
    #[error("`{topic}` is compacted, and would erase dead letters; set its cleanup.policy to delete")]
    QuarantineCompacted { topic: String },
    #[error("a redrive to the route needs the route's config")]
    RouteUnknown,
    #[error("the route `{route}` has no retry topic")]
    NoRetryTopic { route: String },
    /// The target that the request names can take no dead letter.
    #[error(transparent)]
    UnusableTarget(LeftOutReason),
    /// The list has the first few failures.
    #[error("nothing was sent, since the fix fails on these, and maybe on more")]
    FixFailed { failures: Vec<(RecordId, FixError)> },
    #[error("`{topic}` is compacted, so an old value would replace the newest of its key")]
    TargetCompacted { topic: String },
    #[error("Kafka does not tell whether `{topic}` is compacted")]
    CompactionUnknown { topic: String },

    #[error("it was interrupted")]
    Cancelled,
    #[error("most of what it has sent is being parked again")]
    MostlyParkedAgain,
    #[error("cannot write to `{topic}`: {error}")]
    WriteFailed { topic: String, error: SendError },
    #[error("`{topic}` does not answer in 30 s; check that its partitions have leaders")]
    WriteTimeout { topic: String },
    #[error("`{topic}` does not answer in 30 s; check that it has a leader")]
    AuditWriteTimeout { topic: String },

    #[error("{}: cannot lock it ({error})", .folder.display())]
    ArchiveLocked { folder: PathBuf, error: std::fs::TryLockError },
    #[error("all dead letters are archived but those like {example}: {cause}")]
    ArchiveIncomplete { example: RecordId, cause: String },

    /// Kafka, a file or the caller's callback has failed.
    #[error("{0:#}")]
    Io(anyhow::Error),
}

/// This says why one dead letter cannot be redriven.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum LeftOutReason {
    #[error("{cause}")]
    OriginalUnavailable { cause: String },
    #[error("it has come back from {redrives} redrives")]
    TooManyRedrives { redrives: u32 },
    #[error("the audit topic has lost events from its time, so it may have been discarded or redriven already")]
    EventsMayHaveExpired,
    #[error("it does not name its source")]
    SourceUnknown,
    #[error("its source is not one of the route's")]
    SourceNotOfRoute,
    #[error("the route does not read `{topic}`")]
    TargetNotOfRoute { topic: String },
    #[error("`{topic}` is a topic that nixie keeps for dead letters, retries or its own state")]
    TargetIsDlt { topic: String },
    #[error("there is no topic `{topic}`")]
    NoSuchTarget { topic: String },
    #[error("`{topic}` no longer has its partition")]
    NoSuchPartition { topic: String },
}

/// `#[from]` would also make the error its own source, and print it twice.
impl From<anyhow::Error> for DltError {
    fn from(error: anyhow::Error) -> Self {
        Self::Io(error)
    }
}
