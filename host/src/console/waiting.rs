//! The records that wait for a retry: listing them, making them due and giving them up.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::Path;
use axum::{Extension, Json};
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::access::Caller;
use super::backend::{Backend, Connected};
use super::error::{ApiError, ApiResult, json_response};
use super::query::Parameters;
use crate::checkpoint::RetryAction;
use crate::dlt::batch::parse_reason;
use crate::retries::command::{self, CommandRequest};
use crate::retries::{RetryContext, RetryFilter, Selection};

/// The body names each record, so that the order takes none that the caller has not seen.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetryBody {
    origins: Vec<String>,
    reason: String,
}

pub async fn list(Connected(backend): Connected, Path(route): Path<String>, mut parameters: Parameters) -> ApiResult {
    let size = parameters.size()?;
    let filter = RetryFilter { keys: parameters.all("key")?, ..RetryFilter::default() };
    parameters.require_none_left()?;
    with_context(backend, &route, move |context| {
        let mut selection = Selection::load(context, &filter)?;
        let shown = selection.take(size)?;
        let total = shown.len() + selection.count_rest()?.0;
        let items = Vec::from_iter(shown.iter().map(|record| record.row(context)));
        let omissions = Vec::from_iter(selection.into_omissions().iter().map(|it| it.cause.describe()));
        Ok(json!({ "total": total, "items": items, "omissions": omissions }))
    })
    .await
}

pub async fn retry_now(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(body): Json<RetryBody>,
) -> ApiResult {
    steer(backend, &route, RetryAction::Now, caller, body).await
}

pub async fn give_up(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(route): Path<String>,
    Json(body): Json<RetryBody>,
) -> ApiResult {
    steer(backend, &route, RetryAction::GiveUp, caller, body).await
}

async fn steer(backend: Arc<Backend>, route: &str, action: RetryAction, caller: Caller, body: RetryBody) -> ApiResult {
    let reason = parse_reason(&body.reason).map_err(|fix| ApiError::malformed(format_args!("`reason`: {fix}")))?;
    let origins = body.origins.iter().map(|origin| origin.parse()).collect::<Result<BTreeSet<_>, _>>().ok();
    let origins = origins.filter(|origins| !origins.is_empty());
    let origins =
        origins.ok_or_else(|| ApiError::malformed("`origins`: write one or more, as topic:partition:offset"))?;
    with_context(backend, route, move |context| {
        let (named, filter) = (origins.len(), RetryFilter { origins, ..RetryFilter::default() });
        let request = CommandRequest { action, operator: caller.name, reason };
        let outcome = command::execute(&mut Selection::load(context, &filter)?, &request).map_err(ApiError::failed)?;
        if outcome.records.is_empty() {
            return Err(ApiError::conflict("none of those records is failing any more, so nothing was done"));
        }
        let mut summary = outcome.summary();
        summary["not_found"] = named.saturating_sub(outcome.records.len()).into();
        Ok(summary)
    })
    .await
}

async fn with_context(
    backend: Arc<Backend>,
    route: &str,
    work: impl FnOnce(&RetryContext) -> Result<Value, ApiError> + Send + 'static,
) -> ApiResult {
    let handle = backend.route_handle(route)?;
    let routes = vec![(handle.route.clone(), handle.lookup())];
    let busy = |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "other requests are reading them; try again shortly");
    let permit = backend.retry_permits.clone().try_acquire_owned().map_err(busy)?;
    spawn_blocking(move || {
        let (_permit, dlt) = (permit, &backend.dlt);
        let context = RetryContext::new(&dlt.cluster, &dlt.tracing, dlt.registry.clone(), routes);
        json_response(work(&Handle::current().block_on(context)?)?)
    })
    .await?
}
