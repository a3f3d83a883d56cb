//! What was done to dead letters, by whom and why.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::dlt::{Filter, Letter, RecordId, Result, Scanner, Search};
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

/// Calls `each` with every event that matches and is not superseded, as it may be shown.
pub fn each_event(
    scanner: &mut Scanner,
    filter: &Filter,
    batch: Option<&str>,
    mut each: impl FnMut(&Origin, &AuditEvent) -> Result<()>,
) -> Result<()> {
    scanner.catch_up()?;
    // An event has neither headers nor the whole value, so those are looked for in the dead letters.
    let Filter { headers, condition, cluster, redriven_by, search, .. } = filter.clone();
    let needs_letters = !headers.is_empty() || condition.is_some() || cluster.is_some() || redriven_by.is_some();
    let of_letters = Filter { headers, condition, cluster, redriven_by, ..Filter::default() };
    let matching = needs_letters.then(|| identities(scanner, &of_letters)).transpose()?;
    let in_headers = search.as_ref().map(|it| Filter { headers: vec![it.in_headers.clone()], ..Filter::default() });
    let searched = in_headers.map(|filter| identities(scanner, &filter)).transpose()?.unwrap_or_default();
    let filter = &Filter { headers: Vec::new(), cluster: None, redriven_by: None, search: None, ..filter.clone() };
    let mut count = 0;
    scanner.scan_audit(|AuditEntry { event, letter, is_superseded }| {
        if filter.limit.is_some_and(|limit| count >= limit) {
            return Ok(ControlFlow::Break(()));
        }
        let is_named = || {
            let id = || event.id.as_ref()?.parse::<RecordId>().ok();
            filter.matches_position(letter.at) || id().is_some_and(|id| filter.matches_id(&id))
        };
        let is_searched = |search: &Search| {
            [&event.id, &event.new_id, &event.batch, &event.release].iter().any(|it| it.as_ref() == Some(&search.text))
                || searched.contains(&letter.identity_hash)
                || letter.with_masked(|letter| search.matches_record(letter))
        };
        if !is_superseded
            && batch.is_none_or(|batch| event.batch.as_deref() == Some(batch))
            && filter.matches_state(letter.state)
            && (filter.state.is_none() || !event.action.is_stateless())
            && filter.matches_route(&letter)
            && is_named()
            && filter.matches_metadata(&letter, Some(event.at))
            && matching.as_ref().is_none_or(|matching| matching.contains(&letter.identity_hash))
            && search.as_ref().is_none_or(is_searched)
        {
            count += 1;
            each(letter.at, &letter.shown_event(event))?;
        }
        Ok(ControlFlow::Continue(()))
    })
}

fn identities(scanner: &mut Scanner, filter: &Filter) -> Result<HashSet<u128>> {
    let mut found = HashSet::new();
    scanner.each(filter, |_, letter| {
        found.insert(letter.identity_hash);
        Ok(())
    })?;
    Ok(found)
}
