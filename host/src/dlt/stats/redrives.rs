//! How the redriven records have ended. One that has not come back has succeeded only if its group has run it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use serde::Serialize;

use crate::checkpoint::key_hash;
use crate::dlt::audit::AuditEntry;
use crate::dlt::redriven::GroupProgress;
use crate::dlt::{Letter, RecordId, Result, Scanner};
use crate::letter::LetterState;
use crate::record::Origin;

/// These figures cover all dead letters that the topics still hold, whatever the filter.
#[derive(Serialize)]
pub struct RedriveStats {
    pub redriven: usize,
    pub parked_again: usize,
    /// These are not known to have run, or wait to be retried.
    pub pending: usize,
    /// This is the share of the others that have not come back. It is `None` if all are pending.
    pub success_rate: Option<f64>,
}

#[derive(Default)]
pub struct RedriveCounter {
    /// Each redriven dead letter has its key's hash here, by the offset of its last event and its audit topic.
    redriven: HashMap<(i64, usize), u64>,
    /// Each dead letter that a redrive has led to has its origin and the number of that redrive here.
    parked_again: HashSet<(Option<String>, RecordId, u32)>,
}

/// A redriven record, with the place that it was sent to.
struct Sent {
    place: RecordId,
    origin: Option<Origin>,
    key_hash: u64,
}

impl RedriveCounter {
    pub fn add(&mut self, letter @ Letter { metadata, .. }: &Letter) {
        if let Some(event) = letter.last_event.filter(|_| letter.state == LetterState::Redriven) {
            self.redriven.insert((event.offset, letter.audit_topic), key_hash(metadata.key.as_deref()));
        }
        if metadata.redrives > 0 {
            self.parked_again.insert((
                metadata.group.as_deref().map(String::from),
                letter.source_position(),
                metadata.redrives,
            ));
        }
    }

    pub fn finish(self, scanner: &Scanner) -> Result<Option<RedriveStats>> {
        let redriven = self.redriven.len();
        if redriven == 0 {
            return Ok(None);
        }
        let mut by_group = BTreeMap::<String, Vec<Sent>>::new();
        scanner.scan_audit(|AuditEntry { event, letter, .. }| {
            let next = (event.consumer_group.clone(), letter.source_position(), event.redrives.saturating_add(1));
            if let Some(&key_hash) = self.redriven.get(&(letter.at.offset, letter.audit_topic))
                && !self.parked_again.contains(&next)
                && let (Some(group), Some(Ok(place))) = (next.0, event.new_id.as_deref().map(str::parse))
            {
                by_group.entry(group).or_default().push(Sent { place, origin: letter.metadata.origin(), key_hash });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let parked_again = self.parked_again.len().min(redriven);
        // A group whose commits may not be read is not known to have run anything.
        let finished = by_group.iter().map(|(group, sent)| count_finished(scanner, group, sent).unwrap_or(0));
        let succeeded = finished.sum::<usize>().min(redriven - parked_again);
        let ended = succeeded + parked_again;
        let success_rate = (ended > 0).then(|| succeeded as f64 / ended as f64);
        Ok(Some(RedriveStats { redriven, parked_again, pending: redriven - ended, success_rate }))
    }
}

fn count_finished(scanner: &Scanner, group: &str, sent: &[Sent]) -> anyhow::Result<usize> {
    let mut progress = GroupProgress::new(scanner.context(), group)?;
    let mut finished = 0;
    for Sent { place, origin, key_hash } in sent {
        let is_waiting = origin.as_ref().map_or(Ok(false), |origin| progress.is_waiting(origin, *key_hash))?;
        finished += usize::from(progress.has_passed(place)? && !is_waiting);
    }
    Ok(finished)
}
