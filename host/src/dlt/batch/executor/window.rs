//! One window of dead letters: claim them in the audit, see which claims hold, send those, and write the results.

use std::collections::{BTreeMap, HashMap};
use std::time::{Instant, SystemTime};

use super::WRITE_TIMEOUT;
use super::audit_writer::AuditWriter;
use super::failure_monitor::RedriveFailureMonitor;
use super::outcome::BatchCounts;
use super::records::RecordBuilder;
use super::span::RedriveSpan;
use crate::clock::now;
use crate::dlt::batch::plan::{OutgoingRecord, PlannedLetter};
use crate::dlt::topics::AuditTopicId;
use crate::dlt::{DltError, Letter, LetterStates, RecordId, Result};
use crate::kafka::{DeliveryFuture, Producer, RecordMetadata};
use crate::letter::event::AuditStep;
use crate::letter::{AuditAction, AuditEvent, LetterState};
use crate::record::Content;

pub struct WindowSender<'a> {
    pub states: &'a mut LetterStates,
    pub monitor: Option<RedriveFailureMonitor>,
    pub counts: BatchCounts,
    /// For each key hash in here, the dead letters after this source position are held back.
    pub held_keys: HashMap<u128, RecordId>,
    producer: &'a Producer,
    records: RecordBuilder<'a>,
    on_result: &'a mut dyn FnMut(&AuditEvent) -> Result<()>,
}

/// A claim is a dead letter on its way through a window.
struct Claim<'p> {
    planned: &'p PlannedLetter,
    identity: String,
    identity_hash: u128,
    audit_topic: AuditTopicId,
    key_hash: Option<u128>,
    state_before: LetterState,
    /// This is the latest event for the dead letter.
    event: AuditEvent,
    to_send: Option<(Content, Option<RedriveSpan>)>,
}

impl<'a> WindowSender<'a> {
    pub fn new(
        states: &'a mut LetterStates,
        producer: &'a Producer,
        records: RecordBuilder<'a>,
        monitor: Option<RedriveFailureMonitor>,
        on_result: &'a mut dyn FnMut(&AuditEvent) -> Result<()>,
    ) -> Self {
        Self {
            states,
            monitor,
            counts: BatchCounts::default(),
            held_keys: HashMap::new(),
            producer,
            records,
            on_result,
        }
    }

    pub fn finish(self) -> BatchCounts {
        BatchCounts { parked_again: self.monitor.map_or(0, |monitor| monitor.parked_again()), ..self.counts }
    }

    pub fn send(&mut self, window: &[PlannedLetter]) -> Result<()> {
        let claims = Vec::from_iter(window.iter().filter_map(|planned| self.claim(planned)));
        self.counts.not_reached -= window.len();
        // Each claim counts as uncertain until its result is known.
        self.counts.uncertain += claims.len();
        let offsets = self.write_events(&claims)?;
        let last: BTreeMap<_, _> = claims.iter().map(|claim| claim.audit_topic).zip(offsets.iter().copied()).collect();
        last.into_iter().try_for_each(|(topic, offset)| self.states.logs[topic].read_through(offset))?;

        let mut results = Vec::new();
        let mut sent = Vec::new();
        let began = SystemTime::now();
        for (mut claim, offset) in claims.into_iter().zip(offsets) {
            claim.event.after = Some(offset);
            let last_event = self.states.logs[claim.audit_topic].index.last_event(claim.identity_hash);
            if last_event.is_none_or(|last| last.offset != offset) {
                self.counts.uncertain -= 1;
                self.yield_to_other_run(claim.planned);
            } else if self.is_held(claim.key_hash, claim.planned) {
                self.counts.held_back += 1;
                results.push(claim.undone("an earlier dead letter of its key is not known to be sent".into()));
            } else if let Some((outgoing, (record, _))) = claim.planned.outgoing.as_ref().zip(claim.to_send.as_ref()) {
                sent.push((self.producer.send_at(&outgoing.topic, outgoing.partition, record), outgoing, claim));
            } else {
                self.settle(&claim)?;
            }
        }

        let deadline = Instant::now() + WRITE_TIMEOUT;
        let mut first_error = Ok(());
        for (delivery, outgoing, claim) in sent {
            let (result, error) = self.await_delivery(claim, outgoing, delivery, began, deadline);
            results.extend(result);
            first_error = first_error.and(error);
        }
        self.write_events(&results)?;
        results.iter().try_for_each(|claim| self.settle(claim)).and(first_error)
    }

