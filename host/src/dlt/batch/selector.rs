//! Selects the dead letters of a batch, before anything is planned or sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::request::short_hash;
use super::{BatchRequest, MAX_BATCH_BYTES};
use crate::dlt::archive::ArchivedFacts;
use crate::dlt::letter::LetterKind;
use crate::dlt::scan::{EndOffsets, ScanBounds};
use crate::dlt::{DltError, Filter, Letter, LetterStates, Matcher, RecordId, Result, Scanner};
use crate::letter::event::{BatchStart, VERSION};
use crate::letter::{AuditAction, AuditEvent, LetterState};
use crate::record::{Content, Millis, Origin};

/// A selection that is larger than this is only measured at first, so that one over the limit is refused unloaded.
const MAX_UNMEASURED_BYTES: usize = 16 << 20;
/// A selected dead letter takes this much memory besides its own bytes.
const LETTER_OVERHEAD_BYTES: usize = 256;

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
    archived: Option<Box<ArchivedFacts>>,
    skip: Option<Box<AuditEvent>>,
}

/// This is what selecting found out, besides the dead letters themselves.
pub struct BatchSelection {
    pub(super) start: BatchStart,
    digest: String,
    /// These were named, and somebody has dealt with them.
    pub(super) closed: Vec<RecordId>,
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
    max_bytes: usize,
}

/// Returns the selected dead letters in the order in which they were first read.
pub(super) fn select(scanner: &mut Scanner, request: &BatchRequest) -> Result<(Vec<SelectedLetter>, BatchSelection)> {
    let BatchRequest { filter, snapshot, .. } = request;
    if filter.state == Some(LetterState::Skipped) && request.action.redrive().is_none() {
        return Err(DltError::SkipsSelected);
    }
    let name = request.batch.clone().unwrap_or_else(new_batch_name);
    scanner.catch_up()?;
    let logs = &scanner.states.logs;
    logs.iter().try_for_each(|log| log.require_known_version())?;

    let mut bounds = scanner.bounds()?;
    // Skipped records are sent only if they are asked for, or if that was begun before.
    let is_from_archive = scanner.context().archive.is_some();
    if request.action.redrive().is_some()
        && !is_from_archive
        && matches!(filter.state, Some(LetterState::Skipped | LetterState::Uncertain))
    {
        bounds.extend(scanner.audit_bounds()?);
    }
    if let Some(snapshot) = snapshot {
        bounds.end_at(&snapshot.ends);
    }
    let earlier_start = logs.iter().find_map(|log| log.index.batch_start(&name));
    let start = batch_start(request, is_from_archive, &name, earlier_start, scanner.covered_ends(&bounds)?)?;
    bounds.end_at(&start.ends);

    let claimed: usize = logs.iter().map(|log| log.index.claimed_by(&name)).sum();
    let wants_uncertain = filter.state == Some(LetterState::Uncertain);
    let limit = filter.limit.map(|limit| if wants_uncertain { limit } else { limit.saturating_sub(claimed) });
    let pass = Pass {
        scanner,
        bounds: &bounds,
        filter: &Filter { now: start.at, limit: None, ..filter.clone() },
        batch: &name,
    };

    // With a limit, what is kept never grows beyond it.
    let mut lowest = LowestPositions::new(limit, if limit.is_some() { MAX_BATCH_BYTES } else { MAX_UNMEASURED_BYTES });
    let others = match pass.run(|letter| lowest.offer(letter)) {
        Err(DltError::BatchTooLarge) if limit.is_none() => {
            lowest = LowestPositions::new(limit, MAX_BATCH_BYTES);
            let mut bytes = 0;
            pass.run(|letter| {
                bytes += weight(letter.stored);
                if bytes > MAX_BATCH_BYTES { Err(DltError::BatchTooLarge) } else { Ok(()) }
            })?;
            pass.run(|letter| lowest.offer(letter))?
        }
        others => others?,
    };
    let Unselected { closed, done_before, uncertain, mut uncertain_keys } = others;
    if let Some((id, state)) =
        closed.first().cloned().filter(|_| !request.leaves_out_closed || lowest.letters.is_empty())
    {
        return Err(DltError::AlreadyClosed { id, state });
    }
    let closed = closed.into_iter().map(|(id, _)| id).collect();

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
    Ok((letters, BatchSelection { start, digest, closed, done_before, uncertain, uncertain_keys }))
}

/// One scan of the dead letters that a request may take.
struct Pass<'a> {
    scanner: &'a Scanner,
    bounds: &'a ScanBounds,
    filter: &'a Filter,
    batch: &'a str,
}

