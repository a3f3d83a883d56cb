//! What a batch would do.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::access::Caller;
use super::advice::{describe_error, describe_risk};
use super::backend::{Backend, Connected};
use super::batch_body::BatchBody;
use super::error::{ApiError, ApiResult, json_response};
use crate::dlt::batch::{
    BatchRequest, DryRunSnapshot, DryRunSummary, DryRunner, Prediction, PreparedBatch, RedrivePreview, Warning,
};
use crate::dlt::view::LetterSummary;
use crate::dlt::{CancelToken, DltError};
use crate::plugin::Runtime;
use crate::telemetry::Telemetry;

/// The answer has at most this many examples of each predicted outcome.
const EXAMPLES: usize = 20;
/// No further example is added beyond this.
const EXAMPLE_BYTES: usize = 8 << 20;
pub const MAX_WARNINGS: usize = 100;

#[derive(Serialize)]
struct DryRunReport {
    batch: String,
    snapshot: DryRunSnapshot,
    #[serde(flatten)]
    summary: DryRunSummary,
    examples: Vec<Value>,
    warnings: Vec<Warning<String>>,
    /// The obstacle says why the batch would be refused.
    obstacle: Option<String>,
}

pub async fn dry_run(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Json(body): Json<BatchBody>,
) -> ApiResult {
    let busy = |_| ApiError::conflict("another dry run is in progress here; try again shortly");
    let guard = backend.dry_run_lock.clone().try_lock_owned().map_err(busy)?;
    let cancel = CancelToken::default();
    let _cancel_on_hangup = cancel.cancel_on_drop();
    // The blocking task outlives a caller who hangs up, so it takes the lock with it.
    spawn_blocking(move || {
        let _guard = guard;
        let request = body.into_request(&backend, caller)?;
        json_response(report(&backend, request, &cancel).map_err(ApiError::batch_failed)?)
    })
    .await?
}

fn report(backend: &Backend, request: BatchRequest, cancel: &CancelToken) -> Result<DryRunReport, DltError> {
    let prepared = PreparedBatch::prepare(&backend.dlt, request, cancel)?;
    let (summary, examples) = if prepared.request.action.redrive().is_some() {
        let runner = Handle::current().block_on(load_runner(backend, &prepared))?;
        let mut examples = Examples::default();
        let summary = runner.run(&prepared, cancel, |preview| {
            examples.offer(preview);
            Ok(())
        })?;
        (summary, examples.by_outcome.concat())
    } else {
        let examples = prepared.letters().take(EXAMPLES).map(|letter| json!(LetterSummary::new(&letter)));
        (DryRunSummary::without_predictions(&prepared), examples.collect())
    };
    let warnings = prepared.warnings(cancel).into_iter().take(MAX_WARNINGS);
    Ok(DryRunReport {
        batch: prepared.name().into(),
        snapshot: prepared.selection.snapshot(),
        summary,
        examples,
        warnings: warnings.map(|warning| warning.worded(describe_risk)).collect(),
        obstacle: prepared.require_safe().err().map(|error| describe_error(&error)),
    })
}

async fn load_runner(backend: &Backend, prepared: &PreparedBatch) -> anyhow::Result<DryRunner> {
    let runtime = Runtime::new(&Telemetry::silent(&backend.dlt.tracing)?, backend.dlt.registry.clone())?;
    let mut live = BTreeMap::new();
    for route in prepared.routes() {
        live.insert(route.name.clone(), backend.routes[&route.name].plugins_to_try(&runtime).await);
    }
    Ok(DryRunner::new(live))
}

/// Failures come first, so that a few among thousands are seen.
#[derive(Default)]
struct Examples {
    by_outcome: [Vec<Value>; 3],
    bytes: usize,
}

impl Examples {
    fn offer(&mut self, preview: &RedrivePreview) {
        let examples = &mut self.by_outcome[match preview.prediction {
            Prediction::Fails { .. } => 0,
            Prediction::Unknown { .. } => 1,
            Prediction::Succeeds => 2,
        }];
        if examples.len() < EXAMPLES && self.bytes < EXAMPLE_BYTES {
            self.bytes += preview.outgoing.original.size() + preview.outgoing.content().size();
            examples.push(preview.json());
        }
    }
}
