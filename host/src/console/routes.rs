//! The API for a route's instances: their releases, and pausing them.

use axum::extract::Path;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::RouteHandle;
use super::access::Caller;
use super::backend::{Backend, Connected, PATIENCE};
use super::batch_body::checked;
use super::error::{ApiError, ApiResult, json_response};
use crate::clock::now;
use crate::control::{ControlState, InstanceReport};
use crate::fleet::{
    self, OperatorError, ReleaseSummary, RollbackTarget, Rollout, RouteOperator, holds_revision, releases_revision,
};

/// The body names the release, so that one deployed since the caller looked is not promoted in its place.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromoteBody {
    release: String,
    canary: Option<f64>,
    reason: Option<String>,
    revision: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollbackBody {
    release: String,
    reason: Option<String>,
    revision: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OrderBody {
    reason: Option<String>,
    /// With this, the order is refused if the state is no longer the one that the caller has seen.
    revision: Option<String>,
}

enum Order {
    Pause,
    Resume,
    Promote(String, Rollout),
    Rollback(String),
}

pub async fn plugins(Connected(backend): Connected, Path(route): Path<String>) -> ApiResult {
    json_response(plugins_of(backend.route_handle(&route)?))
}

pub async fn promote(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(PromoteBody { release, canary, reason, revision }): Json<PromoteBody>,
) -> ApiResult {
    let canary = checked("canary", canary.map(|percent| percent.to_string()), fleet::parse_percent)?;
    let order = Order::Promote(release, Rollout::new(canary, None));
    order.give(&backend, &route, caller, OrderBody { reason, revision }).await
}

pub async fn rollback(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(RollbackBody { release, reason, revision }): Json<RollbackBody>,
) -> ApiResult {
    Order::Rollback(release).give(&backend, &route, caller, OrderBody { reason, revision }).await
}

pub async fn pause(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(body): Json<OrderBody>,
) -> ApiResult {
    Order::Pause.give(&backend, &route, caller, body).await
}

pub async fn resume(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(body): Json<OrderBody>,
) -> ApiResult {
    Order::Resume.give(&backend, &route, caller, body).await
}

impl Order {
    async fn give(self, backend: &Backend, route: &str, caller: Caller, body: OrderBody) -> ApiResult {
        let route_handle = backend.route_handle(route)?;
        let control = route_handle.control()?;
        let operator = RouteOperator::new(route, &control, caller.name, checked("reason", body.reason, str::parse)?);
        let busy =
            |_| ApiError::conflict("nothing was done, since another command to the route is under way; try again");
        let _turn = tokio::time::timeout(PATIENCE, route_handle.order_lock.lock()).await.map_err(busy)?;
        if let Some(seen) = body.revision {
            self.require_unchanged(&route_handle.state(), &seen)?;
        }
        let mut answer = match self {
            Self::Pause => json!({ "route": route, "paused": operator.pause().await?.is_paused }),
            Self::Resume => json!({ "route": route, "paused": operator.resume(0).await?.is_paused }),
            Self::Promote(release, rollout) => {
                operator.promote(Some(&release), rollout).await?;
                plugins_of(route_handle)
            }
            Self::Rollback(release) => {
                operator.rollback(RollbackTarget::Release(&release)).await?;
                plugins_of(route_handle)
            }
        };
        answer["audit_problem"] = operator.audit_problem.get().cloned().into();
        json_response(answer)
    }

    fn require_unchanged(&self, state: &ControlState, seen: &str) -> Result<(), ApiError> {
        let change = match (self, state.pause()) {
            (Self::Promote(..) | Self::Rollback(_), _) if seen == releases_revision(state) => return Ok(()),
            (Self::Promote(..) | Self::Rollback(_), _) => "the route's releases have changed".into(),
            _ if seen == holds_revision(state) => return Ok(()),
            (_, Some(pause)) => format!("the route is now paused by {}", pause.attribution.by),
            (_, None) => "the route's pause or holds have changed".into(),
        };
        Err(ApiError::conflict(format_args!("nothing was done, since {change}; look at it again")))
    }
}

fn plugins_of(route_handle: &RouteHandle) -> Value {
    let route = route_handle.current_route();
    let state = route_handle.state();
    let configured = route.plugins().map(
        |(role, table)| json!({ "role": role, "plugin": table.plugin, "serves": ReleaseSummary::serving(&state, role).is_none() }),
    );
    let instance = |InstanceReport { id, nixie: version, plugins, releases, refusals, .. }: &InstanceReport| {
        let mut fields = json!({ "id": id, "version": version, "plugins": plugins });
        fields["releases"] = json!(releases);
        fields["refusals"] = json!(refusals);
        fields
    };
    json!({
        "route": route.name,
        "revision": releases_revision(&state),
        "problem": route_handle.problem(),
        "configured": Vec::from_iter(configured),
        "releases": ReleaseSummary::all(&route, &state),
        "instances": Vec::from_iter(state.live_reports(now()).map(instance)),
    })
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
