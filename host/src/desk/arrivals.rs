//! Uncertain letters that did reach their target, and so must not be sent again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;

use super::plan::{Move, Plan};
use super::progress::Progress;
use super::{Desk, Id, Letter};
use crate::letter::State;
use crate::letter::redrive::{self, RedriveKey};
use crate::record::Content;

/// Of each target, the newest.
const MAX_SEARCHED: i64 = 5_000_000;

impl Plan {
    /// Sets `arrived_at` of each parcel that it finds, with the value that was sent.
    pub(super) fn find_arrivals(&mut self, desk: &Desk) -> Result<()> {
        let mut sought = BTreeMap::<_, HashMap<_, Vec<_>>>::new();
        for (index, planned) in self.moves.iter().enumerate().filter(|(_, it)| it.chosen.state == State::Uncertain) {
            if let Some((parcel, postmark)) = planned.parcel.as_ref().zip(postmark(desk, planned)) {
                sought.entry(parcel.topic.clone()).or_default().entry(postmark).or_default().push(index);
            }
        }
        if sought.is_empty() {
            return Ok(());
        }
        let mut found = HashMap::new();
        for (topic, mut sought) in sought {
            let mut logs = desk.cluster.logs(&topic)?;
            let share = MAX_SEARCHED / logs.len() as i64;
            logs.iter_mut().for_each(|log| log.start = log.start.max(log.end - share));
            let mut progress = Progress::new("records searched", logs.iter().map(|log| log.end - log.start).sum());
            let _ = desk.cluster.tail(desk.reader_group(), &topic).read(&logs, |at, record| {
                progress.step();
                if let Some((postmark, addressee)) = RedriveKey::of(&topic, &record)
                    && let Some(indexes) = sought.get_mut(&postmark)
                    && let Some(place) =
                        indexes.iter().position(|it| is_its(desk, &self.moves[*it], &record, addressee))
                {
                    found.insert(indexes.remove(place), (Id::from(&at), record));
                }
                ControlFlow::Continue(())
            })?;
        }
        // Behind one that is sent, the rest of its key is sent again too, so that the newest is the last.
        let mut sent_lanes = HashSet::new();
        for (index, Move { chosen, parcel }) in self.moves.iter_mut().enumerate() {
            let lane = desk.chosen(chosen).lane();
            let arrival = found.remove(&index).filter(|_| lane.is_none_or(|lane| !sent_lanes.contains(&lane)));
            let (Some(parcel), Some((at, record))) = (parcel, arrival) else {
                sent_lanes.extend(lane);
                continue;
            };
            let sent = || Content::new(record.key(), record.value(), parcel.original.headers());
            parcel.fixed = (record.value() != parcel.original.value()).then(sent);
            parcel.arrived_at = Some(at);
        }
        Ok(())
    }
}

/// As the run that claimed the letter would have sent it.
fn postmark(desk: &Desk, Move { chosen, parcel }: &Move) -> Option<RedriveKey> {
    let Letter { facts, standing, .. } = desk.chosen(chosen);
    Some(RedriveKey {
        batch: standing?.batch.as_deref()?.into(),
        origin: facts.origin()?.to_string(),
        produced_at: facts.timestamp.map(|timestamp| timestamp.millis),
        count: redrive::count(&facts, &parcel.as_ref()?.original).saturating_add(1),
    })
}

/// Another system's letters may share an origin, and differ only in their values.
fn is_its(desk: &Desk, Move { chosen, parcel }: &Move, record: &Content, addressee: Option<&str>) -> bool {
    let facts = desk.chosen(chosen).facts;
    let fits = |planned: &Content| planned.key() == record.key() && (facts.is_own || planned.value() == record.value());
    (addressee.is_none() || facts.group.as_deref() == addressee) && parcel.as_ref().is_some_and(|it| fits(it.content()))
}
