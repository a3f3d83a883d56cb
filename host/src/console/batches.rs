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

use tokio::task::spawn_blocking;

use super::access::Caller;
use super::advice::{describe_error, describe_risk};
use super::backend::{Backend, Connected, Ready};
use super::batch_body::BatchBody;
use super::dry_runs::MAX_WARNINGS;
use super::error::{ApiError, ApiResult, json_response};
use crate::clock::now;
use crate::dlt::batch::{BatchExecutor, BatchOutcome, PreparedBatch, Warning};
use crate::dlt::{CancelToken, DltError};
use crate::letter::{AuditAction, AuditEvent};
use crate::record::Millis;

const MAX_REMEMBERED: usize = 100;
/// When the process stops, a batch has this long to finish its current window.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct BatchRegistry {
    /// The batch that runs holds this lock.
    running: Arc<tokio::sync::Mutex<()>>,
    is_closing: AtomicBool,
    /// The newest batch comes first.
    known: Mutex<VecDeque<Arc<BatchHandle>>>,
}

struct BatchHandle {
    cancel: CancelToken,
    progress: Mutex<BatchStatus>,
}

#[derive(Serialize)]
struct BatchStatus {
    batch: String,
    action: AuditAction,
    operator: String,
    started_at: Millis,
    ended_at: Option<Millis>,
    letters: usize,
    /// This many dead letters have their result in the audit.
    reached: usize,
    warnings: Vec<Warning<String>>,
    outcome: Option<BatchOutcome<String>>,
    /// The problem says why the batch could not begin.
    problem: Option<String>,
}

/// Answers once the dead letters are chosen and fixed. If the caller has left by then, nothing is done.
pub async fn start(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Json(body): Json<BatchBody>,
) -> ApiResult {
    let busy = |_| ApiError::conflict("another batch is running here; wait for it to end, or stop it");
    let running = backend.batches.running.clone().try_lock_owned().map_err(busy)?;
    let hangup = CancelToken::default();
    let _cancel_on_hangup = hangup.cancel_on_drop();
    spawn_blocking(move || {
        let request = body.into_request(&backend, caller)?;
        let mut prepared = PreparedBatch::prepare(&backend.dlt, request, &hangup).map_err(ApiError::batch_failed)?;
        prepared.require_safe().and(hangup.check()).map_err(ApiError::batch_failed)?;
        let batch = backend.batches.register(&prepared);
        let accepted = (StatusCode::ACCEPTED, Json(&*lock(&batch.progress))).into_response();
        spawn_blocking(move || {
            let outcome = batch.run(&backend, &mut prepared);
            // The lock is released first, so that whoever sees the end can start the next batch.
            let mut progress = lock(&batch.progress);
            drop(running);
            progress.end(outcome);
        });
        Ok(accepted)
    })
    .await?
}

pub async fn progress(Ready(backend): Ready, Path(name): Path<String>) -> ApiResult {
    json_response(&*lock(&backend.batches.find(&name)?.progress))
}

pub async fn stop(Ready(backend): Ready, Path(name): Path<String>) -> ApiResult {
    let batch = backend.batches.find(&name)?;
    batch.cancel.cancel();
    json_response(&*lock(&batch.progress))
}

impl BatchRegistry {
    pub async fn shut_down(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        lock(&self.known).iter().for_each(|batch| batch.cancel.cancel());
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, self.running.lock()).await.is_err() {
            tracing::warn!(mend = "see `nixie dlt list --state uncertain`", "a batch was cut short");
        }
    }

    pub fn name_of_running(&self) -> Option<String> {
        let newest = lock(&self.known).front().cloned()?;
        let progress = lock(&newest.progress);
        progress.ended_at.is_none().then(|| progress.batch.clone())
    }

    fn register(&self, prepared: &PreparedBatch) -> Arc<BatchHandle> {
        let progress = BatchStatus {
            batch: prepared.name().into(),
            action: prepared.request.action.audit_action(),
            operator: prepared.request.operator.clone(),
            started_at: now(),
            ended_at: None,
            letters: prepared.plan.letters.len(),
            reached: 0,
            warnings: prepared.omissions().into_iter().take(MAX_WARNINGS).map(|it| it.worded(describe_risk)).collect(),
            outcome: None,
            problem: None,
        };
        let BatchStatus { batch, operator, action, letters, .. } = &progress;
        tracing::info!(batch, operator, action = action.name(), letters, "batch starts");
        let mut known = lock(&self.known);
        let cancel = CancelToken::default();
        if self.is_closing.load(Ordering::Relaxed) {
            cancel.cancel();
        }
        let batch = Arc::new(BatchHandle { cancel, progress: Mutex::new(progress) });
        known.push_front(batch.clone());
        known.truncate(MAX_REMEMBERED);
        batch
    }

    fn find(&self, name: &str) -> Result<Arc<BatchHandle>, ApiError> {
        let found = lock(&self.known).iter().find(|batch| lock(&batch.progress).batch == name).cloned();
        found.ok_or_else(|| ApiError::unknown("this process has run no such batch lately; the audit has every batch"))
    }
}

impl BatchHandle {
    fn run(&self, backend: &Backend, prepared: &mut PreparedBatch) -> Result<BatchOutcome, DltError> {
        let mut count = |_: &AuditEvent| {
            lock(&self.progress).reached += 1;
            Ok(())
        };
        BatchExecutor { tracer: &backend.telemetry.tracer, cancel: &self.cancel }.execute(prepared, &mut count)
    }
}

impl BatchStatus {
    fn end(&mut self, outcome: Result<BatchOutcome, DltError>) {
        self.problem = outcome.as_ref().err().map(describe_error);
        self.outcome = outcome.ok().map(|outcome| outcome.worded(describe_error));
        self.ended_at = Some(now());
        let is_whole = self.outcome.as_ref().is_some_and(BatchOutcome::is_complete);
        tracing::info!(batch = self.batch, reached = self.reached, is_whole, "batch ends");
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
