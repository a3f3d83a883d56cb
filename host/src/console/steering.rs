//! Steering a route's instances: its releases, and pausing it.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;

use super::access::Caller;
use super::backend::{Ready, Station};
use super::order::checked;
use super::refusal::{Answer, Refusal, answer};
use crate::clock::now;
use crate::control::{ControlRecord, InstanceReport, OperatorCommand, Stage, Stamp};
use crate::desk::errand;
use crate::fleet::{self, Listed, Withdrawal};
use crate::record::Millis;

const PROBATION: Millis = 3_600_000;

/// It names the release, so that one deployed since the caller looked is not taken for it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    release: String,
    canary: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    release: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Steering {
    reason: Option<String>,
}

pub async fn plugins(Ready(backend): Ready, Path(route): Path<String>) -> Answer {
    plugins_of(backend.station(&route)?)
}

pub async fn promote(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(Promotion { release, canary }): Json<Promotion>,
) -> Answer {
    let station = backend.station(&route)?;
    let canary = checked("canary", canary.map(|percent| percent.to_string()), fleet::percent)?;
    let stage = canary.map_or(Stage::Live { probation_until: now() + PROBATION }, |percent| Stage::Canary { percent });
    let control = station.control()?;
    let promoted = control.promoted(stage, stamp(&caller)).map_err(Refusal::conflict)?;
    if promoted.id != release {
        return Err(Refusal::conflict(format_args!("the shadow or canary is now {}; look at it first", promoted.id)));
    }
    control.enact(&promoted).await.map_err(Refusal::failed)?;
    tracing::info!(route, release, operator = caller.name, %stage, "release promoted");
    control.tidy_or_warn().await;
    plugins_of(station)
}

pub async fn rollback(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(Rollback { release }): Json<Rollback>,
) -> Answer {
    let station = backend.station(&route)?;
    let control = station.control()?;
    control.withdraw(Withdrawal::Of(&release), &stamp(&caller)).await.map_err(Refusal::failed)?;
    tracing::info!(route, release, operator = caller.name, "release withdrawn");
    control.tidy_or_warn().await;
    plugins_of(station)
}

pub async fn pause(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(steering): Json<Steering>,
) -> Answer {
    let station = backend.station(&route)?;
    let reason = steering.reason.or_else(|| station.board().pause()?.reason.clone());
    steer(station, &caller, Steering { reason }, ControlRecord::Pause).await
}

pub async fn resume(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(steering): Json<Steering>,
) -> Answer {
    steer(backend.station(&route)?, &caller, steering, ControlRecord::Resume).await
}

async fn steer(
    station: &Station,
    caller: &Caller,
    Steering { reason }: Steering,
    kind: fn(OperatorCommand) -> ControlRecord,
) -> Answer {
    let reason = checked("reason", reason, errand::reason)?;
    let order = OperatorCommand { stamp: stamp(caller), reason, park: BTreeMap::new() };
    station.control()?.write(&kind(order)).await.map_err(Refusal::failed)?;
    answer(json!({ "route": station.route.name, "paused": station.board().pause().is_some() }))
}

fn plugins_of(station: &Station) -> Answer {
    let (route, board) = (station.current_route(), station.board());
    let configured = route.plugins().map(
        |(role, table)| json!({ "role": role, "plugin": table.plugin, "serves": board.live_for(role).next().is_none() }),
    );
    let instance = |InstanceReport { id, nixie: version, plugins, releases, refusals, .. }: &InstanceReport| {
        let mut fields = json!({ "id": id, "version": version, "plugins": plugins });
        (fields["releases"], fields["refusals"]) = (json!(releases), json!(refusals));
        fields
    };
    answer(json!({
        "route": route.name,
        "problem": station.problem(),
        "configured": Vec::from_iter(configured),
        "releases": Listed::all(&route, &board),
        "instances": Vec::from_iter(board.live_reports(now()).map(instance)),
    }))
}

fn stamp(caller: &Caller) -> Stamp {
    Stamp { at: now(), by: caller.name.clone() }
}
