//! The warnings that take a look at a redrive's source topics and their groups.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;

use super::plan::{BatchPlan, OutgoingRecord};
use super::selector::SelectedLetter;
use super::{RedriveTarget, Risk, Warning};
use crate::config::backlog_group;
use crate::dlt::{CancelToken, DltContext, LetterStates, RecordId};
use crate::kafka::TopicLookup;
use crate::letter::redrive;

/// The search for newer records reads at most this many of each source.
const MAX_SEARCHED: i64 = 5_000_000;

/// What cannot be checked is a warning too.
pub(super) fn warnings(
    states: &LetterStates,
    plan: &BatchPlan,
    target: &RedriveTarget,
    cancel: &CancelToken,
) -> Vec<Warning> {
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    for (selected, outgoing) in plan.outgoing().filter(|(it, _)| it.source_position.topic != it.at.topic) {
        by_source.entry(&*selected.source_position.topic).or_default().push((selected, outgoing));
    }
    let mut warnings = Vec::new();
    for (source, letters) in by_source {
        let about_all = |risk| Warning::about(risk, letters.iter().map(|(it, _)| RecordId::from(&it.at)));
        let unchecked = |what, cause| about_all(Risk::SourceUnchecked { what, topic: source.into(), cause });
        match with_newer_records(&states.context, source, &letters, cancel) {
            Ok((ids, unread)) => {
                warnings.extend(Warning::about(Risk::NewerRecords, ids));
                if unread > 0 {
                    warnings.extend(unchecked("newer records", format!("{unread} were not read")));
                }
            }
            Err(error) => warnings.extend(unchecked("newer records", format!("{error:#}"))),
        }
        if *target == RedriveTarget::Source {
            warnings.extend(match other_groups(states, source, &letters) {
                Ok(groups) if groups.is_empty() => None,
                Ok(groups) => about_all(Risk::OtherGroups { topic: source.into(), groups }),
                Err(error) => unchecked("other groups", format!("{error:#}")),
            });
        }
    }
    warnings
}

fn other_groups(
    states: &LetterStates,
    source: &str,
    letters: &[(&SelectedLetter, &OutgoingRecord)],
) -> Result<Vec<String>> {
    let own: BTreeSet<_> =
        letters.iter().filter_map(|(it, _)| Some(it.letter(states).metadata.group?.into_owned())).collect();
    let mut groups = states.context.cluster.readers(source)?;
    groups.retain(|group| own.iter().all(|own| group != own && *group != backlog_group(own)));
    groups.sort();
    Ok(groups)
}

/// Returns the dead letters whose key has a later record outside the batch, and how many records were not searched.
fn with_newer_records(
    context: &DltContext,
    source: &str,
    letters: &[(&SelectedLetter, &OutgoingRecord)],
    cancel: &CancelToken,
) -> Result<(Vec<RecordId>, i64)> {
    let keyed = Vec::from_iter(letters.iter().filter_map(|(it, outgoing)| Some((*it, outgoing.original.key()?))));
    if keyed.is_empty() || matches!(context.cluster.topic(source)?, TopicLookup::Nothing) {
        return Ok((Vec::new(), 0));
    }
    let selected: HashSet<_> =
        keyed.iter().map(|(it, _)| (it.source_position.partition, it.source_position.offset)).collect();
    let mut newest: HashMap<_, _> =
        keyed.iter().map(|(it, key)| ((it.source_position.partition, key.to_vec()), -1)).collect();
    let mut logs = context.cluster.logs(source)?;
    let share = MAX_SEARCHED / logs.len() as i64;
    let mut unread = 0;
    for (partition, log) in (0..).zip(&mut logs) {
        let first = keyed
            .iter()
            .find(|(it, _)| it.source_position.partition == partition)
            .map_or(log.end, |(it, _)| it.source_position.offset);
        let start = first.clamp(log.start, log.end);
        log.start = start.max(log.end - share);
        unread += log.start - start;
    }
    let mut progress = context.progress("newer records", logs.iter().map(|log| log.end - log.start).sum());
    let _ = context.tail(source).read(&logs, |at, record| {
        progress.step();
        if let Some(newest) = record.key().and_then(|key| newest.get_mut(&(at.partition, key.to_vec()))) {
            // An earlier redrive counts where it was first read.
            let offset = redrive::first_offset(&record).unwrap_or(at.offset);
            *newest = if selected.contains(&(at.partition, offset)) { *newest } else { offset.max(*newest) };
        }
        cancel.check().map_or(ControlFlow::Break(()), ControlFlow::Continue)
    })?;
    let overtaken = keyed
        .iter()
        .filter(|(it, key)| newest[&(it.source_position.partition, key.to_vec())] > it.source_position.offset);
    Ok((overtaken.map(|(it, _)| (&it.at).into()).collect(), unread))
}
