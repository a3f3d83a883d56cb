//! All that is known of one dead letter.

use std::ops::ControlFlow;

use serde::Serialize;

use super::export::ExportLine;
use super::{Decoded, LetterRow};
use crate::dlt::{Filter, Letter, OriginalFetcher, RecordId, Result, Scanner};
use crate::letter::AuditEvent;

const MAX_HISTORY: usize = 1000;

#[derive(Serialize)]
pub struct LetterDetail<'a> {
    #[serde(flatten)]
    pub line: ExportLine<'a>,
    pub trace_url: Option<String>,
    pub stack: Option<String>,
    pub details: Option<serde_json::Value>,
    pub history: Vec<AuditEvent>,
}

/// Finds the dead letter, and returns what `read` makes of it.
pub fn with_detail<T>(
    scanner: &mut Scanner,
    id: &RecordId,
    mut read: impl FnMut(&Letter, &LetterRow, &LetterDetail) -> Result<T>,
) -> Result<T> {
    let mut originals = OriginalFetcher::new(scanner.context());
    let mut found = None;
    scanner.each(&Filter { ids: [id.clone()].into(), ..Filter::default() }, |scanner, letter| {
        let original = originals.fetch(letter)?;
        let row = LetterRow::new(letter, &original);
        let detail = LetterDetail {
            line: ExportLine::new(&row, Decoded::of(&scanner.context().registry, row.record)),
            trace_url: letter.tracing.url.as_ref().zip(row.trace_id.as_ref()).map(|(url, id)| url.of(id)),
            stack: letter.metadata.stack.map(|stack| String::from_utf8_lossy(stack).into()),
            details: letter.metadata.details.and_then(|details| serde_json::from_slice(details).ok()),
            history: history(scanner, letter)?,
        };
        found = Some(read(letter, &row, &detail)?);
        Ok(())
    })?;
    found.ok_or_else(|| scanner.context().topics.not_found(id))
}

/// The history includes the events of the record's earlier and later dead letters.
fn history(scanner: &Scanner, letter: &Letter) -> Result<Vec<AuditEvent>> {
    let mut events = Vec::new();
    let origin = letter.metadata.origin();
    scanner.scan_audit(|entry| {
        let metadata = &entry.letter.metadata;
        let own = &letter.metadata;
        let is_same_record = || {
            metadata.offset == own.offset
                && metadata.group == own.group
                && origin.is_some()
                && metadata.origin().map(|it| RecordId::from(&it)) == origin.as_ref().map(RecordId::from)
        };
        if !entry.is_superseded && (entry.letter.identity == letter.identity || is_same_record()) {
            events.push(entry.event.clone());
        }
        Ok(if events.len() < MAX_HISTORY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(events)
}
