//! Dead letters and audit events, a page at a time and the newest first.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::dlt::audit::{AuditRow, each_event};
use crate::dlt::{Filter, Letter, RecordId, Result, Scanner};
use crate::letter::LetterState;
use crate::record::Millis;

const TEXT_BYTES: usize = 400;

/// A cursor is a position in the order of time. Unlike a page number, it means the same after more has come.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(Millis, RecordId);

pub struct PageRequest {
    pub before: Option<Cursor>,
    pub size: usize,
}

#[derive(Serialize)]
pub struct Page<T> {
    /// The total counts the items on all pages.
    total: usize,
    items: Vec<T>,
    /// This is the `before` of the next page.
    next: Option<String>,
}

/// A summary is a dead letter without its record. Its fields have the same names as a row's.
#[derive(Serialize)]
pub struct LetterSummary {
    id: String,
    state: LetterState,
    class: Option<String>,
    trace_id: Option<String>,
    route: Option<String>,
    parked_at: Option<Millis>,
    redrives: u32,
    original_key: Option<String>,
    error_type: Option<String>,
    error_message: Option<String>,
}

struct PageBuilder<'a, T> {
    request: &'a PageRequest,
    total: usize,
    kept: BTreeMap<Cursor, T>,
    has_older: bool,
}

pub fn page_of_letters(scanner: &mut Scanner, filter: &Filter, request: &PageRequest) -> Result<Page<LetterSummary>> {
    let mut builder = PageBuilder::new(request);
    scanner.each(filter, |_, letter| {
        builder.offer(Cursor(letter.parked_at().unwrap_or(0), letter.at.into()), || LetterSummary::new(letter));
        Ok(())
    })?;
    Ok(builder.page())
}

pub fn page_of_events(
    scanner: &mut Scanner,
    filter: &Filter,
    batch: Option<&str>,
    request: &PageRequest,
) -> Result<Page<AuditRow>> {
    let mut builder = PageBuilder::new(request);
    each_event(scanner, filter, batch, |at, event| {
        builder.offer(Cursor(event.at, at.into()), || AuditRow::new(at, event));
        Ok(())
    })?;
    Ok(builder.page())
}

impl LetterSummary {
    pub fn new(letter: &Letter) -> Self {
        letter.with_masked(Self::of_shown)
    }

    fn of_shown(letter @ Letter { metadata, .. }: &Letter) -> Self {
        let capped = |text: Option<&str>| text.map(|text| text[..text.floor_char_boundary(TEXT_BYTES)].to_owned());
        let key = metadata.key.as_deref().map(|key| &key[..key.len().min(TEXT_BYTES)]);
        Self {
            id: letter.at.to_string(),
            state: letter.state,
            class: capped(metadata.class.as_deref()),
            trace_id: letter.trace_id(),
            route: letter.route.map(|route| route.name.clone()),
            parked_at: letter.parked_at(),
            redrives: metadata.redrives,
            original_key: key.map(|key| String::from_utf8_lossy(key).into()),
            error_type: capped(metadata.error_type.as_deref()),
            error_message: capped(letter.cause()),
        }
    }
}

impl<'a, T> PageBuilder<'a, T> {
    fn new(request: &'a PageRequest) -> Self {
        Self { request, total: 0, kept: BTreeMap::new(), has_older: false }
    }

    fn offer(&mut self, cursor: Cursor, item: impl FnOnce() -> T) {
        self.total += 1;
        if self.request.before.as_ref().is_some_and(|before| cursor >= *before) {
            return;
        }
        if self.kept.len() >= self.request.size {
            self.has_older = true;
            if self.kept.first_key_value().is_none_or(|(oldest, _)| cursor < *oldest) {
                return;
            }
            self.kept.pop_first();
        }
        self.kept.insert(cursor, item());
    }

    fn page(self) -> Page<T> {
        let next = self.kept.keys().next().filter(|_| self.has_older).map(Cursor::to_string);
        Page { total: self.total, items: self.kept.into_values().rev().collect(), next }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.0, self.1)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(time, id): (&str, &str)| Some(Self(time.parse().ok()?, id.parse().ok()?));
        text.split_once(':').and_then(parse).ok_or("write the `next` of the page before")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_together_hold_each_item_once_and_the_newest_first() {
        let mut random = fastrand::Rng::with_seed(1);
        let cursor = |offset| Cursor(random.i64(-3..3), RecordId { topic: "t".into(), partition: 0, offset });
        let mut all = Vec::from_iter((0..40).map(cursor));
        let mut request = PageRequest { before: None, size: 8 };
        let mut read = Vec::new();
        for page in 1..=5 {
            let mut builder = PageBuilder::new(&request);
            all.iter().for_each(|cursor| builder.offer(cursor.clone(), || cursor.to_string()));
            let Page { total, items, next } = builder.page();
            assert_eq!((total, next.is_none()), (40, page == 5));
            read.extend(items);
            request.before = next.map(|next| next.parse().unwrap());
        }
        all.sort();
        assert_eq!(read, Vec::from_iter(all.iter().rev().map(Cursor::to_string)));
    }
}
