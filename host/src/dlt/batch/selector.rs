//! Selects the dead letters of a batch, before anything is planned or sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::request::short_hash;
use super::{BatchRequest, MAX_BATCH_BYTES};
use crate::dlt::scan::EndOffsets;
use crate::dlt::{DltError, Filter, Letter, LetterStates, Matcher, RecordId, Result, Scanner};
use crate::letter::event::{BatchStart, VERSION};
use crate::letter::{AuditAction, LetterState};
use crate::record::{Content, Millis, Origin};

/// A snapshot is what a dry run has seen, so that its batch takes no dead letter that nobody has looked at.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DryRunSnapshot {
    pub at: Millis,
    ends: EndOffsets,
    /// The digest covers the selected dead letters, each with its last event.
    digest: String,
}

pub struct SelectedLetter {
    pub at: Origin,
    pub stored: Content,
    pub state: LetterState,
    pub(super) last_event_offset: Option<i64>,
    pub(super) source_position: RecordId,
}

/// This is what selecting found out, besides the dead letters themselves.
pub struct BatchSelection {
    pub(super) start: BatchStart,
    digest: String,
    /// Earlier runs of the batch have dealt with this many dead letters.
    pub done_before: usize,
    /// These match, but are uncertain, and the filter does not ask for that state.
    pub uncertain: Vec<RecordId>,
    /// For each key hash with an uncertain dead letter that is not selected, this has the first one's source position.
    pub(super) uncertain_keys: HashMap<u128, RecordId>,
}

/// This keeps the dead letters with the lowest source positions, since they are not parked in their key's order.
struct LowestPositions {
    limit: Option<usize>,
    letters: BTreeMap<(RecordId, RecordId), (u128, SelectedLetter)>,
    identity_hashes: BTreeSet<u128>,
    bytes: usize,
}

