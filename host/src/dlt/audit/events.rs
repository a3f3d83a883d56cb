//! What was done to dead letters, by whom and why.

use std::ops::ControlFlow;

use serde::Serialize;

use crate::dlt::{Filter, Letter, RecordId, Result, Scanner};
use crate::letter::AuditEvent;
use crate::record::Origin;

/// An entry is an audit event with the record that it is about.
pub struct AuditEntry<'a> {
    pub event: &'a AuditEvent,
    /// The position and the stored bytes in here are the event's.
    pub letter: Letter<'a>,
    /// The event is an intent whose result has followed, or it lost to another run's.
    pub is_superseded: bool,
}

/// A row is an event as it is listed in JSON.
#[derive(Serialize)]
pub struct AuditRow {
    event_id: String,
    #[serde(flatten)]
    event: AuditEvent,
}

impl AuditRow {
    pub fn new(at: &Origin, event: &AuditEvent) -> Self {
        Self { event_id: at.to_string(), event: event.clone() }
    }
}

/// Calls `each` with every event that matches and is not superseded.
pub fn each_event(
    scanner: &mut Scanner,
    filter: &Filter,
    batch: Option<&str>,
    mut each: impl FnMut(&Origin, &AuditEvent) -> Result<()>,
) -> Result<()> {
    scanner.catch_up()?;
    let mut count = 0;
    scanner.scan_audit(|AuditEntry { event, letter, is_superseded }| {
        if filter.limit.is_some_and(|limit| count >= limit) {
            return Ok(ControlFlow::Break(()));
        }
        let is_named = || {
            let id = || event.id.as_ref()?.parse::<RecordId>().ok();
            filter.matches_position(letter.at) || id().is_some_and(|id| filter.matches_id(&id))
        };
        if !is_superseded
            && batch.is_none_or(|batch| event.batch.as_deref() == Some(batch))
            && filter.matches_state(letter.state)
            // A failing record is no dead letter, so it is in none of their states.
            && (filter.state.is_none() || !event.action.is_retry_command())
            && filter.matches_route(&letter)
            && is_named()
            && filter.matches_metadata(&letter, Some(event.at))
        {
            count += 1;
            each(letter.at, event)?;
        }
        Ok(ControlFlow::Continue(()))
    })
}