#[derive(Default)]
struct Unselected {
    closed: Vec<(RecordId, LetterState)>,
    done_before: usize,
    uncertain: Vec<RecordId>,
    /// Each uncertain dead letter has its identity's hash, its key's hash and its source position here.
    uncertain_keys: Vec<(u128, u128, RecordId)>,
}

impl Pass<'_> {
    fn run(&self, mut select: impl FnMut(&Letter) -> Result<()>) -> Result<Unselected> {
        let Self { scanner, bounds, filter, batch } = *self;
        let wants_uncertain = filter.state == Some(LetterState::Uncertain);
        let in_any_state = Filter { state: None, ..filter.clone() };
        let mut wanted = Matcher::new(filter);
        let mut any_state = Matcher::new(&in_any_state);
        let mut unseen_ids = filter.ids.clone();
        let mut others = Unselected::default();
        let mut visit = |letter: &Letter| {
            let is_named = unseen_ids.remove(&letter.at.into());
            let is_uncertain = letter.state == LetterState::Uncertain;
            let last_batch = letter.last_event.and_then(|event| event.batch.as_deref());
            let is_of_batch = letter.state != LetterState::Open && last_batch == Some(batch);
            if is_uncertain && let Some(key_hash) = letter.key_hash() {
                others.uncertain_keys.push((letter.identity_hash, key_hash, letter.source_position()));
            }
            if is_uncertain && !wants_uncertain {
                others.uncertain.extend(any_state.accept(letter)?.then(|| letter.at.into()));
            } else if is_of_batch && !is_uncertain {
                others.done_before += usize::from(any_state.accept(letter)?);
            } else if is_named && !wants_uncertain && !filter.matches_state(letter.state) {
                others.closed.push((letter.at.into(), letter.state));
            } else if wanted.accept(letter)? {
                if letter.metadata.is_waiting {
                    return Err(DltError::WaitingRecord { id: letter.at.into() });
                }
                select(letter)?;
            }
            Ok(ControlFlow::Continue(()))
        };
        let _ = scanner.scan(bounds, &mut visit)?;
        scanner.scan_skips(bounds, visit)?;
        unseen_ids.first().map_or(Ok(others), |id| Err(scanner.context().topics.not_found(id)))
    }
}

fn weight(stored: &Content) -> usize {
    stored.size() + LETTER_OVERHEAD_BYTES
}

fn new_batch_name() -> String {
    format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), fastrand::u16(..))
}

/// Returns the start record of an earlier run of the batch, or a new one.
fn batch_start(
    request: &BatchRequest,
    is_from_archive: bool,
    name: &str,
    earlier: Option<&BatchStart>,
    ends: EndOffsets,
) -> Result<BatchStart> {
    let fingerprint = request.fingerprint(is_from_archive);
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
    fn new(limit: Option<usize>, max_bytes: usize) -> Self {
        Self { limit, letters: BTreeMap::new(), identity_hashes: BTreeSet::new(), bytes: 0, max_bytes }
    }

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
            archived: if let LetterKind::Archived(facts) = letter.kind { Some(facts.clone().into()) } else { None },
            skip: if let LetterKind::Skip(event) = letter.kind { Some(event.clone().into()) } else { None },
        };
        self.bytes += weight(&selected.stored);
        self.letters.insert((selected.source_position.clone(), letter.at.into()), (letter.identity_hash, selected));
        if self.limit.is_some_and(|limit| self.letters.len() > limit)
            && let Some((_, (identity_hash, highest))) = self.letters.pop_last()
        {
            self.bytes -= weight(&highest.stored);
            self.identity_hashes.remove(&identity_hash);
        }
        if self.bytes > self.max_bytes { Err(DltError::BatchTooLarge) } else { Ok(()) }
    }
}

impl SelectedLetter {
    /// Parses the dead letter again, with the state that it has now.
    pub(super) fn letter<'a>(&'a self, states: &'a LetterStates) -> Letter<'a> {
        let kind = self.skip.as_deref().map(LetterKind::Skip).or(self.archived.as_deref().map(LetterKind::Archived));
        states
            .letter(&self.at, &self.stored, kind.unwrap_or(LetterKind::Stored))
            .expect("it was a dead letter when it was selected")
    }
}

impl BatchSelection {
    pub fn snapshot(&self) -> DryRunSnapshot {
        DryRunSnapshot { at: self.start.at, ends: self.start.ends.clone(), digest: self.digest.clone() }
    }
}
