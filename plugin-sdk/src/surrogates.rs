//! JSON's grammar allows an escaped surrogate with no partner, but a Rust string cannot hold one.

use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::Error;

const ESCAPE_BYTES: usize = r"\uD83D".len();

/// Keeps a text whose unpaired surrogates were replaced, since what is parsed from it may borrow from it.
#[derive(Debug, Clone, Default, Eq)]
pub(crate) struct Repaired(OnceLock<String>);

impl Repaired {
    /// Parses JSON that has failed with the error again, with U+FFFD for each unpaired surrogate.
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self, json: &[u8], error: Error) -> Result<T, Error> {
        let Some(repaired) = str::from_utf8(json).ok().and_then(replace_unpaired) else { return Err(error) };
        let kept = self.0.get_or_init(|| repaired.clone());
        // A response's body may have been changed since it was last read.
        if *kept == repaired { serde_json::from_str(kept) } else { Err(error) }
    }
}

/// A cache is no part of its owner's value.
impl PartialEq for Repaired {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Returns `None` if the JSON text has no unpaired surrogate.
fn replace_unpaired(text: &str) -> Option<String> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok();
    let mut repaired = None;
    let mut at = 0;
    while at < text.len() {
        at += match (text.as_bytes()[at], unit(at)) {
            (_, Some(0xD800..=0xDBFF)) if matches!(unit(at + ESCAPE_BYTES), Some(0xDC00..=0xDFFF)) => 2 * ESCAPE_BYTES,
            (_, Some(0xD800..=0xDFFF)) => {
                repaired.get_or_insert_with(|| text.to_owned()).replace_range(at..at + ESCAPE_BYTES, r"\uFFFD");
                ESCAPE_BYTES
            }
            (b'\\', _) => 2,
            _ => 1,
        };
    }
    repaired
}

#[test]
fn only_an_unpaired_surrogate_is_replaced() {
    assert_eq!(replace_unpaired(r#""é\ud83d\ude00 \\ud83d \u00e9""#), None);
    assert_eq!(replace_unpaired(r#""é\ude00\ud83d\ude00\ud83d""#).unwrap(), r#""é\uFFFD\ud83d\ude00\uFFFD""#);
}
