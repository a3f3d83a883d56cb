//! Reading letters and the audit.

use axum::Json;
use axum::extract::Path;
use axum::response::IntoResponse;

use super::backend::Ready;
use super::query::Parameters;
use super::refusal::{Answer, Refusal, answer};
use crate::desk::Id;
use crate::desk::stats::Dimension;
use crate::letter::State;

const BARS: u8 = 72;
const MAX_GROUPS: usize = 200;
const MAX_CLUSTERS: usize = 20;

pub async fn list(Ready(backend): Ready, mut parameters: Parameters) -> Answer {
    let (stretch, filter) = (parameters.stretch()?, parameters.filter(&backend, Some(State::Open))?);
    backend.read(move |desk| answer(desk.page_of_letters(&filter, &stretch)?)).await
}

pub async fn one(Ready(backend): Ready, Path(id): Path<String>) -> Answer {
    let id: Id = id.parse().map_err(Refusal::malformed)?;
    let read = backend.read(move |desk| {
        let found = desk.dossier(&id, |_, _, dossier| Ok(Json(dossier).into_response()))?;
        found.ok_or_else(|| Refusal::unknown(desk.no_such_letter(&id)))
    });
    read.await
}

pub async fn stats(Ready(backend): Ready, mut parameters: Parameters) -> Answer {
    let by = parameters.one("by")?.unwrap_or(Dimension::ErrorType);
    let filter = parameters.filter(&backend, Some(State::Open))?;
    let mut stats = backend.read(move |desk| Ok(desk.stats(&filter, &by, BARS)?)).await?;
    stats.groups.truncate(MAX_GROUPS);
    stats.groups.iter_mut().for_each(|group| group.clusters.truncate(MAX_CLUSTERS));
    answer(stats)
}

pub async fn audit(Ready(backend): Ready, mut parameters: Parameters) -> Answer {
    let (batch, stretch) = (parameters.one::<String>("batch")?, parameters.stretch()?);
    let filter = parameters.filter(&backend, None)?;
    backend.read(move |desk| answer(desk.page_of_events(&filter, batch.as_deref(), &stretch)?)).await
}
