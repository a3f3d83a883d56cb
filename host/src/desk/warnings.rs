//! The harm that an action could do.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::choice::Chosen;
use super::plan::{Parcel, Plan, Target};
use super::progress::Progress;
use super::{Desk, Id};
use crate::config::backlog_group;
use crate::kafka::{TopicLookup, usual_partitions};
use crate::letter::{Action, State, redrive};
use crate::record::Content;

/// Of each source, in the search for newer records.
const MAX_SEARCHED: i64 = 5_000_000;
const EXAMPLES: usize = 3;

#[derive(Serialize)]
pub struct Warning {
    pub code: &'static str,
    pub problem: String,
    /// How many it is about, with the first of them.
    pub letters: usize,
    pub examples: Vec<String>,
}

impl Warning {
    /// `None` if it is about no letter.
    pub fn about(
        code: &'static str,
        problem: impl Into<String>,
        letters: impl IntoIterator<Item = Id>,
    ) -> Option<Self> {
        let mut letters = letters.into_iter();
        let examples = Vec::from_iter(letters.by_ref().take(EXAMPLES).map(|id| id.to_string()));
        let letters = examples.len() + letters.count();
        (letters > 0).then(|| Self { code, problem: problem.into(), letters, examples })
    }
}

pub fn of_closed(plan: &Plan, action: Action) -> Option<Warning> {
    let is_repeated = |state| action == Action::Redrive && state == State::Redriven;
    let closed = plan.moves.iter().map(|it| &it.chosen).filter(|it| !it.state.is_pending() && !is_repeated(it.state));
    let problem = "it is closed already, and this overrules what was decided";
    Warning::about("closed", problem, closed.map(|it| (&it.at).into()))
}

