//! The command line's wording of `dlt`'s errors and warnings, with the flags that help.

use anyhow::anyhow;

use crate::dlt::batch::Risk;
use crate::dlt::fix::{FixError, JqError};
use crate::dlt::{DltError, LeftOutReason};

/// Adds advice to an error from `dlt`, and leaves any other error as it is.
pub fn advise(error: anyhow::Error) -> anyhow::Error {
    error.downcast().map_or_else(|other| other, to_error)
}

pub fn to_error(error: DltError) -> anyhow::Error {
    if let DltError::Io(cause) = error { cause } else { anyhow!(describe_error(&error)) }
}

pub fn describe_error(error: &DltError) -> String {
    use DltError::*;
    match error {
        NoAuditTopic { is_of_route: true, .. } => format!("{error}; `nixie topics --create` makes it"),
        NoAuditTopic { .. } => format!("{error}; name the DLT's with --audit-topic"),
        NotOnLetterTopic { id, .. } => {
            format!("{error}; `nixie dlt list --origin {id}` finds the dead letters of a source record")
        }
        SkipsSelected => format!("{error}; drop --state"),
        WaitingRecord { .. } => {
            format!("{error}; `nixie retry give-up` dead-letters it, and `nixie retry now` runs it")
        }
        UnfitQuarantine { .. } => format!("{error}; name another with --to-topic"),
        QuarantineFromArchive => format!("{error}; drop --archive"),
        AlreadyClosed { state, .. } => {
            format!("{error}; see `nixie dlt show`, and add --state {} only to act on it again", state.name())
        }
        BatchTooLarge => format!("{error}; take them in parts, with --limit"),
        DryRunOutdated => format!("{error}; repeat the dry run"),
        BatchChanged { .. } => format!("{error}; repeat those to resume it, or name a new --batch"),
        QuarantineTopicUnknown => "name the quarantine topic with --to-topic".into(),
        RouteUnknown => "--to route needs the route's config; use --to source or --to-topic".into(),
        NoRetryTopic { .. } => format!("{error}; use --to source"),
        UnusableTarget(reason) => describe_left_out(reason),
        FixFailed { failures } => {
            let lines = failures.iter().map(|(id, error)| format!("{id}: {}\n", describe_fix_error(error)));
            format!("{error}:\n{}Correct it, or narrow the filters, as with --message", String::from_iter(lines))
        }
        TargetCompacted { .. } => format!("{error}; use --to route, or add --force"),
        CompactionUnknown { .. } => format!("{error}; grant DescribeConfigs on it, or add --force"),
        MostlyParkedAgain => format!("{error}; fix the cause, or add --keep-going"),
        ArchiveLocked { .. } => format!("{error}; wait for the other `nixie dlt archive`"),
        _ => error.to_string(),
    }
}

pub fn describe_fix_error(error: &FixError) -> String {
    match error {
        FixError::Jq(JqError::NotJson { .. }) => {
            format!("{error}; edit it, or use `nixie dlt redrive` with --pipe or --from")
        }
        // These start with "jq" or "pipe", which is also the name of the flag.
        FixError::Jq(_) | FixError::Pipe(_) => format!("--{error}"),
        _ => error.to_string(),
    }
}

pub fn describe_risk(risk: &Risk) -> String {
    let advice = match risk {
        Risk::LeftOut(reason) => return format!("left out, since {}", describe_left_out(reason)),
        Risk::Uncertain => {
            "when no run is in progress, repeat this with --state uncertain, which sends only what the target lacks"
        }
        Risk::Repartitioned => "--to-topic would go by the key",
        Risk::Compacted => "this needs --force",
        Risk::OtherGroups { .. } => "all but nixie's routes would get the records again, which --to route avoids",
        _ => return risk.to_string(),
    };
    format!("{risk}; {advice}")
}

fn describe_left_out(reason: &LeftOutReason) -> String {
    use LeftOutReason::*;
    let advice = match reason {
        OriginalUnavailable { .. } => return reason.to_string(),
        TooManyRedrives { .. } => "raise --max-redrives to try again",
        EventsMayHaveExpired => "add --unaudited to send it all the same",
        SourceUnknown | SourceNotOfRoute | TargetNotOfRoute { .. } => "use --to-topic",
        TargetIsDlt { .. } => "name another with --to-topic",
        NoSuchTarget { .. } => "create it, or name another with --to-topic",
        NoSuchPartition { .. } => "use --to-topic, which goes by the key",
    };
    format!("{reason}; {advice}")
}
