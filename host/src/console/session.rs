//! Who is asking, and what this console shows.

use axum::Extension;
use serde_json::json;

use super::access::Caller;
use super::backend::{Ready, Station};
use super::refusal::{Answer, answer};

pub async fn session(Ready(backend): Ready, Extension(caller): Extension<Caller>) -> Answer {
    let route =
        |Station { route, .. }: &Station| json!({ "name": route.name, "has_retry_topic": !route.delays().is_empty() });
    answer(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "name": caller.name,
        "may_act": caller.may_act,
        "has_token": caller.has_token,
        "routes": Vec::from_iter(backend.stations.values().map(route)),
        "topics": Vec::from_iter(backend.prototype.topics()),
    }))
}
