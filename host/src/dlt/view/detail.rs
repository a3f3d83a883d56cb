//! All that is known of one dead letter.

use std::ops::ControlFlow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::export::ExportLine;
use super::{LetterRow, with_shown};
use crate::dlt::{Filter, Letter, OriginalFetcher, RecordId, Result, Scanner};
use crate::letter::{AuditAction, AuditEvent};
use crate::record::Content;
use crate::registry::Part;

const MAX_HISTORY: usize = 1000;

#[derive(Serialize)]
pub struct LetterDetail<'a> {
    #[serde(flatten)]
    pub line: ExportLine<'a>,
    pub trace_url: Option<String>,
    pub stack: Option<String>,
    pub details: Option<serde_json::Value>,
    pub history: Vec<PastEvent>,
}

#[derive(Serialize)]
pub struct PastEvent {
    #[serde(flatten)]
    pub event: AuditEvent,
    /// This is the value that was sent, if it names a schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_json: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Usual,
    /// The caller audits it, before it passes anything on.
    Revealed,
}

/// Finds the dead letter, and returns what `read` makes of it.
pub fn with_detail<T>(
    scanner: &mut Scanner,
    id: &RecordId,
    visibility: Visibility,
    mut read: impl FnMut(&Letter, &LetterRow, &LetterDetail) -> Result<T>,
) -> Result<T> {
    let mut originals = OriginalFetcher::new(scanner.context());
    let mut found = None;
    scanner.each(&Filter { ids: [id.clone()].into(), ..Filter::default() }, |scanner, letter| {
        let letter =
            &Letter { is_revealed: letter.is_revealed || visibility == Visibility::Revealed, ..letter.clone() };
        let history = history(scanner, letter)?;
        // The event of a skip has only the masked value.
        let is_revealed = letter.is_revealed && letter.masking_route().is_some();
        let original = if is_revealed { originals.fetch_whole(letter) } else { originals.fetch(letter) }?;
        found = Some(with_shown(letter, &original, |shown| {
            let (Letter { metadata, context, .. }, row) = (shown.letter, &shown.row);
            let detail = LetterDetail {
                line: ExportLine::new(row, shown.decoded()),
                trace_url: context.tracing.url.as_ref().zip(row.trace_id.as_ref()).map(|(url, id)| url.of(id)),
                stack: metadata.stack.map(|stack| String::from_utf8_lossy(stack).into()),
                details: metadata.details.and_then(|details| serde_json::from_slice(details).ok()),
                history,
            };
            read(shown.letter, row, &detail)
        })?);
        Ok(())
    })?;
    found.ok_or_else(|| scanner.context().topics.not_found(id))
}

/// The history includes the events of the record's earlier and later dead letters.
fn history(scanner: &Scanner, letter: &Letter) -> Result<Vec<PastEvent>> {
    let mut events = Vec::new();
    let (origin, id) = (letter.metadata.origin(), letter.at.to_string());
    let decode = |value: &String| {
        let sent = Content::new(None, Some(&BASE64_STANDARD.decode(value).ok()?), letter.metadata.own_headers());
        letter.context.registry.decode_blocking(&sent, Part::Value).ok()?
    };
    scanner.scan_audit(|entry| {
        let metadata = &entry.letter.metadata;
        let own = &letter.metadata;
        let is_same_record = || {
            metadata.offset == own.offset
                && metadata.group == own.group
                && origin.is_some()
                && metadata.origin().map(|it| RecordId::from(&it)) == origin.as_ref().map(RecordId::from)
        };
        let is_its_reveal = entry.event.action == AuditAction::Reveal && entry.event.id.as_ref() == Some(&id);
        if !entry.is_superseded && (entry.letter.identity == letter.identity || is_same_record() || is_its_reveal) {
            let event =
                Letter { is_revealed: letter.is_revealed, ..entry.letter }.shown_event(entry.event).into_owned();
            let value_json = event.value_base64.as_ref().filter(|_| event.mask.is_none()).and_then(decode);
            events.push(PastEvent { event, value_json });
        }
        Ok(if events.len() < MAX_HISTORY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(events)
}