    /// Returns `None` if the dead letter must be left alone.
    fn claim<'p>(&mut self, planned: &'p PlannedLetter) -> Option<Claim<'p>> {
        let letter = planned.selected.letter(self.states);
        if letter.last_event.map(|event| event.offset) != planned.selected.last_event_offset {
            self.yield_to_other_run(planned);
            return None;
        }
        let is_ordered = self.records.action == AuditAction::Redrive && planned.to_send().is_some();
        let key_hash = letter.key_hash().filter(|_| is_ordered);
        if self.is_held(key_hash, planned) {
            self.counts.held_back += 1;
            return None;
        }
        let to_send = planned.to_send().map(|outgoing| self.records.record_to_send(&letter, outgoing));
        let event = self.records.first_event(&letter, planned);
        let Letter { identity, identity_hash, audit_topic, state: state_before, .. } = letter;
        Some(Claim { planned, identity, identity_hash, audit_topic, key_hash, state_before, event, to_send })
    }

    /// Returns the result to write, unless it is uncertain, and an error if the run must not go on.
    fn await_delivery<'p>(
        &mut self,
        mut claim: Claim<'p>,
        OutgoingRecord { topic, .. }: &OutgoingRecord,
        delivery: DeliveryFuture,
        began: SystemTime,
        deadline: Instant,
    ) -> (Option<Claim<'p>>, Result<()>) {
        let answer = delivery.wait_until(deadline);
        if let Some((_, Some(span))) = claim.to_send.take() {
            span.export(self.records.tracer, &claim.event, topic, began, answer.and_then(Result::ok));
        }
        match answer {
            Some(Ok(written @ RecordMetadata { partition, offset })) => {
                if let Some(monitor) = &mut self.monitor {
                    monitor.note_sent(claim.event.consumer_group.clone(), topic, written);
                }
                claim.event.step = Some(AuditStep::Done);
                claim.event.state = Some(self.records.action.state());
                claim.event.at = now();
                claim.event.new_id = Some(format!("{topic}:{partition}:{offset}"));
                (Some(claim), Ok(()))
            }
            Some(Err(error)) => {
                let failure = DltError::WriteFailed { topic: topic.to_string(), error };
                self.hold(claim.key_hash, claim.planned);
                self.counts.refused += usize::from(error.is_certain());
                let result = error.is_certain().then(|| claim.undone(failure.to_string()));
                (result, if error.is_refusal() { Ok(()) } else { Err(failure) })
            }
            None => (None, Err(DltError::WriteTimeout { topic: topic.to_string() })),
        }
    }

    /// Counts and reports a claim whose result is in the audit.
    fn settle(&mut self, claim: &Claim) -> Result<()> {
        self.counts.uncertain -= 1;
        self.counts.done += usize::from(claim.event.step == Some(AuditStep::Done));
        (self.on_result)(&claim.event)
    }

    /// The other run may not have sent the dead letter yet, so the rest of its key is held back.
    fn yield_to_other_run(&mut self, planned: &PlannedLetter) {
        let letter = planned.selected.letter(self.states);
        let key_hash = letter.key_hash().filter(|_| letter.state.is_pending());
        self.counts.taken += 1;
        self.hold(key_hash, planned);
    }

    fn hold(&mut self, key_hash: Option<u128>, planned: &PlannedLetter) {
        if let Some(key_hash) = key_hash {
            let position = &planned.selected.source_position;
            let from = self.held_keys.entry(key_hash).or_insert_with(|| position.clone());
            *from = position.min(from).clone();
        }
    }

    fn is_held(&self, key_hash: Option<u128>, planned: &PlannedLetter) -> bool {
        key_hash.and_then(|hash| self.held_keys.get(&hash)).is_some_and(|from| *from < planned.selected.source_position)
    }

    fn write_events(&self, claims: &[Claim]) -> Result<Vec<i64>> {
        let records = claims.iter().map(|claim| (claim.audit_topic, claim.event.record(&claim.identity)));
        AuditWriter::new(self.producer, self.states).write(records)
    }
}

impl Claim<'_> {
    fn undone(mut self, cause: String) -> Self {
        self.event.step = Some(AuditStep::Undone);
        self.event.state = Some(self.state_before);
        self.event.at = now();
        self.event.cause = Some(cause);
        self
    }
}
