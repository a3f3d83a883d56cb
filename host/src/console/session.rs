//! Who is asking, and what this console shows.

use axum::Extension;
use serde_json::json;

use super::RouteHandle;
use super::access::Caller;
use super::backend::Ready;
use super::error::{ApiResult, json_response};

pub async fn session(Ready(backend): Ready, Extension(caller): Extension<Caller>) -> ApiResult {
    let route = |RouteHandle { route, .. }: &RouteHandle| json!({ "name": route.name, "has_retry_topic": !route.delays().is_empty() });
    json_response(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "name": caller.name,
        "may_act": caller.may_act,
        "has_token": caller.has_token,
        "running_batch": backend.batches.name_of_running(),
        "routes": Vec::from_iter(backend.routes.values().map(route)),
        "topics": Vec::from_iter(backend.dlt.topics.letter_topics()),
    }))
}
