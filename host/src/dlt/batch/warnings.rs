//! The harm that a batch could do. As with errors, each front end adds its own advice.

use serde::Serialize;
use serde::de::IgnoredAny;

use super::plan::{BatchPlan, OutgoingRecord};
use super::selector::BatchSelection;
use crate::dlt::{LeftOutReason, RecordId};
use crate::kafka::usual_partitions;
use crate::letter::{AuditAction, LetterState};
use crate::record::Content;

const EXAMPLES: usize = 3;

/// The problem is a [`Risk`] until a front end has worded it.
#[derive(Serialize)]
pub struct Warning<P = Risk> {
    pub code: &'static str,
    pub problem: P,
    /// The warning is about this many dead letters, and `examples` has the first few.
    pub letters: usize,
    pub examples: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Risk {
    #[error("it is uncertain: a run has claimed it and not reported, so it may or may not have been sent")]
    Uncertain,
    #[error("left out, since {0}")]
    LeftOut(LeftOutReason),
    #[error("left out, since somebody has dealt with it already")]
    ClosedMeanwhile,
    #[error("it is closed already, and this overrules what was decided")]
    Closed,
    #[error("it has been redriven already, so its work may be done twice")]
    Repeated,
    #[error("it is on the target already, so it is only recorded as redriven")]
    AlreadySent,
    #[error("the value is unchanged, so it fails again unless the cause was fixed elsewhere")]
    Unchanged,
    #[error(
        "the value was a JSON object or array, and the new one is not; in jq, `.a = 1` sets a field and keeps the rest"
    )]
    ShapeLost,
    #[error(
        "the key does not hash to its recorded partition, so the partition count has changed or the producer places \
         records itself"
    )]
    Repartitioned,
    #[error("the source no longer has the record, or may not be read, so it is sent without its headers")]
    HeadersLost,
    #[error("the topic is compacted, so the old value would replace the newest of its key")]
    Compacted,
    #[error("the topic's compaction and size limit could not be checked; grant DescribeConfigs on it")]
    ConfigUnchecked,
    #[error("the record is near or over the topic's max.message.bytes, and is refused unless it compresses")]
    Oversize,
    #[error("a newer record has the same key, and the redriven one would run after it")]
    NewerRecords,
    #[error("`{topic}` is also read by `{}`", .groups.join("`, `"))]
    OtherGroups { topic: String, groups: Vec<String> },
    #[error("{what} on `{topic}` could not be checked: {cause}")]
    SourceUnchecked { what: &'static str, topic: String, cause: String },
}

impl Risk {
    /// The codes are published in JSON.
    fn code(&self) -> &'static str {
        match self {
            Self::Uncertain => "uncertain",
            Self::LeftOut(_) | Self::ClosedMeanwhile => "left-out",
            Self::Closed => "closed",
            Self::Repeated => "repeated",
            Self::AlreadySent => "arrived",
            Self::Unchanged => "unchanged",
            Self::ShapeLost => "shape",
            Self::Repartitioned => "partitions",
            Self::HeadersLost => "headers-lost",
            Self::Compacted => "compacted",
            Self::ConfigUnchecked | Self::SourceUnchecked { .. } => "unchecked",
            Self::Oversize => "oversize",
            Self::NewerRecords => "newer-records",
            Self::OtherGroups { .. } => "other-groups",
        }
    }
}

impl Warning {
    /// Returns `None` if the risk concerns no dead letter.
    pub(super) fn about(risk: Risk, letters: impl IntoIterator<Item = RecordId>) -> Option<Self> {
        let mut letters = letters.into_iter();
        let examples = Vec::from_iter(letters.by_ref().take(EXAMPLES).map(|id| id.to_string()));
        let letters = examples.len() + letters.count();
        (letters > 0).then(|| Self { code: risk.code(), problem: risk, letters, examples })
    }

    pub fn worded(self, describe: impl FnOnce(&Risk) -> String) -> Warning<String> {
        Warning { code: self.code, problem: describe(&self.problem), letters: self.letters, examples: self.examples }
    }
}

pub(super) fn of_omissions(selection: &BatchSelection, plan: &BatchPlan) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(Warning::about(Risk::Uncertain, selection.uncertain.iter().cloned()));
    warnings.extend(Warning::about(Risk::ClosedMeanwhile, selection.closed.iter().cloned()));
    let without_headers = plan.outgoing().filter(|(_, outgoing)| outgoing.lacks_headers);
    warnings.extend(Warning::about(Risk::HeadersLost, without_headers.map(|(it, _)| (&it.at).into())));
    let mut left_out = Vec::from_iter(&plan.left_out);
    left_out.sort_by_cached_key(|(_, reason)| reason.to_string());
    for alike in left_out.chunk_by(|one, other| one.1 == other.1) {
        warnings.extend(Warning::about(Risk::LeftOut(alike[0].1.clone()), alike.iter().map(|(id, _)| id.clone())));
    }
    warnings
}

pub(super) fn of_closed(plan: &BatchPlan, action: AuditAction) -> Option<Warning> {
    let is_repeated = |state| action == AuditAction::Redrive && state == LetterState::Redriven;
    let selected = plan.letters.iter().map(|it| &it.selected);
    let closed =
        selected.filter(|it| !it.state.is_pending() && it.state != LetterState::Skipped && !is_repeated(it.state));
    Warning::about(Risk::Closed, closed.map(|it| (&it.at).into()))
}

/// Returns the warnings that a redrive's plan itself shows.
pub(super) fn of_redrive(plan: &BatchPlan) -> Vec<Warning> {
    let among = |risk, is_affected: &dyn Fn(&OutgoingRecord) -> bool| {
        let affected = plan.outgoing().filter(|(_, outgoing)| is_affected(outgoing));
        Warning::about(risk, affected.map(|(it, _)| (&it.at).into()))
    };
    let is_repartitioned = |outgoing: &OutgoingRecord| {
        let partitions = plan.destinations[&outgoing.topic].partitions;
        let usual = outgoing.original.key().map(|key| usual_partitions(key, partitions));
        usual.zip(outgoing.partition).is_some_and(|(usual, partition)| !usual.contains(&partition))
    };
    let compacted = Vec::from_iter(plan.compacted_topics());
    let redriven = plan.letters.iter().map(|it| &it.selected).filter(|it| it.state == LetterState::Redriven);
    let warnings = [
        Warning::about(Risk::Repeated, redriven.map(|it| (&it.at).into())),
        among(Risk::AlreadySent, &|outgoing| outgoing.already_at.is_some()),
        among(Risk::Unchanged, &|outgoing| outgoing.fixed.is_none()),
        among(Risk::ShapeLost, &loses_shape),
        among(Risk::Repartitioned, &is_repartitioned),
        among(Risk::Compacted, &|outgoing| compacted.contains(&&*outgoing.topic)),
        among(Risk::ConfigUnchecked, &|outgoing| plan.destinations[&outgoing.topic].config.is_none()),
        among(Risk::Oversize, &|outgoing| plan.is_oversize(outgoing)),
    ];
    warnings.into_iter().flatten().collect()
}

fn loses_shape(outgoing: &OutgoingRecord) -> bool {
    let bracket = |content: &Content| {
        let value = content.value()?;
        let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
        let first = *value.trim_ascii_start().first().filter(|first| b"{[".contains(first))?;
        serde_json::from_slice::<IgnoredAny>(value).ok().map(|_| first)
    };
    outgoing
        .fixed
        .as_ref()
        .is_some_and(|fixed| bracket(&outgoing.original).is_some_and(|old| bracket(fixed) != Some(old)))
}
