//! JSON's grammar allows an escaped surrogate with no partner, but a Rust string cannot hold one.

const ESCAPE_BYTES: usize = r"\uD83D".len();

/// Returns `None` if the JSON text has no unpaired surrogate.
pub(crate) fn replace_unpaired(text: &str) -> Option<String> {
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
