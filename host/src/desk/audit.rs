//! What was done to letters, by whom and why.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::scan::Entry;
use super::{Desk, Filter, Id};
use crate::letter::Event;
use crate::record::Origin;

#[derive(Serialize)]
pub struct Audited {
    event_id: String,
    #[serde(flatten)]
    event: Event,
}

impl Audited {
    pub fn new(at: &Origin, event: &Event) -> Self {
        Self { event_id: at.to_string(), event: event.clone() }
    }
}

impl Desk {
    /// Each event that counts, with its place.
    pub fn each_event(
        &mut self,
        filter: &Filter,
        batch: Option<&str>,
        mut each: impl FnMut(&Origin, &Event) -> Result<()>,
    ) -> Result<()> {
        self.read_ledgers()?;
        let mut count = 0;
        self.scan_audit(&[], |Entry { event, letter, is_spent }| {
            if filter.limit.is_some_and(|limit| count >= limit) {
                return Ok(ControlFlow::Break(()));
            }
            let is_named = || {
                let id = || event.id.as_ref()?.parse::<Id>().ok();
                filter.takes_place(letter.at) || id().is_some_and(|id| filter.takes_id(&id))
            };
            if !is_spent
                && batch.is_none_or(|batch| event.batch.as_deref() == Some(batch))
                && filter.takes_state(letter.state)
                && filter.takes_route(&letter)
                && is_named()
                && filter.takes_facts(&letter.facts, Some(event.at), &self.tracing)
            {
                count += 1;
                each(letter.at, event)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}
