//! The API for a route's instances: their releases, and pausing them.

use axum::extract::Path;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;

use super::access::Caller;
use super::backend::{Ready, RouteHandle};
use super::batch_body::checked;
use super::error::{ApiError, ApiResult, json_response};
use crate::clock::now;
use crate::control::InstanceReport;

use crate::fleet::{self, CommandReceipt, OperatorError, ReleaseSummary, RollbackTarget, Rollout, RouteOperator};

/// The body names the release, so that one deployed since the caller looked is not promoted in its place.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromoteBody {
    release: String,
    canary: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollbackBody {
    release: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReasonBody {
    reason: Option<String>,
}

pub async fn plugins(Ready(backend): Ready, Path(route): Path<String>) -> ApiResult {
    plugins_of(backend.route_handle(&route)?)
}

pub async fn promote(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(PromoteBody { release, canary }): Json<PromoteBody>,
) -> ApiResult {
    let route_handle = backend.route_handle(&route)?;
    let canary = checked("canary", canary.map(|percent| percent.to_string()), fleet::parse_percent)?;
    operator(route_handle, caller)?.promote(Some(&release), Rollout::new(canary, None)).await?;
    plugins_of(route_handle)
}

pub async fn rollback(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(RollbackBody { release }): Json<RollbackBody>,
) -> ApiResult {
    let route_handle = backend.route_handle(&route)?;
    operator(route_handle, caller)?.rollback(RollbackTarget::Release(&release)).await?;
    plugins_of(route_handle)
}

pub async fn pause(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(body): Json<ReasonBody>,
) -> ApiResult {
    let route_handle = backend.route_handle(&route)?;
    let reason = checked("reason", body.reason, str::parse)?;
    pause_state(&route, operator(route_handle, caller)?.pause(reason).await?)
}

pub async fn resume(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(body): Json<ReasonBody>,
) -> ApiResult {
    let route_handle = backend.route_handle(&route)?;
    let reason = checked("reason", body.reason, str::parse)?;
    pause_state(&route, operator(route_handle, caller)?.resume(reason, 0).await?)
}

fn operator(route_handle: &RouteHandle, caller: Caller) -> Result<RouteOperator<'_>, ApiError> {
    Ok(RouteOperator { route: &route_handle.route.name, control: route_handle.control()?, name: caller.name })
}

fn pause_state(route: &str, receipt: CommandReceipt) -> ApiResult {
    json_response(json!({ "route": route, "paused": receipt.is_paused }))
}

fn plugins_of(route_handle: &RouteHandle) -> ApiResult {
    let route = route_handle.current_route();
    let state = route_handle.state();
    let configured = route.plugins().map(
        |(role, table)| json!({ "role": role, "plugin": table.plugin, "serves": state.live_for(role).next().is_none() }),
    );
    let instance = |InstanceReport { id, nixie: version, plugins, releases, refusals, .. }: &InstanceReport| {
        let mut fields = json!({ "id": id, "version": version, "plugins": plugins });
        fields["releases"] = json!(releases);
        fields["refusals"] = json!(refusals);
        fields
    };
    json_response(json!({
        "route": route.name,
        "problem": route_handle.problem(),
        "configured": Vec::from_iter(configured),
        "releases": ReleaseSummary::all(&route, &state),
        "instances": Vec::from_iter(state.live_reports(now()).map(instance)),
    }))
}

impl From<OperatorError> for ApiError {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::NoCandidate => Self::conflict(format_args!("{error}; look at its releases")),
            OperatorError::CandidateChanged { .. } => Self::conflict(format_args!("{error}; look at it first")),
            OperatorError::NoSuchRelease { .. } => Self::failed(format_args!("{error}; look at the route's releases")),
            _ => Self::failed(error),
        }
    }
}
