//! What a listing of failing records cannot know.

use crate::checkpoint::RecoveryError;
use crate::fleet::ControlTopicUnavailable;
use crate::words::counted;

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

impl OmissionCause {
    pub fn describe(&self) -> String {
        match self {
            Self::NoSource { topic } => {
                format!("the records of `{topic}` are left out: it does not exist, or may not be described")
            }
            Self::NoCheckpointTopic { topic } => format!(
                "records that wait on Kafka are left out: `{topic}` does not exist; create it as `nixie topics` lists it"
            ),
            Self::CannotRecover { partition, error } => {
                format!("the records that wait on Kafka for {partition} are left out: {error}")
            }
            Self::NoControlTopic(unavailable) => {
                format!("records that retry in place are left out: {unavailable}")
            }
            Self::NoInstance => {
                "no instance runs, so only records on a retry topic are listed; the others are still on the source"
                    .into()
            }
            Self::SilentMembers { count } => format!(
                "no report from {} of the group, so the records that retry in place there are left out",
                counted(*count, "member")
            ),
            Self::NoWaitingReport { instance } => format!(
                "the records that retry in place on {instance} are left out: it does not report them; see `nixie status`"
            ),
            Self::ReportCapped { instance, left_out } => format!(
                "{instance} reports only its oldest records that retry in place, which leaves out {}",
                counted(*left_out as usize, "record")
            ),
            Self::Unreadable { count, problem } => {
                format!("the key and the origin of {} are unknown: {problem}", counted(*count, "failing record"))
            }
            Self::CannotMatch { count } => {
                format!(
                    "the filter asks for a field that is unknown, which leaves out {}",
                    counted(*count, "failing record")
                )
            }
        }
    }
}
