//! Reading dead letters and the audit.

use axum::extract::Path;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use tokio::task::block_in_place;

use super::access::Caller;
use super::backend::Connected;
use super::error::{ApiError, ApiResult, json_response};
use super::query::Parameters;
use crate::dlt::RecordId;
use crate::dlt::batch::parse_reason;
use crate::dlt::stats::{Dimension, LetterStats, RedriveStats};
use crate::dlt::view::{Visibility, page_of_events, page_of_letters, with_detail};
use crate::fleet::RouteAudit;
use crate::letter::LetterState;

const BARS: u8 = 72;
const MAX_GROUPS: usize = 200;
/// This is for each group. The group's own count covers the rest.
const MAX_CLUSTERS: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevealBody {
    reason: String,
}

pub async fn list(Connected(backend): Connected, mut parameters: Parameters) -> ApiResult {
    let page = parameters.page()?;
    let filter = block_in_place(|| parameters.filter(&backend, Some(LetterState::Open)))?;
    backend
        .read(move |scanner| {
            let filter = scanner.resolve_limit(filter)?;
            json_response(page_of_letters(scanner, &filter, &page)?)
        })
        .await
}

pub async fn one(Connected(backend): Connected, Path(id): Path<String>) -> ApiResult {
    let id: RecordId = id.parse().map_err(ApiError::malformed)?;
    backend
        .read(move |scanner| Ok(with_detail(scanner, &id, Visibility::Usual, |_, _, it| Ok(Json(it).into_response()))?))
        .await
}

pub async fn reveal(
    Connected(backend): Connected,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(RevealBody { reason }): Json<RevealBody>,
) -> ApiResult {
    let id: RecordId = id.parse().map_err(ApiError::malformed)?;
    let reason = parse_reason(&reason).map_err(|fix| ApiError::malformed(format_args!("`reason`: {fix}")))?;
    let cluster = backend.dlt.cluster.clone();
    backend
        .read(move |scanner| {
            Ok(with_detail(scanner, &id, Visibility::Revealed, |letter, _, detail| {
                if let Some(route) = letter.masking_route() {
                    RouteAudit::new(&cluster, route).record_reveal(&caller.name, &reason, Some(&id))?;
                }
                Ok(Json(detail).into_response())
            })?)
        })
        .await
}

pub async fn stats(Connected(backend): Connected, mut parameters: Parameters) -> ApiResult {
    let by = parameters.one("by")?.unwrap_or(Dimension::ErrorType);
    let filter = block_in_place(|| parameters.filter(&backend, Some(LetterState::Open)))?;
    let collect = backend.read(move |scanner| {
        let filter = scanner.resolve_limit(filter)?;
        Ok(LetterStats::collect(scanner, &filter, &by, BARS)?)
    });
    let mut stats = collect.await?;
    stats.groups.truncate(MAX_GROUPS);
    stats.groups.iter_mut().for_each(|group| group.clusters.truncate(MAX_CLUSTERS));
    json_response(stats)
}

pub async fn audit(Connected(backend): Connected, mut parameters: Parameters) -> ApiResult {
    let batch = parameters.one::<String>("batch")?;
    let page = parameters.page()?;
    let filter = block_in_place(|| parameters.filter(&backend, None))?;
    backend.read(move |scanner| json_response(page_of_events(scanner, &filter, batch.as_deref(), &page)?)).await
}

pub async fn batch_results(Connected(backend): Connected, Path(batch): Path<String>) -> ApiResult {
    backend.read(move |scanner| json_response(json!({ "redrives": RedriveStats::of_batch(scanner, &batch)? }))).await
}
