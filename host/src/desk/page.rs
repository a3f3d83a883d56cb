//! Letters and audit events, a page at a time and the newest first.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use serde::Serialize;

use super::{Audited, Desk, Filter, Id, Letter};
use crate::letter::State;
use crate::record::Millis;

const TEXT_BYTES: usize = 400;

/// A place in the order of time. Unlike a page's number, it means the same after more has come.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(Millis, Id);

pub struct Stretch {
    pub before: Option<Cursor>,
    pub size: usize,
}

#[derive(Serialize)]
pub struct Page<T> {
    /// On all pages.
    total: usize,
    items: Vec<T>,
    /// The `before` of the next page.
    next: Option<String>,
}

/// A letter without its record, under the names of a row.
#[derive(Serialize)]
pub struct Brief {
    id: String,
    state: State,
    class: Option<String>,
    trace_id: Option<String>,
    route: Option<String>,
    parked_at: Option<Millis>,
    redrives: u32,
    original_key: Option<String>,
    error_type: Option<String>,
    error_message: Option<String>,
}

struct Newest<'a, T> {
    stretch: &'a Stretch,
    total: usize,
    kept: BTreeMap<Cursor, T>,
    has_older: bool,
}

impl Desk {
    pub fn page_of_letters(&mut self, filter: &Filter, stretch: &Stretch) -> Result<Page<Brief>> {
        let mut newest = Newest::new(stretch);
        self.each(filter, |desk, letter| {
            newest.offer(Cursor(letter.parked_at().unwrap_or(0), letter.at.into()), || Brief::new(desk, letter));
            Ok(())
        })?;
        Ok(newest.page())
    }

    pub fn page_of_events(&mut self, filter: &Filter, batch: Option<&str>, stretch: &Stretch) -> Result<Page<Audited>> {
        let mut newest = Newest::new(stretch);
        self.each_event(filter, batch, |at, event| {
            newest.offer(Cursor(event.at, at.into()), || Audited::new(at, event));
            Ok(())
        })?;
        Ok(newest.page())
    }
}

impl Brief {
    pub fn new(desk: &Desk, letter @ Letter { facts, .. }: &Letter) -> Self {
        let capped = |text: Option<&str>| text.map(|text| text[..text.floor_char_boundary(TEXT_BYTES)].to_owned());
        let key = facts.key.as_deref().map(|key| &key[..key.len().min(TEXT_BYTES)]);
        Self {
            id: letter.at.to_string(),
            state: letter.state,
            class: capped(facts.class.as_deref()),
            trace_id: desk.trace_id(letter),
            route: letter.route.map(|route| route.name.clone()),
            parked_at: letter.parked_at(),
            redrives: facts.redrives,
            original_key: key.map(|key| String::from_utf8_lossy(key).into()),
            error_type: capped(facts.error_type.as_deref()),
            error_message: capped(facts.flaw.or(facts.message.as_deref())),
        }
    }
}

impl<'a, T> Newest<'a, T> {
    fn new(stretch: &'a Stretch) -> Self {
        Self { stretch, total: 0, kept: BTreeMap::new(), has_older: false }
    }

    fn offer(&mut self, cursor: Cursor, item: impl FnOnce() -> T) {
        self.total += 1;
        if self.stretch.before.as_ref().is_some_and(|before| cursor >= *before) {
            return;
        }
        if self.kept.len() >= self.stretch.size {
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
        let cursor = |offset| Cursor(random.i64(-3..3), Id { topic: "t".into(), partition: 0, offset });
        let mut all = Vec::from_iter((0..40).map(cursor));
        let (mut stretch, mut read) = (Stretch { before: None, size: 8 }, Vec::new());
        for page in 1..=5 {
            let mut newest = Newest::new(&stretch);
            all.iter().for_each(|cursor| newest.offer(cursor.clone(), || cursor.to_string()));
            let Page { total, items, next } = newest.page();
            assert_eq!((total, next.is_none()), (40, page == 5));
            read.extend(items);
            stretch.before = next.map(|next| next.parse().unwrap());
        }
        all.sort();
        assert_eq!(read, Vec::from_iter(all.iter().rev().map(Cursor::to_string)));
    }
}
