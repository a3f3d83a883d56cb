//! Says on stderr what a selection of failing records lacks.

use crate::cli::output::{counted, printable};
use crate::retries::{Omission, OmissionCause, Selection};

/// Returns whether nothing is unknown.
pub fn warn(selection: Selection) -> bool {
    let omissions = selection.into_omissions();
    for Omission { route, cause } in &omissions {
        tracing::warn!(route, "{}", printable(&describe(cause)));
    }
    omissions.is_empty()
}

fn describe(cause: &OmissionCause) -> String {
    match cause {
        OmissionCause::NoSource { topic } => {
            format!("the records of `{topic}` are left out: it does not exist, or may not be described")
        }
        OmissionCause::NoCheckpointTopic { topic } => format!(
            "records that wait on Kafka are left out: `{topic}` does not exist; `nixie topics --create` makes it"
        ),
        OmissionCause::CannotRecover { partition, error } => {
            format!("the records that wait on Kafka for {partition} are left out: {error}")
        }
        OmissionCause::NoControlTopic(unavailable) => {
            format!("records that retry in place are left out: {unavailable}")
        }
        OmissionCause::NoInstance => {
            "no instance runs, so only records on a retry topic are listed; the others are still on the source".into()
        }
        OmissionCause::SilentMembers { count } => format!(
            "no report from {} of the group, so the records that retry in place there are left out",
            counted(*count, "member")
        ),
        OmissionCause::NoWaitingReport { instance } => format!(
            "the records that retry in place on {instance} are left out: it does not report them; see `nixie status`"
        ),
        OmissionCause::ReportCapped { instance, left_out } => format!(
            "{instance} reports only its oldest records that retry in place, which leaves out {}",
            counted(*left_out as usize, "record")
        ),
        OmissionCause::Unreadable { count, problem } => {
            format!("the key and the origin of {} are unknown: {problem}", counted(*count, "failing record"))
        }
        OmissionCause::CannotMatch { count } => {
            format!(
                "the filter asks for a field that is unknown, which leaves out {}",
                counted(*count, "failing record")
            )
        }
    }
}
