//! The parts of a JSON text to hide, chosen so that what is left is JSON too.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::value::RawValue;

use super::markers::{HiddenPart, PartKind};
use super::merge;
use crate::config::{Pattern, Pointer};
use crate::registry::{fields_in_order, without_bom};

/// This is serde_json's limit.
const MAX_DEPTH: usize = 128;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|[^\s{}\[\],:"]+"#).expect("it is valid"));

/// Returns `None` if the text is not JSON. `matches` gives ranges in order and with no overlap.
pub fn hidden_parts(
    text: &[u8],
    pointers: &[Pointer],
    patterns: &[Pattern],
    matches: impl Fn(&[u8]) -> Vec<Range<usize>>,
) -> Option<Vec<HiddenPart>> {
    let root: &RawValue = serde_json::from_slice(without_bom(text)).ok()?;
    let range_of = |part: &[u8]| {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        start..start + part.len()
    };
    let mut fields = Vec::new();
    for Pointer(steps) in pointers {
        follow(root, steps, 0, &mut fields)?;
    }
    let whole = |range| HiddenPart { range, kind: PartKind::Json };
    let mut parts = Vec::from_iter(fields.iter().map(|field| whole(range_of(field.get().as_bytes()))));

    let matched = matches(text);
    for token in TOKEN.find_iter(root.get().as_bytes()).map(|token| token.as_bytes()) {
        let range = range_of(token);
        let later = &matched[matched.partition_point(|it| it.end <= range.start)..];
        let mut overlapping = later.iter().take_while(|it| it.start < range.end);
        // An anchored pattern matches only a string or a number by itself.
        let alone =
            |text| patterns.iter().flat_map(move |pattern| pattern.0.find_iter(text)).filter(|it| !it.is_empty());
        if token.starts_with(b"\"") && !token.contains(&b'\\') {
            let inside = overlapping.map(|it| it.start.max(range.start + 1)..it.end.min(range.end - 1));
            parts.extend(inside.filter(|it| !it.is_empty()).map(HiddenPart::text));
            parts.extend(alone(&token[1..token.len() - 1]).map(|it| HiddenPart::text(range_of(it.as_bytes()))));
        } else if overlapping.next().is_some()
            || alone(token).next().is_some()
            || unescaped(token).is_some_and(|it| !matches(&it).is_empty())
        {
            parts.push(whole(range));
        }
    }
    parts.sort_by_key(|part| (part.range.start, std::cmp::Reverse(part.range.end)));
    parts.dedup_by(|next, kept| merge(&next.range, &mut kept.range));
    Some(parts)
}

/// Returns the strings and numbers of a JSON text, both as they are written and as they are meant.
pub fn scalars(json: &[u8]) -> Vec<Vec<u8>> {
    let is_name = |token: &regex::bytes::Match| json[token.end()..].trim_ascii_start().starts_with(b":");
    // The names of a map may be accounts or addresses.
    let is_data = |name: &[u8]| name.iter().any(|byte| byte.is_ascii_digit() || *byte == b'@');
    let tokens = TOKEN
        .find_iter(json)
        .filter(|token| !is_name(token) || is_data(token.as_bytes()))
        .map(|token| token.as_bytes());
    let spellings = |token: &[u8]| match token {
        b"null" | b"true" | b"false" => [None, None],
        [b'"', inside @ .., b'"'] => [Some(inside.into()), unescaped(token)],
        number => [Some(number.into()), None],
    };
    tokens.flat_map(spellings).flatten().collect()
}

fn unescaped(token: &[u8]) -> Option<Vec<u8>> {
    token.contains(&b'\\').then(|| serde_json::from_slice::<String>(token).ok()).flatten().map(Vec::from)
}

fn follow<'a>(json: &'a RawValue, steps: &[String], depth: usize, found: &mut Vec<&'a RawValue>) -> Option<()> {
    let text = json.get();
    match (text.as_bytes()[0], steps) {
        _ if depth > MAX_DEPTH => return None,
        // A string in place of an object may be JSON that was encoded twice.
        (_, []) | (b'"', _) => found.push(json),
        (b'{', [step, rest @ ..]) => {
            for (_, field) in fields_in_order(text).ok()?.into_iter().filter(|(name, _)| step == "*" || name == step) {
                follow(field, rest, depth + 1, found)?;
            }
        }
        (b'[', [step, rest @ ..]) => {
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().enumerate() {
                match step.parse::<usize>() {
                    Ok(wanted) if wanted != index => {}
                    Err(_) if step != "*" => follow(item, steps, depth + 1, found)?,
                    _ => follow(item, rest, depth + 1, found)?,
                }
            }
        }
        _ => {}
    }
    Some(())
}
