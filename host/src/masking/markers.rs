//! The markers that stand for a value's hidden parts. Each has a number, so an edit may move it and keep its bytes.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::{MASKED, json};

/// A marker has a hash of what is shown around it, so that it stands for nothing in another value or under another mask.
const MARKER_PATTERN: &str = r"\[masked:([0-9a-f]{4})-([0-9]+)\]";

pub static MARKER: LazyLock<Regex> = LazyLock::new(|| Regex::new(MARKER_PATTERN).expect("it is valid"));
static WITH_QUOTES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r#"("?){MARKER_PATTERN}("?)"#)).expect("it is valid"));
static MASKED_TEXT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)\[masked[:\]]").expect("it is valid"));
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w@.+-]{4,}").expect("it is valid"));

pub struct HiddenPart {
    pub range: Range<usize>,
    pub kind: PartKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PartKind {
    Text,
    /// It is a whole JSON value, so its marker is in quotes.
    Json,
    /// It is all of a value that cannot be taken apart.
    Unreadable,
}

pub struct MaskedValue {
    pub shown: Vec<u8>,
    /// Its markers have no numbers. It is for what nobody edits.
    pub plain: Vec<u8>,
    hash: String,
    hidden: Vec<(PartKind, Vec<u8>)>,
}

impl HiddenPart {
    pub fn text(range: Range<usize>) -> Self {
        Self { range, kind: PartKind::Text }
    }

    pub fn all(value: &[u8]) -> Self {
        Self { range: 0..value.len(), kind: PartKind::Unreadable }
    }

    /// Returns the texts by which something else could give this part away.
    pub fn texts(&self, value: &[u8]) -> Vec<Vec<u8>> {
        let bytes = &value[self.range.clone()];
        match self.kind {
            PartKind::Text => vec![bytes.into()],
            PartKind::Json => json::scalars(bytes),
            PartKind::Unreadable => WORD.find_iter(bytes).map(|word| word.as_bytes().into()).collect(),
        }
    }
}

impl MaskedValue {
    pub(super) fn new(value: &[u8], parts: Vec<HiddenPart>) -> Self {
        let plain = without_numbers(value, &parts);
        let hash = format!("{:04x}", xxhash_rust::xxh3::xxh3_64(&plain) as u16);
        let shown = with_markers(value, &parts, |number| format!("[masked:{hash}-{number}]"));
        Self { shown, plain, hash, hidden: parts.into_iter().map(|it| (it.kind, value[it.range].into())).collect() }
    }

    /// Puts the hidden bytes back into an edit of what was shown. A marker that is not this value's stays.
    pub fn restore(&self, edited: &[u8]) -> Vec<u8> {
        let restore = |found: &Captures| {
            let (all, [opening, hash, number, closing]) = found.extract();
            let number = str::from_utf8(number).ok().and_then(|number| number.parse::<usize>().ok());
            let part = number.and_then(|number| self.hidden.get(number.checked_sub(1)?));
            match part.filter(|_| hash == self.hash.as_bytes()) {
                Some((PartKind::Json, bytes)) if !opening.is_empty() && !closing.is_empty() => bytes.clone(),
                Some((PartKind::Text | PartKind::Unreadable, bytes)) => [opening, bytes, closing].concat(),
                _ => all.into(),
            }
        };
        WITH_QUOTES.replace_all(edited, restore).into()
    }
}

pub fn has_marker(value: &[u8]) -> bool {
    MARKER.is_match(value)
}

/// This also finds a marker that an edit has damaged, and the one of a key or a message.
pub fn has_masked_text(value: &[u8]) -> bool {
    MASKED_TEXT.is_match(value)
}

pub fn without_numbers(text: &[u8], parts: &[HiddenPart]) -> Vec<u8> {
    with_markers(text, parts, |_| MASKED.into())
}

fn with_markers(text: &[u8], parts: &[HiddenPart], marker: impl Fn(usize) -> String) -> Vec<u8> {
    let (mut shown, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (number, HiddenPart { range, kind }) in (1..).zip(parts) {
        let quote = if *kind == PartKind::Json { "\"" } else { "" };
        shown.extend(&text[copied..range.start]);
        shown.extend(format!("{quote}{}{quote}", marker(number)).bytes());
        copied = range.end;
    }
    shown.extend(&text[copied..]);
    shown
}
