//! All that is known of one letter.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::export::Line;
use super::{Desk, Filter, Id, Letter, Originals, Row};
use crate::letter::Event;

const MAX_HISTORY: usize = 1000;

#[derive(Serialize)]
pub struct Dossier<'a> {
    #[serde(flatten)]
    line: Line<'a>,
    pub trace_url: Option<String>,
    pub stack: Option<String>,
    pub details: Option<serde_json::Value>,
    pub history: Vec<Event>,
}

impl Desk {
    /// `None` if there is no such letter.
    pub fn dossier<T>(
        &mut self,
        id: &Id,
        mut read: impl FnMut(&Letter, &Row, &Dossier) -> Result<T>,
    ) -> Result<Option<T>> {
        let (mut originals, mut found) = (Originals::new(self), None);
        self.each(&Filter { ids: [id.clone()].into(), ..Filter::default() }, |desk, letter| {
            let original = originals.of(letter)?;
            let row = Row::new(desk, letter, &original);
            let dossier = Dossier {
                line: Line::new(&row),
                trace_url: desk.tracing.url.as_ref().zip(row.trace_id.as_ref()).map(|(url, id)| url.of(id)),
                stack: letter.facts.stack.map(|stack| String::from_utf8_lossy(stack).into()),
                details: letter.facts.details.and_then(|details| serde_json::from_slice(details).ok()),
                history: history(desk, letter)?,
            };
            found = Some(read(letter, &row, &dossier)?);
            Ok(())
        })?;
        Ok(found)
    }
}

/// Also of the record's earlier and later letters.
fn history(desk: &Desk, letter: &Letter) -> Result<Vec<Event>> {
    let (mut events, origin) = (Vec::new(), letter.facts.origin());
    desk.scan_audit(&[], |entry| {
        let (facts, own) = (&entry.letter.facts, &letter.facts);
        let is_same_record = || {
            facts.offset == own.offset
                && facts.group == own.group
                && origin.is_some()
                && facts.origin().map(|it| Id::from(&it)) == origin.as_ref().map(Id::from)
        };
        if !entry.is_spent && (entry.letter.identity == letter.identity || is_same_record()) {
            events.push(entry.event.clone());
        }
        Ok(if events.len() < MAX_HISTORY { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(events)
}
