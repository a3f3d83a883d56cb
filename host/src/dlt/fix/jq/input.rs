//! Reads JSON with what real serializers add to it, as jq does: a byte order mark, half an emoji, NaN and Infinity.

use jaq_json::Val;
use serde::de::IgnoredAny;

/// jaq has no limit on depth. This one is serde_json's.
const MAX_DEPTH: usize = 127;
const ESCAPE_BYTES: usize = r"\uD83D".len();

pub fn parse(value: &[u8]) -> Result<Val, String> {
    let text = str::from_utf8(value).map_err(|error| error.to_string())?.trim_start_matches('\u{feff}');
    // jaq takes more than JSON, so serde_json checks a copy in which NaN and Infinity are numbers.
    let (mut for_jaq, mut strict) = (text.as_bytes().to_vec(), text.as_bytes().to_vec());
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok();
    let (mut at, mut depth, mut is_in_string) = (0, 0_usize, false);
    while let Some(rest @ [byte, ..]) = text.as_bytes().get(at..) {
        let mut length = 1;
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => match (unit(at), unit(at + ESCAPE_BYTES)) {
                (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => length = 2 * ESCAPE_BYTES,
                (Some(0xD800..=0xDFFF), _) => for_jaq[at..at + ESCAPE_BYTES].copy_from_slice(br"\uFFFD"),
                _ => length = 2,
            },
            (b'[' | b'{', false) if depth == MAX_DEPTH => {
                return Err(format!("it is nested more than {MAX_DEPTH} deep"));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            (b'N', false) if rest.starts_with(b"NaN") => strict[at..at + 3].fill(b'1'),
            (b'I', false) if rest.starts_with(b"Infinity") => strict[at..at + 8].fill(b'1'),
            _ => {}
        }
        at += length;
    }
    serde_json::from_slice::<IgnoredAny>(&strict).map_err(|error| error.to_string())?;
    jaq_json::read::parse_single(&for_jaq).map_err(|error| error.to_string())
}
