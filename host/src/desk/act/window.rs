//! One window of letters: claim them in the audit, see which claims hold, send those, and write the results.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, timeout_at};

use super::Run;
use crate::clock::now;
use crate::desk::plan::{Move, Parcel};
use crate::desk::span::Span;
use crate::desk::{Letter, filter, ledger};
use crate::kafka::{DeliveryFuture, RecordMetadata};
use crate::letter::event::{Step, VERSION};
use crate::letter::redrive::RedriveHeaders;
use crate::letter::{Action, Event, State};
use crate::record::Content;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_TRACE_IDS: usize = 8;
const TRACE_ID_BYTES: usize = 256;

/// A letter on its way through a window.
struct Claim<'a> {
    planned: &'a Move,
    identity: String,
    hash: u128,
    ledger: usize,
    lane: Option<u128>,
    before: State,
    /// The last that was written for it.
    event: Event,
    /// The record to send, with its span.
    outgoing: Option<(Content, Option<Span>)>,
}

impl<'a> Run<'a> {
    pub(super) async fn open(&mut self, ledgers: BTreeSet<usize>) -> Result<()> {
        let opening = self.order.opening;
        let lacking = ledgers.into_iter().filter(|at| self.desk.ledgers[*at].opening(&opening.batch).is_none());
        self.write(Vec::from_iter(lacking.map(|ledger| (ledger, opening.record())))).await.map(drop)
    }

    pub(super) async fn work_through(&mut self, window: &'a [Move]) -> Result<()> {
        let claims = Vec::from_iter(window.iter().filter_map(|planned| self.claim(planned)));
        self.tally.not_reached -= window.len();
        // Until each is known to be something else.
        self.tally.uncertain += claims.len();
        let offsets = self.write_events(&claims).await?;
        let last: BTreeMap<_, _> = claims.iter().map(|claim| claim.ledger).zip(offsets.iter().copied()).collect();
        last.into_iter().try_for_each(|(ledger, offset)| self.desk.ledgers[ledger].read_through(offset))?;

        let (mut results, mut sent, began) = (Vec::new(), Vec::new(), SystemTime::now());
        for (mut claim, offset) in claims.into_iter().zip(offsets) {
            claim.event.after = Some(offset);
            if self.desk.ledgers[claim.ledger].standing(claim.hash).is_none_or(|last| last.offset != offset) {
                self.tally.uncertain -= 1;
                self.give_way(claim.planned);
            } else if self.is_held(claim.lane, claim.planned) {
                self.tally.held_back += 1;
                results.push(claim.undone("an earlier letter of its key is not known to be sent".into()));
            } else if let Some((parcel, (record, _))) = claim.planned.parcel.as_ref().zip(claim.outgoing.as_ref()) {
                sent.push((self.producer.send_at(&parcel.topic, parcel.partition, record), parcel, claim));
            } else {
                self.settle(&claim)?;
            }
        }
        let (deadline, mut trouble) = (Instant::now() + PATIENCE, Ok(()));
        for (receipt, parcel, claim) in sent {
            let (result, outcome) = self.await_send(claim, parcel, receipt, began, deadline).await;
            results.extend(result);
            trouble = trouble.and(outcome);
        }
        self.write_events(&results).await?;
        results.iter().try_for_each(|claim| self.settle(claim)).and(trouble)
    }

