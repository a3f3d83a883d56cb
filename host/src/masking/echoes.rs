//! Finds a record's hidden texts where they are repeated.

use std::ops::Range;

use memchr::memmem;

const MAX_TEXTS: usize = 1000;
/// A shorter text counts only as a whole word or number. In a message, this much of a longer one is enough.
const DISTINCT_BYTES: usize = 8;
/// Inside a record, a shorter text is mostly there by chance.
const MIN_BYTES_IN_RECORD: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Record,
    Message,
}

#[derive(Default)]
pub struct Echoes {
    /// They are in lower case, since services often change that.
    texts: Vec<Vec<u8>>,
    pub is_complete: bool,
}

impl Echoes {
    pub fn new(mut texts: Vec<Vec<u8>>) -> Self {
        texts.retain(|text| !text.is_empty());
        texts.iter_mut().for_each(|text| text.make_ascii_lowercase());
        texts.sort_unstable();
        texts.dedup();
        let is_complete = texts.len() <= MAX_TEXTS;
        texts.truncate(MAX_TEXTS);
        Self { texts, is_complete }
    }

    pub fn find(&self, text: &[u8], place: Place) -> Vec<Range<usize>> {
        let text = text.to_ascii_lowercase();
        let is_edge = |at: usize| {
            let around = text.get(at.wrapping_sub(1)..at + 1);
            !matches!(around, Some([b'0'..=b'9', b'0'..=b'9'] | [b'a'..=b'z', b'a'..=b'z']))
        };
        let mut found = Vec::new();
        for hidden in &self.texts {
            if place == Place::Record && hidden.len() < MIN_BYTES_IN_RECORD && *hidden != text {
                continue;
            }
            let wanted = if place == Place::Message { &hidden[..hidden.len().min(DISTINCT_BYTES)] } else { hidden };
            for start in memmem::find_iter(&text, wanted) {
                let end = start + text[start..].iter().zip(hidden).take_while(|(one, other)| one == other).count();
                let is_echo = hidden.len() >= DISTINCT_BYTES || (is_edge(start) && is_edge(end));
                found.extend(is_echo.then_some(start..end));
            }
        }
        found
    }
}
