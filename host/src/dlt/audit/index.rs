//! The dead letters' states, folded from the events of one audit topic. No I/O.
//!
//! Kafka has no compare-and-set, but it has an order. Each event names the one before it, and is void if
//! another came between. So of two operators who claim a dead letter, every reader sees the same one win.

use std::collections::{BTreeMap, HashMap, HashSet};

use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::dlt::letter::hash128;
use crate::letter::event::{AuditStep, BatchStart, StateChange, VERSION};
use crate::letter::{AuditAction, AuditEvent, LetterMetadata, LetterState};
use crate::record::{Content, Millis, Origin};

pub type IdentityHashes = HashSet<u128, RandomState>;

#[derive(Default)]
pub struct AuditIndex {
    last_events: HashMap<u128, LastEvent, RandomState>,
    batches: BTreeMap<Arc<str>, Option<BatchStart>>,
    /// These are the offsets of the events that lost to another run's.
    void: HashSet<i64>,
    /// If this is set, the events of all other dead letters are passed over.
    only: Option<IdentityHashes>,
    /// This counts the events of a version that this nixie does not know.
    newer: usize,
}

/// This is what a dead letter's last valid event says.
pub struct LastEvent {
    pub offset: i64,
    /// The batch is `None` if the event was undone.
    pub batch: Option<Arc<str>>,
    state: LetterState,
    at: Millis,
    parked_at: Option<Millis>,
    /// This is the offset of the dead letter that the event names.
    letter_offset: i64,
}

impl AuditIndex {
    /// Returns the state that the events give the dead letter at that place, or `None` if none covers it.
    ///
    /// An event covers its dead letter and the copies before it, but not the same record parked anew.
    pub fn state(&self, identity_hash: u128, at: &Origin) -> Option<LetterState> {
        let event = self.last_event(identity_hash)?;
        let parked_at = at.timestamp.map(|timestamp| timestamp.millis);
        // Some systems give every dead letter of a record that record's timestamp, so only the offset tells them apart.
        let end = || self.batch_start(event.batch.as_deref()?)?.ends.get(&*at.topic)?.get(at.partition as usize);
        let is_covered = match parked_at == event.parked_at {
            true => at.offset <= event.letter_offset || end().is_none_or(|end| at.offset < *end),
            false => parked_at <= Some(event.at),
        };
        is_covered.then_some(event.state)
    }

    /// Forgets all other dead letters, and passes over their events from now on.
    pub fn keep_only(&mut self, identity_hashes: IdentityHashes) {
        self.last_events.retain(|identity_hash, _| identity_hashes.contains(identity_hash));
        self.last_events.shrink_to_fit();
        self.void.clear();
        self.only = Some(identity_hashes);
    }

    pub fn clear(&mut self) {
        *self = Self { only: self.only.take(), ..Self::default() };
    }

    pub fn last_event(&self, identity_hash: u128) -> Option<&LastEvent> {
        self.last_events.get(&identity_hash)
    }

    pub fn is_void(&self, offset: i64) -> bool {
        self.void.contains(&offset)
    }

    pub fn batch_start(&self, batch: &str) -> Option<&BatchStart> {
        self.batches.get(batch)?.as_ref()
    }

    /// Counts the dead letters that the batch has claimed.
    pub fn claimed_by(&self, batch: &str) -> usize {
        self.last_events.values().filter(|event| event.batch.as_deref() == Some(batch)).count()
    }

    pub fn has_newer_events(&self) -> bool {
        self.newer > 0
    }

    pub fn size(&self) -> usize {
        self.last_events.len() + self.void.len()
    }

    pub fn apply(&mut self, offset: i64, event: &Content) {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        if let Some((only, key)) = self.only.as_ref().zip(event.key())
            && !only.contains(&hash128(key))
            && !key.starts_with(BatchStart::KEY_PREFIX.as_bytes())
            // Such an event may also close a copy that has another identity.
            && !key.starts_with(LetterMetadata::UNKNOWN_ORIGIN_PREFIX.as_bytes())
        {
            return;
        }
        let value = event.value().unwrap_or_default();
        let Some(change) = serde_json::from_slice::<StateChange>(value).ok().filter(|change| change.version == VERSION)
        else {
            self.newer += usize::from(serde_json::from_slice(value).is_ok_and(|it: Versioned| it.version > VERSION));
            return;
        };
        let Some(batch) = change.batch.as_deref() else { return };
        let batch = self.batches.get_key_value(batch).map_or_else(|| batch.into(), |(known, _)| Arc::clone(known));
        let start = self.batches.entry(batch.clone()).or_default();
        if change.action == AuditAction::Batch && start.is_none() {
            *start = serde_json::from_slice(value).ok();
        }
        let (Some(state), Some(identity)) = (change.state, event.key()) else { return };
        // If no event is known, the one that this event names has expired.
        if self.last_events.get(&hash128(identity)).is_some_and(|last| change.after != Some(last.offset)) {
            self.void.insert(offset);
            return;
        }
        let batch = (change.step != Some(AuditStep::Undone)).then_some(batch);
        let letter_offset = change.id.and_then(|id| id.rsplit(':').next()?.parse().ok()).unwrap_or(-1);
        let last_event = LastEvent { offset, batch, state, at: change.at, parked_at: change.parked_at, letter_offset };
        // A dead letter that is known only by its position would otherwise be a new one on the quarantine topic.
        if state == LetterState::Quarantined
            && identity.starts_with(LetterMetadata::UNKNOWN_ORIGIN_PREFIX.as_bytes())
            && let Ok(AuditEvent { new_id: Some(copy), .. }) = serde_json::from_slice(value)
        {
            let copy = hash128(format!("{}{copy}", LetterMetadata::UNKNOWN_ORIGIN_PREFIX).as_bytes());
            self.last_events.insert(copy, LastEvent { batch: None, ..last_event });
        }
        self.last_events.insert(hash128(identity), last_event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(batch: &str, after: Option<i64>, state: LetterState) -> Content {
        let batch = Some(batch.into());
        let state = Some(state);
        AuditEvent { version: VERSION, at: 200, parked_at: Some(100), batch, after, state, ..AuditEvent::default() }
            .record("l")
    }

    #[test]
    fn of_two_claims_the_first_wins_and_the_losers_result_is_void() {
        let mut index = AuditIndex::default();
        index.apply(0, &event("a", None, LetterState::Uncertain));
        index.apply(1, &event("b", None, LetterState::Uncertain));
        index.apply(2, &event("b", Some(1), LetterState::Discarded));
        assert_eq!(index.last_events[&hash128(b"l")].offset, 0);
        assert_eq!(index.void, [1, 2].into());
        index.apply(3, &event("a", Some(0), LetterState::Redriven));
        let last_event = index.last_events.get(&hash128(b"l"));
        assert_eq!(last_event.unwrap().batch.as_deref(), Some("a"));
        let at = |millis| Origin {
            topic: "t".into(),
            partition: 0,
            offset: 0,
            timestamp: Some(crate::record::Timestamp { millis, log_append: false }),
        };
        let states = [100, 150, 201].map(|parked_at| index.state(hash128(b"l"), &at(parked_at)));
        assert_eq!(states, [Some(LetterState::Redriven), Some(LetterState::Redriven), None]);
    }

    #[test]
    fn only_a_newer_version_counts_as_not_understood() {
        let mut index = AuditIndex::default();
        for value in [&br#"{"version": 2, "action": "burn"}"#[..], b"other", br#"{"version": 1}"#] {
            index.apply(0, &Content::new(Some(b"l"), Some(value), []));
        }
        assert_eq!((index.newer, index.last_events.len()), (1, 0));
    }
}