/// Returns the selected dead letters in the order in which they were first read.
pub(super) fn select(scanner: &mut Scanner, request: &BatchRequest) -> Result<(Vec<SelectedLetter>, BatchSelection)> {
    let BatchRequest { filter, snapshot, .. } = request;
    if filter.state == Some(LetterState::Skipped) {
        return Err(DltError::SkipsSelected);
    }
    let name = request.batch.clone().unwrap_or_else(new_batch_name);
    scanner.catch_up()?;
    let logs = &scanner.states.logs;
    logs.iter().try_for_each(|log| log.require_known_version())?;

    let mut bounds = scanner.bounds()?;
    if let Some(snapshot) = snapshot {
        bounds.end_at(&snapshot.ends);
    }
    let earlier_start = logs.iter().find_map(|log| log.index.batch_start(&name));
    let start = batch_start(request, &name, earlier_start, bounds.ends())?;
    bounds.end_at(&start.ends);

    let wants_uncertain = filter.state == Some(LetterState::Uncertain);
    let claimed: usize = logs.iter().map(|log| log.index.claimed_by(&name)).sum();
    let limit = filter.limit.map(|limit| if wants_uncertain { limit } else { limit.saturating_sub(claimed) });
    let in_wanted_state = Filter { now: start.at, limit: None, ..filter.clone() };
    let in_any_state = Filter { state: None, ..in_wanted_state.clone() };
    let mut wanted = Matcher::new(&in_wanted_state);
    let mut any_state = Matcher::new(&in_any_state);

    let mut lowest = LowestPositions { limit, letters: BTreeMap::new(), identity_hashes: BTreeSet::new(), bytes: 0 };
    let mut unseen_ids = filter.ids.clone();
    let mut done_before = 0;
    let mut uncertain = Vec::new();
    let mut uncertain_keys = Vec::new();
    let _ = scanner.scan(&bounds, |letter| {
        let is_named = unseen_ids.remove(&letter.at.into());
        let is_uncertain = letter.state == LetterState::Uncertain;
        let last_batch = letter.last_event.and_then(|event| event.batch.as_deref());
        let is_of_batch = letter.state != LetterState::Open && last_batch == Some(&name);
        if is_uncertain && let Some(key_hash) = letter.key_hash() {
            uncertain_keys.push((letter.identity_hash, key_hash, letter.source_position()));
        }
        if is_uncertain && !wants_uncertain {
            uncertain.extend(any_state.accept(letter).then(|| letter.at.into()));
        } else if is_of_batch && !is_uncertain {
            done_before += usize::from(any_state.accept(letter));
        } else if is_named && !wants_uncertain && !filter.matches_state(letter.state) {
            return Err(DltError::AlreadyClosed { id: letter.at.into(), state: letter.state });
        } else if wanted.accept(letter) {
            lowest.offer(letter)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if let Some(id) = unseen_ids.first() {
        return Err(scanner.context().topics.not_found(id));
    }

    let letters = Vec::from_iter(lowest.letters.into_values().map(|(_, selected)| selected));
    let lines = letters.iter().map(|it| format!("{} {:?}\n", it.at, it.last_event_offset));
    let digest = short_hash(&String::from_iter(lines));
    // A batch that resumes has changed some dead letters itself.
    if earlier_start.is_none() && snapshot.as_ref().is_some_and(|snapshot| snapshot.digest != digest) {
        return Err(DltError::DryRunOutdated);
    }
    // The lowest position of each key comes last, and so is the one that the map keeps.
    uncertain_keys.sort_by(|one, other| other.2.cmp(&one.2));
    uncertain_keys.retain(|(identity_hash, ..)| !lowest.identity_hashes.contains(identity_hash));
    let uncertain_keys = uncertain_keys.into_iter().map(|(_, key_hash, position)| (key_hash, position)).collect();
    Ok((letters, BatchSelection { start, digest, done_before, uncertain, uncertain_keys }))
}

fn new_batch_name() -> String {
    format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), fastrand::u16(..))
}

/// Returns the start record of an earlier run of the batch, or a new one.
fn batch_start(
    request: &BatchRequest,
    name: &str,
    earlier: Option<&BatchStart>,
    ends: EndOffsets,
) -> Result<BatchStart> {
    let fingerprint = request.fingerprint();
    match earlier {
        Some(earlier) if earlier.fingerprint == fingerprint => Ok(earlier.clone()),
        Some(_) => Err(DltError::BatchChanged { batch: name.into() }),
        None => Ok(BatchStart {
            version: VERSION,
            action: AuditAction::Batch,
            at: request.filter.now,
            operator: request.operator.clone(),
            batch: name.into(),
            fingerprint,
            ends,
        }),
    }
}

impl LowestPositions {
    fn offer(&mut self, letter: &Letter) -> Result<()> {
        if !self.identity_hashes.insert(letter.identity_hash) {
            return Ok(());
        }
        let selected = SelectedLetter {
            at: letter.at.clone(),
            stored: letter.stored.clone(),
            state: letter.state,
            last_event_offset: letter.last_event.map(|event| event.offset),
            source_position: letter.source_position(),
        };
        self.bytes += selected.stored.size();
        self.letters.insert((selected.source_position.clone(), letter.at.into()), (letter.identity_hash, selected));
        if self.limit.is_some_and(|limit| self.letters.len() > limit)
            && let Some((_, (identity_hash, highest))) = self.letters.pop_last()
        {
            self.bytes -= highest.stored.size();
            self.identity_hashes.remove(&identity_hash);
        }
        if self.bytes > MAX_BATCH_BYTES { Err(DltError::BatchTooLarge) } else { Ok(()) }
    }
}

impl SelectedLetter {
    /// Parses the dead letter again, with the state that it has now.
    pub(super) fn letter<'a>(&'a self, states: &'a LetterStates) -> Letter<'a> {
        states.letter(&self.at, &self.stored).expect("it was a dead letter when it was selected")
    }
}

impl BatchSelection {
    pub fn snapshot(&self) -> DryRunSnapshot {
        DryRunSnapshot { at: self.start.at, ends: self.start.ends.clone(), digest: self.digest.clone() }
    }
}