    /// `None` if the letter must be left alone.
    fn claim(&mut self, planned: &'a Move) -> Option<Claim<'a>> {
        let letter = self.desk.chosen(&planned.chosen);
        if letter.standing.map(|standing| standing.offset) != planned.chosen.after {
            self.give_way(planned);
            return None;
        }
        let lane = letter.lane().filter(|_| self.order.action == Action::Redrive && planned.to_send().is_some());
        if self.is_held(lane, planned) {
            self.tally.held_back += 1;
            return None;
        }
        let outgoing = planned.to_send().map(|parcel| self.outgoing(&letter, parcel));
        let event = self.first_event(&letter, planned);
        let Letter { identity, hash, ledger, state: before, .. } = letter;
        Some(Claim { planned, identity, hash, ledger, lane, before, event, outgoing })
    }

    /// An intent; or the result, if nothing is to be sent.
    fn first_event(&self, letter: &Letter, planned @ Move { chosen, parcel }: &Move) -> Event {
        let (order, with_values) = (self.order, letter.route.is_none_or(|route| route.dead_letter.audit_values));
        let (step, state) = if planned.to_send().is_some() {
            (Step::Intent, State::Uncertain)
        } else {
            (Step::Done, order.action.state())
        };
        let trace_ids = filter::trace_ids(&letter.facts, &self.desk.tracing);
        let trace_ids =
            trace_ids.filter(|id| id.len() <= TRACE_ID_BYTES && Some(&**id) != letter.facts.traceparent.as_deref());
        let event = Event {
            version: VERSION,
            action: order.action,
            step: Some(step),
            at: now(),
            operator: Some(order.operator.into()),
            principal: self.desk.cluster.settings().principal().map(String::from),
            reason: order.reason.map(String::from),
            batch: Some(order.opening.batch.clone()),
            id: Some(letter.at.to_string()),
            parked_at: letter.parked_at(),
            after: chosen.after,
            state: Some(state),
            new_id: parcel.as_ref().and_then(|parcel| Some(parcel.arrived_at.as_ref()?.to_string())),
            fix: order.fix.map(String::from),
            trace_ids: trace_ids.take(MAX_TRACE_IDS).collect(),
            ..Event::default()
        };
        let (before, after) = match parcel.as_ref().filter(|_| order.action == Action::Redrive) {
            Some(parcel) => (parcel.original.value(), parcel.content().value()),
            None => (letter.facts.value.as_deref(), letter.facts.value.as_deref()),
        };
        event.about(&letter.facts, with_values).with_change(before, after, with_values)
    }

    fn outgoing(&self, letter: &Letter, parcel: &Parcel) -> (Content, Option<Span>) {
        if self.order.action != Action::Redrive {
            return (parcel.original.clone(), None);
        }
        let span = Span::of(self.desk, letter, self.tracer);
        let traceparent = span.as_ref().map(Span::traceparent);
        let back = RedriveHeaders {
            topic: &parcel.topic,
            is_addressed: self.order.is_addressed && (letter.facts.is_own || letter.route.is_some()),
            batch: &self.order.opening.batch,
            operator: self.order.operator,
            traceparent: traceparent.as_deref().or(letter.facts.traceparent.as_deref()),
        };
        (back.record(&letter.facts, parcel.content()), span)
    }

    /// The result to write, unless it is uncertain; and an error if the run must not go on.
    async fn await_send(
        &mut self,
        mut claim: Claim<'a>,
        Parcel { topic, .. }: &Parcel,
        receipt: DeliveryFuture,
        began: SystemTime,
        deadline: Instant,
    ) -> (Option<Claim<'a>>, Result<()>) {
        let answer = timeout_at(deadline, receipt).await;
        if let Some((_, Some(span))) = claim.outgoing.take() {
            span.export(self.tracer, &claim.event, topic, began, answer.as_ref().ok().and_then(|it| it.ok()));
        }
        match answer {
            Ok(Ok(landed @ RecordMetadata { partition, offset })) => {
                self.relapses.iter_mut().for_each(|it| it.note_sent(claim.event.consumer_group.clone(), topic, landed));
                let (step, state) = (Some(Step::Done), Some(self.order.action.state()));
                let new_id = Some(format!("{topic}:{partition}:{offset}"));
                claim.event = Event { step, state, at: now(), new_id, ..claim.event };
                (Some(claim), Ok(()))
            }
            Ok(Err(error)) => {
                let cause = format!("cannot write to `{topic}`: {error}");
                let outcome = if error.is_refusal() { Ok(()) } else { Err(anyhow!("{cause}")) };
                self.hold(claim.lane, claim.planned);
                self.tally.refused += usize::from(error.is_certain());
                (error.is_certain().then(|| claim.undone(cause)), outcome)
            }
            Err(_) => (None, Err(anyhow!("`{topic}` does not answer in 30 s; check that its partitions have leaders"))),
        }
    }

    /// Its result is in the audit.
    fn settle(&mut self, claim: &Claim) -> Result<()> {
        self.tally.uncertain -= 1;
        self.tally.done += usize::from(claim.event.step == Some(Step::Done));
        (self.tell)(&claim.event)
    }

    /// To another run, which may not have sent the letter yet.
    fn give_way(&mut self, planned: &Move) {
        let letter = self.desk.chosen(&planned.chosen);
        let lane = letter.lane().filter(|_| letter.state.is_pending());
        self.tally.taken += 1;
        self.hold(lane, planned);
    }

    fn hold(&mut self, lane: Option<u128>, Move { chosen, .. }: &Move) {
        if let Some(lane) = lane {
            let from = self.held.entry(lane).or_insert_with(|| chosen.rank.clone());
            *from = chosen.rank.clone().min(from.clone());
        }
    }

    fn is_held(&self, lane: Option<u128>, planned: &Move) -> bool {
        lane.and_then(|lane| self.held.get(&lane)).is_some_and(|from| *from < planned.chosen.rank)
    }

    async fn write_events(&self, claims: &[Claim<'_>]) -> Result<Vec<i64>> {
        self.write(claims.iter().map(|claim| (claim.ledger, claim.event.record(&claim.identity)))).await
    }

    /// Gives each record's offset.
    async fn write(&self, records: impl IntoIterator<Item = (usize, Content)>) -> Result<Vec<i64>> {
        let send = |(ledger, record): (usize, Content)| {
            let topic = self.desk.ledgers[ledger].topic();
            (topic, self.producer.send_at(topic, Some(ledger::PARTITION), &record))
        };
        let (receipts, deadline) = (Vec::from_iter(records.into_iter().map(send)), Instant::now() + PATIENCE);
        let mut offsets = Vec::new();
        for (topic, receipt) in receipts {
            let answer = timeout_at(deadline, receipt).await;
            let answer =
                answer.map_err(|_| anyhow!("`{topic}` does not answer in 30 s; check that it has a leader"))?;
            offsets.push(answer.with_context(|| format!("cannot write to `{topic}`"))?.offset);
        }
        Ok(offsets)
    }
}

impl Claim<'_> {
    fn undone(self, cause: String) -> Self {
        let (step, state) = (Some(Step::Undone), Some(self.before));
        Self { event: Event { step, state, at: now(), cause: Some(cause), ..self.event }, ..self }
    }
}
