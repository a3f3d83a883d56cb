//! A field of a JSON value as it is written, so that no number passes through a float.

use std::collections::BTreeMap;

use nixie_sdk::Failure;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Returns the JSON text at the pointer, or `None` if there is nothing or null.
pub fn find<'a>(json: &'a RawValue, pointer: &str) -> Result<Option<&'a str>, Failure> {
    let mut found = json.get();
    for step in pointer.split('/').skip(1) {
        let child = match found.as_bytes()[0] {
            b'{' => parse::<BTreeMap<String, &RawValue>>(found)?.remove(&step.replace("~1", "/").replace("~0", "~")),
            b'[' => parse::<Vec<&RawValue>>(found)?.get(step.parse().unwrap_or(usize::MAX)).copied(),
            _ => None,
        };
        let Some(child) = child else { return Ok(None) };
        found = child.get();
    }
    Ok((found != "null").then_some(found))
}

/// A string stands for its text, and any other JSON for itself.
pub fn text(json: &str) -> Result<String, Failure> {
    if json.starts_with('"') { parse(json) } else { Ok(json.into()) }
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Failure> {
    serde_json::from_str(json).map_err(|error| Failure::corrupt("DESERIALIZE", error))
}
