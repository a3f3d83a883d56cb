//! Carries out a prepared batch, a window of dead letters at a time, and keeps the audit trail.

mod audit_writer;
mod chunks;
mod failure_monitor;
mod outcome;
mod records;
mod span;
mod window;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use outcome::BatchOutcome;

use super::plan::{BatchPlan, PlannedLetter};
use super::{BatchAction, PreparedBatch};
use crate::dlt::{Backlog, CancelToken, DltContext, DltError, Result};
use crate::kafka::Producer;
use crate::letter::AuditEvent;
use crate::telemetry::Tracer;
use audit_writer::{AuditWriter, ensure_audit_topic};
use failure_monitor::RedriveFailureMonitor;
use records::RecordBuilder;
use window::WindowSender;

/// A kill leaves at most this many dead letters uncertain.
const MAX_WINDOW: usize = 1000;
/// After each of these counts, a redrive waits to see whether its records are parked again.
const CHECKPOINTS: [usize; 3] = [100, 1000, 10_000];
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct BatchExecutor<'a> {
    pub tracer: &'a Tracer,
    /// Cancelling lets the current window finish, so that no dead letter is left uncertain.
    pub cancel: &'a CancelToken,
}

impl BatchExecutor<'_> {
    /// Calls `on_result` for each dead letter whose result is in the audit. An error means that the batch did not
    /// begin. If it stops halfway, the outcome says why.
    pub fn execute(
        &self,
        batch: &mut PreparedBatch,
        on_result: &mut dyn FnMut(&AuditEvent) -> Result<()>,
    ) -> Result<BatchOutcome> {
        batch.require_safe()?;
        let mut audit_topics = BTreeSet::new();
        let mut groups = BTreeSet::new();
        for letter in batch.letters() {
            audit_topics.insert((letter.audit_topic, letter.metadata.is_own || letter.route.is_some()));
            // Another system's group may have a `.dlt` of its own.
            let own_group = letter.metadata.group.as_deref().filter(|_| letter.metadata.is_own);
            groups.extend(letter.route.map(|route| route.group()).or(own_group).map(String::from));
        }
        let PreparedBatch { request, selection, plan, states } = batch;
        for &(audit_topic, is_own) in audit_topics.iter().rev() {
            ensure_audit_topic(states, audit_topic, is_own)?;
        }

        if let BatchAction::Quarantine(_) = request.action {
            chunks::copy_chunks(states, plan)?;
        }

        let context = states.context.clone();
        let size_limit = plan.destinations.values().filter_map(|it| Some(it.config?.max_message_bytes)).min();
        let producer = Producer::new(context.cluster.settings(), None, size_limit);
        let monitor = request.action.redrive().map(|_| RedriveFailureMonitor::start(&context, &selection.start.batch));
        let monitor = monitor.transpose()?;
        let audit_topics = audit_topics.into_iter().map(|(audit_topic, _)| audit_topic).collect();
        AuditWriter::new(&producer, states).write_batch_start(&selection.start, audit_topics)?;

        let records = RecordBuilder::new(&context, request, &selection.start.batch, self.tracer);
        let mut sender = WindowSender::new(states, &producer, records, monitor, on_result);
        sender.counts.not_reached = plan.letters.len();
        if request.action.redrive().is_some() {
            sender.held_keys = selection.uncertain_keys.clone();
        }
        let stopped = self.send_windows(&mut sender, plan, &request.action).err();
        let has_same_keys = request.action.redrive().is_some_and(|options| !options.new_idempotency_keys);
        let may_be_replayed =
            has_same_keys && sender.monitor.as_ref().is_some_and(|it| it.are_all_refused_by_service());
        let mut counts = sender.finish();
        counts.uncertain += selection.uncertain.len();
        producer.abandon_all();
        drop(producer);

        commit_backlogs(&context, groups);
        Ok(BatchOutcome {
            batch: selection.start.batch.clone(),
            done_before: selection.done_before,
            left_out: plan.left_out.len(),
            may_be_replayed: may_be_replayed && (counts.parked_again >= counts.done || stopped.is_some()),
            counts,
            stopped,
        })
    }

    fn send_windows(&self, sender: &mut WindowSender, plan: &BatchPlan, action: &BatchAction) -> Result<()> {
        let rate = action.redrive().and_then(|options| options.rate);
        let keep_going = action.redrive().is_some_and(|options| options.keep_going);
        let total = plan.letters.len();
        let mut progress = sender.states.context.progress("dead letters", total as i64);
        let mut reached = 0;
        let mut next_window_at = Instant::now();
        while reached < total {
            let window = next_window(plan, reached, rate);
            if let Some(rate) = rate {
                self.sleep_until(next_window_at);
                next_window_at = Instant::now() + Duration::from_secs_f64(window.len() as f64 / rate);
            }
            self.cancel.check()?;
            sender.send(window)?;
            reached += window.len();
            progress.advance(window.len());

            if let Some(monitor) = &mut sender.monitor {
                let may_stop = reached < total && !keep_going;
                let waits = reached == total || (may_stop && CHECKPOINTS.contains(&reached));
                if monitor.are_most_parked_again(sender.counts.done, waits)? && may_stop {
                    return Err(DltError::MostlyParkedAgain);
                }
            }
        }
        Ok(())
    }

    /// Returns early if the batch is cancelled.
    fn sleep_until(&self, deadline: Instant) {
        while Instant::now() < deadline && !self.cancel.is_cancelled() {
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(CANCEL_POLL_INTERVAL));
        }
    }
}

/// A record that may be refused gets a window of its own, so that no later one of its key gets past it.
fn next_window(plan: &BatchPlan, reached: usize, rate: Option<f64>) -> &[PlannedLetter] {
    let to_checkpoint = CHECKPOINTS.iter().find(|at| **at > reached).map_or(MAX_WINDOW, |at| at - reached);
    let for_rate = rate.map_or(MAX_WINDOW, |rate| (rate / 10.0) as usize).clamp(1, MAX_WINDOW);
    let rest = &plan.letters[reached..];
    let window = &rest[..rest.len().min(to_checkpoint).min(for_rate)];
    let risky = window.iter().position(|it| it.outgoing.as_ref().is_some_and(|outgoing| plan.may_be_refused(outgoing)));
    &window[..risky.map_or(window.len(), |at| at.max(1))]
}

fn commit_backlogs(context: &DltContext, groups: BTreeSet<String>) {
    for group in groups {
        if let Err(error) = Backlog::new(context, &group).refresh() {
            tracing::warn!(cause = error.to_string(), "the backlog's group was not moved; a running route moves it");
        }
    }
}
