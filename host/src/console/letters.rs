//! Reading dead letters and the audit.

use axum::Json;
use axum::extract::Path;
use axum::response::IntoResponse;

use super::backend::Ready;
use super::error::{ApiError, ApiResult, json_response};
use super::query::Parameters;
use crate::dlt::RecordId;
use crate::dlt::stats::{Dimension, LetterStats};
use crate::dlt::view::{page_of_events, page_of_letters, with_detail};
use crate::letter::LetterState;

const BARS: u8 = 72;
const MAX_GROUPS: usize = 200;
const MAX_CLUSTERS: usize = 20;

pub async fn list(Ready(backend): Ready, mut parameters: Parameters) -> ApiResult {
    let page = parameters.page()?;
    let filter = parameters.filter(&backend, Some(LetterState::Open))?;
    backend.read(move |scanner| json_response(page_of_letters(scanner, &filter, &page)?)).await
}

pub async fn one(Ready(backend): Ready, Path(id): Path<String>) -> ApiResult {
    let id: RecordId = id.parse().map_err(ApiError::malformed)?;
    backend.read(move |scanner| Ok(with_detail(scanner, &id, |_, _, detail| Ok(Json(detail).into_response()))?)).await
}

pub async fn stats(Ready(backend): Ready, mut parameters: Parameters) -> ApiResult {
    let by = parameters.one("by")?.unwrap_or(Dimension::ErrorType);
    let filter = parameters.filter(&backend, Some(LetterState::Open))?;
    let mut stats = backend.read(move |scanner| Ok(LetterStats::collect(scanner, &filter, &by, BARS)?)).await?;
    stats.groups.truncate(MAX_GROUPS);
    stats.groups.iter_mut().for_each(|group| group.clusters.truncate(MAX_CLUSTERS));
    json_response(stats)
}

pub async fn audit(Ready(backend): Ready, mut parameters: Parameters) -> ApiResult {
    let batch = parameters.one::<String>("batch")?;
    let page = parameters.page()?;
    let filter = parameters.filter(&backend, None)?;
    backend.read(move |scanner| json_response(page_of_events(scanner, &filter, batch.as_deref(), &page)?)).await
}
