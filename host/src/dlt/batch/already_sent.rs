//! Uncertain dead letters that did reach their target, and so must not be sent again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;

use super::plan::PlannedLetter;
use crate::dlt::{Letter, LetterStates, RecordId};
use crate::letter::LetterState;
use crate::letter::redrive::{self, RedriveKey};
use crate::record::Content;

/// The search reads at most this many of the newest records of each target.
const MAX_SEARCHED: i64 = 5_000_000;

/// Sets `already_at` of each record that is found on its target, with the value that was sent.
pub(super) fn mark_already_sent(states: &LetterStates, letters: &mut [PlannedLetter]) -> Result<()> {
    let context = &states.context;
    let mut sought = BTreeMap::<_, HashMap<_, Vec<_>>>::new();
    for (index, planned) in letters.iter().enumerate().filter(|(_, it)| it.selected.state == LetterState::Uncertain) {
        if let Some((outgoing, key)) = planned.outgoing.as_ref().zip(expected_key(states, planned)) {
            sought.entry(outgoing.topic.clone()).or_default().entry(key).or_default().push(index);
        }
    }
    if sought.is_empty() {
        return Ok(());
    }
    let mut found = HashMap::new();
    for (topic, mut sought) in sought {
        let mut logs = context.cluster.logs(&topic)?;
        let share = MAX_SEARCHED / logs.len() as i64;
        logs.iter_mut().for_each(|log| log.start = log.start.max(log.end - share));
        let mut progress = context.progress("records searched", logs.iter().map(|log| log.end - log.start).sum());
        let _ = context.tail(&topic).read(&logs, |at, record| {
            progress.step();
            if let Some((key, addressee)) = RedriveKey::of(&topic, &record)
                && let Some(indexes) = sought.get_mut(&key)
                && let Some(position) =
                    indexes.iter().position(|it| is_same_record(states, &letters[*it], &record, addressee))
            {
                found.insert(indexes.remove(position), (RecordId::from(&at), record));
            }
            ControlFlow::Continue(())
        })?;
    }
    // Once a record is sent again, so are the later records of its key, so that the newest is still the last.
    let mut resent_keys = HashSet::new();
    for (index, PlannedLetter { selected, outgoing }) in letters.iter_mut().enumerate() {
        let key_hash = selected.letter(states).key_hash();
        let arrival = found.remove(&index).filter(|_| key_hash.is_none_or(|key_hash| !resent_keys.contains(&key_hash)));
        let (Some(outgoing), Some((at, record))) = (outgoing, arrival) else {
            resent_keys.extend(key_hash);
            continue;
        };
        let sent = || Content::new(record.key(), record.value(), outgoing.original.headers());
        outgoing.fixed = (record.value() != outgoing.original.value()).then(sent);
        outgoing.already_at = Some(at);
    }
    Ok(())
}

/// Returns the key with which the run that claimed the dead letter would have sent it.
fn expected_key(states: &LetterStates, PlannedLetter { selected, outgoing }: &PlannedLetter) -> Option<RedriveKey> {
    let Letter { metadata, last_event, .. } = selected.letter(states);
    Some(RedriveKey {
        batch: last_event?.batch.as_deref()?.into(),
        origin: metadata.origin()?.to_string(),
        produced_at: metadata.timestamp.map(|timestamp| timestamp.millis),
        count: redrive::count(&metadata, &outgoing.as_ref()?.original).saturating_add(1),
    })
}

/// Another system's dead letters may share an origin, and differ only in their values.
fn is_same_record(
    states: &LetterStates,
    PlannedLetter { selected, outgoing }: &PlannedLetter,
    record: &Content,
    addressee: Option<&str>,
) -> bool {
    let metadata = selected.letter(states).metadata;
    let fits =
        |planned: &Content| planned.key() == record.key() && (metadata.is_own || planned.value() == record.value());
    (addressee.is_none() || metadata.group.as_deref() == addressee)
        && outgoing.as_ref().is_some_and(|it| fits(it.content()))
}
