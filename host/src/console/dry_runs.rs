//! What a batch would do.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::access::Caller;
use super::backend::{Backend, Ready};
use super::order::Order;
use super::refusal::{Answer, Refusal, answer};
use crate::desk::dry_run::{Forecast, Preview};
use crate::desk::errand::{Errand, Prepared};
use crate::desk::page::Brief;
use crate::desk::prediction::{Oracle, Prediction};
use crate::desk::warnings::Warning;
use crate::desk::{Desk, Snapshot};
use crate::plugin::Runtime;
use crate::telemetry::Telemetry;

/// Of each outcome that is predicted.
const EXAMPLES: usize = 20;
/// No further example is added beyond this.
const EXAMPLE_BYTES: usize = 8 << 20;
pub const MAX_WARNINGS: usize = 100;

#[derive(Serialize)]
struct DryRun {
    batch: String,
    snapshot: Snapshot,
    #[serde(flatten)]
    forecast: Forecast,
    examples: Vec<Value>,
    warnings: Vec<Warning>,
    /// Why the batch would be refused.
    obstacle: Option<String>,
}

pub async fn dry_run(Ready(backend): Ready, Extension(caller): Extension<Caller>, Json(order): Json<Order>) -> Answer {
    let busy = |_| Refusal::conflict("another dry run is at work here; try again shortly");
    let turn = backend.rehearsing.clone().try_lock_owned().map_err(busy)?;
    let (desk, _asker) = backend.prototype.twin().for_asker();
    spawn_blocking(move || {
        let (_turn, errand) = (turn, order.errand(&backend, caller)?);
        answer(Handle::current().block_on(rehearse(&backend, desk, errand)).map_err(Refusal::failed)?)
    })
    .await?
}

async fn rehearse(backend: &Backend, mut desk: Desk, errand: Errand) -> Result<DryRun> {
    let prepared = desk.prepare(errand).await?;
    let (forecast, examples) = match prepared.errand.deed.redrive() {
        None => {
            let letters = prepared.plan.moves.iter().take(EXAMPLES).map(|it| desk.chosen(&it.chosen));
            (prepared.counts(), letters.map(|letter| json!(Brief::new(&desk, &letter))).collect())
        }
        Some(redrive) => {
            let (oracle, mut examples) = (oracle(backend, &desk, &prepared).await?, Examples::default());
            let forecast = prepared.forecast(&desk, redrive, &oracle, |preview| {
                examples.offer(preview);
                Ok(())
            });
            (forecast.await?, examples.by_outcome.concat())
        }
    };
    Ok(DryRun {
        batch: prepared.batch().into(),
        snapshot: prepared.choice.snapshot(),
        forecast,
        examples,
        warnings: prepared.warnings(&desk).into_iter().take(MAX_WARNINGS).collect(),
        obstacle: prepared.require_safe().err().map(|error| format!("{error:#}")),
    })
}

async fn oracle(backend: &Backend, desk: &Desk, prepared: &Prepared) -> Result<Oracle> {
    let (runtime, mut live) = (Runtime::new(&Telemetry::silent(&desk.tracing)?)?, BTreeMap::new());
    for route in prepared.routes(desk) {
        live.insert(route.name.clone(), backend.stations[&route.name].plugins_to_try(&runtime).await);
    }
    Ok(Oracle::new(live))
}

/// Failures first, so that a few among thousands are seen.
#[derive(Default)]
struct Examples {
    by_outcome: [Vec<Value>; 3],
    bytes: usize,
}

impl Examples {
    fn offer(&mut self, preview: &Preview) {
        let examples = &mut self.by_outcome[match preview.prediction {
            Prediction::Fails { .. } => 0,
            Prediction::Unknown { .. } => 1,
            Prediction::Succeeds => 2,
        }];
        if examples.len() < EXAMPLES && self.bytes < EXAMPLE_BYTES {
            self.bytes += preview.parcel.original.size() + preview.parcel.content().size();
            examples.push(preview.json());
        }
    }
}
