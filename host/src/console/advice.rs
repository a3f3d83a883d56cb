//! The API's wording of errors and warnings. It names the fields of a request, and never a flag of the command line.

use crate::dlt::batch::Risk;
use crate::dlt::fix::{FixError, JqError};
use crate::dlt::{DltError, LeftOutReason};
use crate::fleet::ControlTopicUnavailable;

pub fn describe_error(error: &DltError) -> String {
    use DltError::*;
    match error {
        NoAuditTopic { is_of_route: true, .. } => format!("{error}; create it as `nixie topics` lists it"),
        NoAuditTopic { .. } => format!("{error}; start the console with the DLT's own audit topic"),
        NotOnLetterTopic { .. } => format!("{error}; the filter `origin` finds the dead letters of a source record"),
        SkipsSelected => format!("{error}; remove `filter.state`"),
        WaitingRecord { .. } => format!("{error}; `nixie retry give-up` dead-letters it"),
        UnfitQuarantine { .. } => format!("{error}; name another with `to_topic`"),
        AlreadyClosed { state, .. } => {
            format!("{error}; see its history, and set `filter.state` to `{}` only to act on it again", state.name())
        }
        BatchTooLarge => format!("{error}; take them in parts, with `filter.limit`"),
        DryRunOutdated => format!("{error}; repeat the dry run"),
        BatchChanged { .. } => format!("{error}; repeat those to resume it, or name a new `batch`"),
        QuarantineTopicUnknown => format!("{error}; name one with `to_topic`"),
        RouteUnknown => format!("{error}; set `to` to `source`, or use `to_topic`"),
        NoRetryTopic { .. } => format!("{error}; set `to` to `source`"),
        UnusableTarget(reason) => describe_left_out(reason),
        FixFailed { failures } => {
            let lines = failures.iter().map(|(id, error)| format!("{id}: {}\n", describe_fix_error(error)));
            format!("{error}:\n{}Correct it, or narrow the filters, as with `filter.message`", String::from_iter(lines))
        }
        TargetCompacted { .. } => format!("{error}; set `to` to `route`, or set `force`"),
        CompactionUnknown { .. } => format!("{error}; grant DescribeConfigs on it, or set `force`"),
        MostlyParkedAgain => format!("{error}; fix the cause, or set `keep_going`"),
        _ => error.to_string(),
    }
}

pub fn describe_fix_error(error: &FixError) -> String {
    match error {
        FixError::Jq(JqError::NotJson { .. }) => format!("{error}; edit it, and send the new `value`"),
        _ => error.to_string(),
    }
}

pub fn describe_risk(risk: &Risk) -> String {
    let advice = match risk {
        Risk::LeftOut(reason) => return format!("left out, since {}", describe_left_out(reason)),
        Risk::Uncertain => {
            "when no run is in progress, repeat this with `filter.state` set to `uncertain`, which sends only what the \
             target lacks"
        }
        Risk::Repartitioned => "`to_topic` would go by the key",
        Risk::Compacted => "this needs `force`",
        Risk::OtherGroups { .. } => {
            "all but nixie's routes would get the records again, which a redrive to the route avoids"
        }
        _ => return risk.to_string(),
    };
    format!("{risk}; {advice}")
}

pub fn describe_unavailable(error: &ControlTopicUnavailable) -> String {
    match error {
        ControlTopicUnavailable::Missing(topic) => {
            format!("the control topic `{topic}` does not exist; create it as `nixie topics` lists it")
        }
        ControlTopicUnavailable::Forbidden(_) => error.to_string(),
    }
}

fn describe_left_out(reason: &LeftOutReason) -> String {
    use LeftOutReason::*;
    let advice = match reason {
        OriginalUnavailable { .. } => return reason.to_string(),
        TooManyRedrives { .. } => "raise `max_redrives` to try again",
        EventsMayHaveExpired => "set `unaudited` to send it all the same",
        SourceUnknown | SourceNotOfRoute | TargetNotOfRoute { .. } => "use `to_topic`",
        TargetIsDlt { .. } => "name another with `to_topic`",
        NoSuchTarget { .. } => "create it, or name another with `to_topic`",
        NoSuchPartition { .. } => "use `to_topic`, which goes by the key",
    };
    format!("{reason}; {advice}")
}
