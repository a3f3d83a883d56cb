//! Carries out a plan, a window of letters at a time, and keeps the audit trail.

mod window;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::time::Instant;

use super::plan::{Move, Plan};
use super::progress::Progress;
use super::relapse::Relapses;
use super::{Backlog, Desk, Id};
use crate::kafka::{Producer, TopicLookup, TopicSpec};
use crate::letter::event::Opening;
use crate::letter::{Action, Event};
use crate::telemetry::Tracer;

/// A kill leaves at most so many letters uncertain.
const MAX_WINDOW: usize = 1000;
/// After so many letters a redrive waits to see whether they are parked again.
const CHECKPOINTS: [usize; 3] = [100, 1000, 10_000];
const AUDIT_RETENTION: i64 = 400 * 86_400_000;

pub struct Order<'a> {
    pub action: Action,
    pub opening: &'a Opening,
    pub operator: &'a str,
    pub reason: Option<&'a str>,
    /// In words, for the audit.
    pub fix: Option<&'a str>,
    /// Only the group that parked a record is meant to read it.
    pub is_addressed: bool,
    /// Letters a second.
    pub rate: Option<f64>,
    pub keeps_going: bool,
    pub is_interrupted: &'a AtomicBool,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub done: usize,
    /// Another run acted on them first.
    pub taken: usize,
    /// Behind an earlier letter of their key that is not known to be sent.
    pub held_back: usize,
    pub refused: usize,
    pub uncertain: usize,
    pub not_reached: usize,
    pub parked_again: usize,
    /// Why the run ended early.
    pub stopped: Option<String>,
}

struct Run<'a> {
    desk: &'a mut Desk,
    order: &'a Order<'a>,
    plan: &'a Plan,
    tracer: &'a Tracer,
    producer: Producer,
    /// For each key that is held, the rank from which it is.
    held: HashMap<u128, Id>,
    relapses: Option<Relapses>,
    tally: Tally,
    /// Is told each result.
    tell: &'a mut dyn FnMut(&Event) -> Result<()>,
}

impl Desk {
    pub(super) async fn carry_out(
        &mut self,
        plan: &Plan,
        order: &Order<'_>,
        tracer: &Tracer,
        tell: &mut dyn FnMut(&Event) -> Result<()>,
    ) -> Result<Tally> {
        let (mut ledgers, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for letter in plan.moves.iter().map(|it| self.chosen(&it.chosen)) {
            ledgers.insert((letter.ledger, letter.facts.is_own || letter.route.is_some()));
            // Another system's group may have a `.dlt` of its own.
            let own = letter.facts.group.as_deref().filter(|_| letter.facts.is_own);
            groups.extend(letter.route.map(|route| route.group()).or(own).map(String::from));
        }
        for (ledger, is_own) in ledgers.iter().rev() {
            self.require_ledger(*ledger, *is_own).await?;
        }
        let limit = plan.destinations.values().filter_map(|it| Some(it.config?.max_message_bytes)).min();
        let producer = Producer::new(self.cluster.settings(), None, limit);
        let relapses = (order.action == Action::Redrive).then(|| Relapses::watch(self, &order.opening.batch));
        let (relapses, tally) = (relapses.transpose()?, Tally { not_reached: plan.moves.len(), ..Tally::default() });
        let mut run =
            Run { desk: self, order, plan, tracer, producer, held: plan.doubts.clone(), relapses, tally, tell };
        run.open(ledgers.into_iter().map(|(ledger, _)| ledger).collect()).await?;
        let stopped = run.all_windows().await.err().map(|error| format!("{error:#}"));
        let tally = Tally { stopped, parked_again: run.relapses.map_or(0, |it| it.count()), ..run.tally };
        run.producer.abandon_all();
        drop(run.producer);

        for group in groups {
            if let Err(error) = Backlog::new(&group).refresh(self) {
                tracing::warn!(
                    cause = format!("{error:#}"),
                    "the backlog's group was not moved; a running route moves it"
                );
            }
        }
        Ok(tally)
    }

    /// Creates it for another system's letters. One of nixie's has an audit topic already, which must be found.
    async fn require_ledger(&mut self, ledger: usize, is_own: bool) -> Result<()> {
        let (ledger, shelf) = (&mut self.ledgers[ledger], &self.shelves[0].topic);
        if ledger.exists {
            return Ok(());
        }
        let mend = if self.routes.is_empty() {
            "name the DLT's with --audit-topic"
        } else {
            "`nixie topics --create` makes it"
        };
        ensure!(!is_own, "there is no audit topic `{}`; {mend}", ledger.topic());
        let replicas = if let TopicLookup::Topic(facts) = self.cluster.topic(shelf)? { facts.replicas } else { 1 };
        let spec = TopicSpec { replicas, retention: Some(AUDIT_RETENTION), ..TopicSpec::with_defaults(1) };
        self.cluster.create_topic(ledger.topic(), &spec).await?;
        ledger.catch_up(&self.cluster)
    }
}

impl Run<'_> {
    async fn all_windows(&mut self) -> Result<()> {
        let (plan, mut progress) = (self.plan, Progress::new("letters", self.plan.moves.len() as i64));
        let (mut reached, mut next_at) = (0, Instant::now());
        while reached < plan.moves.len() {
            let window = self.next_window(reached);
            if let Some(rate) = self.order.rate {
                while Instant::now() < next_at && !self.is_interrupted() {
                    tokio::time::sleep_until(next_at.min(Instant::now() + Duration::from_millis(100))).await;
                }
                next_at = Instant::now() + Duration::from_secs_f64(window.len() as f64 / rate);
            }
            ensure!(!self.is_interrupted(), "it was interrupted");
            self.work_through(window).await?;
            reached += window.len();
            progress.advance(window.len());

            let is_at_checkpoint =
                CHECKPOINTS.contains(&reached) && reached < plan.moves.len() && !self.order.keeps_going;
            if let Some(relapses) = &mut self.relapses {
                let are_most = relapses.are_most(self.desk, self.tally.done, is_at_checkpoint).await?;
                ensure!(
                    !are_most || self.order.keeps_going || reached == plan.moves.len(),
                    "most of what it has sent is being parked again; mend the cause, or add --keep-going"
                );
            }
        }
        Ok(())
    }

    fn is_interrupted(&self) -> bool {
        self.order.is_interrupted.load(Ordering::Relaxed)
    }
}

impl<'a> Run<'a> {
    /// A record that may be refused goes alone, so that no later one of its key gets past it.
    fn next_window(&self, reached: usize) -> &'a [Move] {
        let to_checkpoint = CHECKPOINTS.iter().find(|at| **at > reached).map_or(MAX_WINDOW, |at| at - reached);
        let for_rate = self.order.rate.map_or(MAX_WINDOW, |rate| (rate / 10.0) as usize).clamp(1, MAX_WINDOW);
        let rest = &self.plan.moves[reached..];
        let window = &rest[..rest.len().min(to_checkpoint).min(for_rate)];
        let risky = window.iter().position(|it| it.parcel.as_ref().is_some_and(|parcel| self.plan.is_risky(parcel)));
        &window[..risky.map_or(window.len(), |at| at.max(1))]
    }
}
