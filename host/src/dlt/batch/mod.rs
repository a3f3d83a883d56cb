//! Redriving, discarding and quarantining dead letters, a batch at a time.
//!
//! 1. `selector.rs` picks the dead letters of a [`BatchRequest`].
//! 2. `redrive_planner.rs` or `quarantine_planner.rs` decides what is sent where. The result is a [`PreparedBatch`].
//! 3. A [`DryRunner`] predicts what would come of it, or a [`BatchExecutor`] carries it out. Only the executor writes.

mod already_sent;
mod dry_runner;
mod executor;
mod plan;
mod quarantine_planner;
mod redrive_planner;
mod request;
mod selector;
mod source_checks;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use dry_runner::{DryRunSummary, DryRunner, Prediction, RedrivePreview};
pub use executor::{BatchExecutor, BatchOutcome};
pub use request::{
    BatchAction, BatchRequest, DEFAULT_MAX_REDRIVES, RedriveOptions, RedriveTarget, parse_name, parse_rate,
    parse_reason,
};
pub use selector::DryRunSnapshot;
pub use warnings::{Risk, Warning};

use super::{CancelToken, DltContext, DltError, Letter, LetterStates, Result, Scanner};
use crate::config::Route;
use plan::BatchPlan;
use redrive_planner::RedrivePlanner;
use selector::BatchSelection;

/// A batch holds its dead letters in memory, up to this size.
const MAX_BATCH_BYTES: usize = 512 << 20;

/// This is a request whose dead letters are selected and fixed. Nothing has been written.
pub struct PreparedBatch {
    pub request: BatchRequest,
    pub selection: BatchSelection,
    pub plan: BatchPlan,
    states: LetterStates,
}

impl PreparedBatch {
    pub fn prepare(context: &DltContext, request: BatchRequest, cancel: &CancelToken) -> Result<Self> {
        let mut scanner = Scanner::new(context);
        let (letters, selection) = selector::select(&mut scanner, &request)?;
        let states = scanner.states;
        let plan = match &request.action {
            BatchAction::Redrive(options) => RedrivePlanner::new(&states, options, cancel).plan(letters)?,
            BatchAction::Quarantine(topic) => quarantine_planner::plan(&states, letters, topic.as_deref())?,
            BatchAction::Discard => BatchPlan::sending_nothing(letters),
        };
        Ok(Self { request, selection, plan, states })
    }

    pub fn name(&self) -> &str {
        &self.selection.start.batch
    }

    /// Iterates over the dead letters that the batch acts on.
    pub fn letters(&self) -> impl Iterator<Item = Letter<'_>> {
        self.plan.letters.iter().map(|planned| planned.selected.letter(&self.states))
    }

    /// Returns the routes of those dead letters, whose plugins a dry run needs.
    pub fn routes(&self) -> Vec<Arc<Route>> {
        let routes = self.letters().filter_map(|letter| letter.route);
        BTreeMap::from_iter(routes.map(|route| (&route.name, route))).into_values().cloned().collect()
    }

    /// Refuses a redrive that could replace newer records.
    pub fn require_safe(&self) -> Result<()> {
        let Some(RedriveOptions { target, force: false, .. }) = self.request.action.redrive() else { return Ok(()) };
        if let Some(topic) = self.plan.compacted_topics().next() {
            return Err(DltError::TargetCompacted { topic: topic.into() });
        }
        // A route refuses to run with a compacted checkpoint topic.
        if let Some(topic) = self.plan.undescribed_topics().next().filter(|_| *target != RedriveTarget::Route) {
            return Err(DltError::CompactionUnknown { topic: topic.into() });
        }
        Ok(())
    }

    /// Warns of the dead letters that match, but are not acted on or not sent whole.
    pub fn omissions(&self) -> Vec<Warning> {
        warnings::of_omissions(&self.selection, &self.plan)
    }

    /// Returns every warning. For a redrive, that takes reading the sources.
    pub fn warnings(&self, cancel: &CancelToken) -> Vec<Warning> {
        let mut all = self.omissions();
        all.extend(warnings::of_closed(&self.plan, self.request.action.audit_action()));
        if let Some(RedriveOptions { target, .. }) = self.request.action.redrive() {
            all.extend(warnings::of_redrive(&self.plan));
            all.extend(source_checks::warnings(&self.states, &self.plan, target, cancel));
        }
        all
    }
}