/// Those that a redrive's plan itself shows.
pub fn of_plan(plan: &Plan) -> Vec<Warning> {
    let is_misplaced = |parcel: &Parcel| {
        let usual = parcel.original.key().map(|key| usual_partitions(key, plan.destinations[&parcel.topic].partitions));
        usual.zip(parcel.partition).is_some_and(|(usual, partition)| !usual.contains(&partition))
    };
    let compacted = Vec::from_iter(plan.compacted());
    let redriven = plan.moves.iter().filter(|it| it.chosen.state == State::Redriven).map(|it| (&it.chosen.at).into());
    [
        Warning::about("repeated", "it has been redriven already, so its work may be done twice", redriven),
        among(plan, "arrived", "it is on the target already, so it is only recorded as redriven", |parcel| parcel.arrived_at.is_some()),
        among(plan, "unchanged", "the value is unchanged, so it fails again unless the cause was mended elsewhere", |parcel| parcel.fixed.is_none()),
        among(plan, "shape", "the value was a JSON object or array, and the new one is not; in jq, `.a = 1` sets a field and keeps the rest", loses_shape),
        among(
            plan,
            "partitions",
            "the key does not hash to its recorded partition, so the partition count has changed or the producer places records itself; \
             --to-topic would go by the key",
            is_misplaced,
        ),
        among(plan, "compacted", "the topic is compacted, so the old value would replace the newest of its key; this needs --force", |parcel| {
            compacted.contains(&&*parcel.topic)
        }),
        among(plan, "unchecked", "the topic's compaction and size limit could not be checked; grant DescribeConfigs on it", |parcel| {
            plan.destinations[&parcel.topic].config.is_none()
        }),
        among(plan, "oversize", "the record is near or over the topic's max.message.bytes, and is refused unless it compresses", |parcel| {
            plan.is_oversize(parcel)
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Those that take a look at the sources and their groups. What cannot be checked is a warning too.
pub fn of_cluster(desk: &Desk, plan: &Plan, target: &Target) -> Vec<Warning> {
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    for (chosen, parcel) in plan.parcels().filter(|(chosen, _)| chosen.rank.topic != chosen.at.topic) {
        by_source.entry(&*chosen.rank.topic).or_default().push((chosen, parcel));
    }
    let mut warnings = Vec::new();
    for (source, letters) in by_source {
        let all = || letters.iter().map(|(chosen, _)| Id::from(&chosen.at));
        let unchecked = |what: &str, error: anyhow::Error| {
            Warning::about("unchecked", format!("{what} `{source}` could not be checked: {error:#}"), all())
        };
        let newer = "a newer record has the same key, and the redriven one would run after it";
        warnings.extend(match overtaken(desk, source, &letters) {
            Ok((ids, passed_over)) => {
                let rest = (passed_over > 0).then(|| anyhow::anyhow!("{passed_over} were not read"));
                [Warning::about("newer-records", newer, ids), rest.and_then(|it| unchecked("newer records on", it))]
            }
            Err(error) => [None, unchecked("newer records on", error)],
        });
        if *target == Target::Source {
            warnings.push(match other_groups(desk, source, &letters) {
                Ok(groups) if groups.is_empty() => None,
                Ok(groups) => {
                    let mend = "all but nixie's routes would get the records again, which --to route avoids";
                    let problem = format!("`{source}` is also read by `{}`; {mend}", groups.join("`, `"));
                    Warning::about("other-groups", problem, all())
                }
                Err(error) => unchecked("other groups on", error),
            });
        }
    }
    warnings.into_iter().flatten().collect()
}

fn loses_shape(parcel: &Parcel) -> bool {
    let bracket = |content: &Content| {
        let value = content.value()?;
        let first = *value.trim_ascii_start().first().filter(|first| b"{[".contains(first))?;
        serde_json::from_slice::<IgnoredAny>(value).ok().map(|_| first)
    };
    parcel.fixed.as_ref().is_some_and(|fixed| bracket(&parcel.original).is_some_and(|old| bracket(fixed) != Some(old)))
}

fn among(plan: &Plan, code: &'static str, problem: &str, is_affected: impl Fn(&Parcel) -> bool) -> Option<Warning> {
    Warning::about(
        code,
        problem,
        plan.parcels().filter(|(_, parcel)| is_affected(parcel)).map(|(it, _)| (&it.at).into()),
    )
}

fn other_groups(desk: &Desk, source: &str, letters: &[(&Chosen, &Parcel)]) -> Result<Vec<String>> {
    let own: BTreeSet<_> =
        letters.iter().filter_map(|(it, _)| Some(desk.chosen(it).facts.group?.into_owned())).collect();
    let mut groups = desk.cluster.readers(source)?;
    groups.retain(|group| own.iter().all(|own| group != own && *group != backlog_group(own)));
    groups.sort();
    Ok(groups)
}

/// The letters whose key has a later record that is not among them, and how many records were not searched.
fn overtaken(desk: &Desk, source: &str, letters: &[(&Chosen, &Parcel)]) -> Result<(Vec<Id>, i64)> {
    let keyed = Vec::from_iter(letters.iter().filter_map(|(it, parcel)| Some((*it, parcel.original.key()?))));
    if keyed.is_empty() || matches!(desk.cluster.topic(source)?, TopicLookup::Nothing) {
        return Ok((Vec::new(), 0));
    }
    let chosen: HashSet<_> = keyed.iter().map(|(it, _)| (it.rank.partition, it.rank.offset)).collect();
    let mut newest: HashMap<_, _> = keyed.iter().map(|(it, key)| ((it.rank.partition, key.to_vec()), -1)).collect();
    let mut logs = desk.cluster.logs(source)?;
    let (share, mut passed_over) = (MAX_SEARCHED / logs.len() as i64, 0);
    for (partition, log) in (0..).zip(&mut logs) {
        let first =
            keyed.iter().find(|(it, _)| it.rank.partition == partition).map_or(log.end, |(it, _)| it.rank.offset);
        let start = first.clamp(log.start, log.end);
        log.start = start.max(log.end - share);
        passed_over += log.start - start;
    }
    let mut progress = Progress::new("newer records", logs.iter().map(|log| log.end - log.start).sum());
    let _ = desk.cluster.tail(desk.reader_group(), source).read(&logs, |at, record| {
        progress.step();
        if let Some(newest) = record.key().and_then(|key| newest.get_mut(&(at.partition, key.to_vec()))) {
            // An earlier redrive counts where it was first read.
            let offset = redrive::first_offset(&record).unwrap_or(at.offset);
            *newest = if chosen.contains(&(at.partition, offset)) { *newest } else { offset.max(*newest) };
        }
        desk.require_asker().map_or(ControlFlow::Break(()), ControlFlow::Continue)
    })?;
    let overtaken = keyed.iter().filter(|(it, key)| newest[&(it.rank.partition, key.to_vec())] > it.rank.offset);
    Ok((overtaken.map(|(it, _)| (&it.at).into()).collect(), passed_over))
}
