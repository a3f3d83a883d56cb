//! How the redriven records have ended. One that has not come back has succeeded only if its group has run it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use serde::Serialize;

use crate::checkpoint::key_hash;
use crate::dlt::audit::AuditEntry;
use crate::dlt::redriven::GroupProgress;
use crate::dlt::{Filter, Letter, RecordId, Result, Scanner};
use crate::letter::{AuditAction, LetterState};
use crate::record::Origin;

/// These figures cover all dead letters that the topics still hold, or those of one batch.
#[derive(Serialize)]
pub struct RedriveStats {
    pub redriven: usize,
    pub parked_again: usize,
    /// These have failed again and were skipped. They have not come back, so the rate counts them as successes.
    pub skipped: usize,
    /// These are not known to have run, or wait to be retried.
    pub pending: usize,
    /// This is the share of the others that have not come back. It is `None` if all are pending.
    pub success_rate: Option<f64>,
}

#[derive(Default)]
pub struct RedriveCounter {
    /// With a batch, other redrives do not count.
    batch: Option<String>,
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

impl RedriveStats {
    /// Returns `None` if the batch is not the last to have redriven any dead letter.
    pub fn of_batch(scanner: &mut Scanner, batch: &str) -> Result<Option<Self>> {
        // A record may come back and be committed between the two readings, and would seem to have succeeded.
        match Self::count_batch(scanner, batch)? {
            Some(Self { pending: 0, .. }) => Self::count_batch(scanner, batch),
            stats => Ok(stats),
        }
    }

    fn count_batch(scanner: &mut Scanner, batch: &str) -> Result<Option<Self>> {
        scanner.catch_up()?;
        let mut counter = RedriveCounter { batch: Some(batch.into()), ..RedriveCounter::default() };
        let mut add = |letter: &Letter| {
            counter.add(letter);
            Ok(ControlFlow::Continue(()))
        };
        let _ = scanner.scan(&scanner.bounds()?, &mut add)?;
        scanner.scan_skips_for(&Filter::default(), add)?;
        counter.finish(scanner)
    }
}

impl RedriveCounter {
    pub fn add(&mut self, letter @ Letter { metadata, .. }: &Letter) {
        let counts = |batch: Option<&str>| self.batch.is_none() || batch == self.batch.as_deref();
        let is_redriven = letter.state == LetterState::Redriven;
        if let Some(event) = letter.last_event.filter(|event| is_redriven && counts(event.batch.as_deref())) {
            self.redriven.insert((event.offset, letter.audit_topic), key_hash(metadata.key.as_deref()));
        }
        if metadata.redrives > 0 && letter.state != LetterState::Skipped && counts(metadata.batch.as_deref()) {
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
        let (mut awaited, mut skipped) = (HashSet::new(), HashSet::new());
        scanner.scan_audit(|AuditEntry { event, letter, .. }| {
            if event.action == AuditAction::Skip && event.redrives > 0 {
                skipped.insert((event.consumer_group.clone(), letter.source_position(), event.redrives));
            }
            let next = (event.consumer_group.clone(), letter.source_position(), event.redrives.saturating_add(1));
            if let Some(&key_hash) = self.redriven.get(&(letter.at.offset, letter.audit_topic))
                && !self.parked_again.contains(&next)
                && let (Some(group), Some(Ok(place))) = (next.0.clone(), event.new_id.as_deref().map(str::parse))
            {
                awaited.insert(next);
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
        let skipped = skipped.intersection(&awaited).count().min(succeeded);
        Ok(Some(RedriveStats { redriven, parked_again, skipped, pending: redriven - ended, success_rate }))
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
