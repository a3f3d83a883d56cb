//! Uncertain letters that did reach their target, and so must not be sent again.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use anyhow::Result;

use super::plan::Plan;
use super::progress::Progress;
use super::{Desk, Id};
use crate::letter::State;
use crate::letter::redrive::{self, Postmark};
use crate::record::Content;

/// Of each target, the newest.
const MAX_SEARCHED: i64 = 5_000_000;

impl Plan {
    /// Sets `arrived_at` of each parcel that it finds, with the value that was sent.
    pub(super) fn find_arrivals(&mut self, desk: &Desk) -> Result<()> {
        let mut sought = BTreeMap::<_, HashMap<_, Vec<_>>>::new();
        for (index, planned) in self.moves.iter().enumerate().filter(|(_, it)| it.chosen.state == State::Uncertain) {
            let letter = desk.chosen(&planned.chosen);
            let batch = letter.standing.and_then(|standing| standing.batch.as_deref());
            if let (Some(parcel), Some(batch), Some(origin)) = (&planned.parcel, batch, letter.facts.origin()) {
                let count = redrive::count(&letter.facts, &parcel.original).saturating_add(1);
                let postmark = Postmark { batch: batch.into(), origin: origin.to_string(), count };
                let group = letter.facts.group.map(String::from);
                sought.entry(parcel.topic.clone()).or_default().entry(postmark).or_default().push((index, group));
            }
        }
        for (topic, mut sought) in sought {
            let mut logs = desk.cluster.logs(&topic)?;
            let share = MAX_SEARCHED / logs.len() as i64;
            logs.iter_mut().for_each(|log| log.start = log.start.max(log.end - share));
            let mut progress = Progress::new("records searched", logs.iter().map(|log| log.end - log.start).sum());
            let _ = desk.cluster.tail(desk.reader_group(), &topic).read(&logs, |at, record| {
                progress.step();
                if let Some((postmark, addressee)) = Postmark::of(&topic, &record)
                    && let Some(letters) = sought.get_mut(&postmark)
                    && let Some(place) =
                        letters.iter().position(|it| addressee.is_none() || it.1.as_deref() == addressee)
                    && let Some(parcel) = &mut self.moves[letters.remove(place).0].parcel
                {
                    let sent = || Content::new(record.key(), record.value(), parcel.original.headers());
                    parcel.fixed = (record.value() != parcel.original.value()).then(sent);
                    parcel.arrived_at = Some(Id::from(&at));
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(())
    }
}
