//! Batches that run in this process, one at a time, and go on when their page is closed.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::Path;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use hyper::StatusCode;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::access::Caller;
use super::backend::{Backend, Ready};
use super::dry_runs::MAX_WARNINGS;
use super::order::Order;
use super::refusal::{Answer, Refusal, answer};
use crate::clock::now;
use crate::desk::Desk;
use crate::desk::errand::{Outcome, Prepared};
use crate::desk::warnings::Warning;
use crate::letter::{Action, Event};
use crate::record::Millis;

const REMEMBERED: usize = 100;
/// For the letters in hand, when the process stops.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Batches {
    /// Held by the one that runs.
    turn: Arc<tokio::sync::Mutex<()>>,
    is_closing: AtomicBool,
    /// The newest first.
    known: Mutex<VecDeque<Arc<Batch>>>,
}

struct Batch {
    is_interrupted: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Serialize)]
struct Progress {
    batch: String,
    action: Action,
    operator: String,
    started_at: Millis,
    ended_at: Option<Millis>,
    letters: usize,
    /// Those whose result is in the audit.
    reached: usize,
    warnings: Vec<Warning>,
    outcome: Option<Outcome>,
    /// Why it could not begin.
    problem: Option<String>,
}

/// Answers once the letters are chosen and fixed. If the caller has left by then, nothing is done.
pub async fn start(Ready(backend): Ready, Extension(caller): Extension<Caller>, Json(order): Json<Order>) -> Answer {
    let busy = |_| Refusal::conflict("another batch is at work here; wait for its end, or stop it");
    let turn = backend.batches.turn.clone().try_lock_owned().map_err(busy)?;
    let (mut desk, _asker) = backend.prototype.twin().for_asker();
    spawn_blocking(move || {
        let errand = order.errand(&backend, caller)?;
        let prepared = Handle::current().block_on(desk.prepare(errand)).map_err(Refusal::failed)?;
        prepared.require_safe().and(desk.require_asker()).map_err(Refusal::failed)?;
        let batch = backend.batches.enter(&prepared);
        let accepted = (StatusCode::ACCEPTED, Json(&*lock(&batch.progress))).into_response();
        spawn_blocking(move || {
            let outcome = batch.run(&backend, &mut desk, &prepared);
            // First, so that whoever sees its end can start the next.
            let mut progress = lock(&batch.progress);
            drop(turn);
            progress.end(outcome);
        });
        Ok(accepted)
    })
    .await?
}

pub async fn progress(Ready(backend): Ready, Path(name): Path<String>) -> Answer {
    answer(&*lock(&backend.batches.find(&name)?.progress))
}

pub async fn stop(Ready(backend): Ready, Path(name): Path<String>) -> Answer {
    let batch = backend.batches.find(&name)?;
    batch.is_interrupted.store(true, Ordering::Relaxed);
    answer(&*lock(&batch.progress))
}

impl Batches {
    pub async fn wind_down(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        lock(&self.known).iter().for_each(|batch| batch.is_interrupted.store(true, Ordering::Relaxed));
        if tokio::time::timeout(PATIENCE, self.turn.lock()).await.is_err() {
            tracing::warn!(mend = "see `nixie dlt list --state uncertain`", "a batch was cut short");
        }
    }

    fn enter(&self, prepared: &Prepared) -> Arc<Batch> {
        let progress = Progress {
            batch: prepared.batch().into(),
            action: prepared.errand.deed.action(),
            operator: prepared.errand.operator.clone(),
            started_at: now(),
            ended_at: None,
            letters: prepared.plan.moves.len(),
            reached: 0,
            warnings: prepared.omissions().into_iter().take(MAX_WARNINGS).collect(),
            outcome: None,
            problem: None,
        };
        let Progress { batch, operator, action, letters, .. } = &progress;
        tracing::info!(batch, operator, action = action.name(), letters, "batch starts");
        let mut known = lock(&self.known);
        let is_interrupted = self.is_closing.load(Ordering::Relaxed).into();
        let batch = Arc::new(Batch { is_interrupted, progress: Mutex::new(progress) });
        known.push_front(batch.clone());
        known.truncate(REMEMBERED);
        batch
    }

    fn find(&self, name: &str) -> Result<Arc<Batch>, Refusal> {
        let found = lock(&self.known).iter().find(|batch| lock(&batch.progress).batch == name).cloned();
        found.ok_or_else(|| Refusal::unknown("this process has run no such batch lately; the audit has every batch"))
    }
}

impl Batch {
    fn run(&self, backend: &Backend, desk: &mut Desk, prepared: &Prepared) -> anyhow::Result<Outcome> {
        let mut count = |_: &Event| {
            lock(&self.progress).reached += 1;
            Ok(())
        };
        Handle::current().block_on(desk.perform(prepared, &backend.telemetry.tracer, &self.is_interrupted, &mut count))
    }
}

impl Progress {
    fn end(&mut self, outcome: anyhow::Result<Outcome>) {
        self.problem = outcome.as_ref().err().map(|error| format!("{error:#}"));
        (self.outcome, self.ended_at) = (outcome.ok(), Some(now()));
        let is_whole = self.outcome.as_ref().is_some_and(Outcome::is_whole);
        tracing::info!(batch = self.batch, reached = self.reached, is_whole, "batch ends");
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
