//! What `nixie plugin try` makes of a case, and whether that is what was expected.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::cli::lines::{self, Lines};
use crate::config::Route;
use crate::record::{ClassifiedFailure, Content, Output, Record};
use crate::registry::{DecodeError, Part, Registry};

/// `case` is not compared, so that a saved result stays right when cases are added before it.
const FIELDS: [&str; 10] = [
    "case",
    "outcome",
    "outputs",
    "error_type",
    "message",
    "class",
    "retry_after_ms",
    "then",
    "details",
    "classifier_error",
];
/// nixie adds these headers, with ids that differ on each run.
const TRACE_HEADERS: [&[u8]; 2] = [b"traceparent", b"tracestate"];

pub type Expectation = Map<String, Value>;

pub fn to_json(
    case: usize,
    record: &Record,
    result: &Result<Vec<Output>, Box<ClassifiedFailure>>,
    route: &Route,
    registry: &Registry,
) -> Value {
    let classified = match result {
        Ok(outputs) => {
            let outputs = Vec::from_iter(outputs.iter().map(|it| output(&it.topic, it.content_for(record), registry)));
            return json!({ "case": case, "outcome": "processed", "outputs": outputs });
        }
        Err(classified) => classified,
    };
    let details = classified.failure.details.iter().chain(classified.verdict.iter().flat_map(|it| &it.details));
    json!({
        "case": case,
        "outcome": "failed",
        "error_type": classified.failure.error_type,
        "message": classified.failure.message,
        "class": classified.class(),
        "retry_after_ms": classified.retry_after(),
        "then": route.policy().final_action(classified).name(),
        "details": Map::from_iter(details.map(|(name, value)| (name.clone(), value.as_str().into()))),
        "classifier_error": classified.classifier_error(),
    })
}

fn output(topic: &str, content: &Content, registry: &Registry) -> Value {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let headers = content.headers().filter(|header| !TRACE_HEADERS.contains(&header.name));
    let headers = Map::from_iter(headers.map(|header| (text(header.name), header.value.map(text).into())));
    let mut output = json!({ "topic": topic, "headers": headers });
    for (field, bytes) in [("key", content.key()), ("value", content.value())] {
        match bytes.map(str::from_utf8).transpose() {
            Ok(text) => output[field] = text.into(),
            Err(_) => output[format!("{field}_base64")] = bytes.map(|bytes| BASE64_STANDARD.encode(bytes)).into(),
        }
    }
    for part in [Part::Key, Part::Value] {
        match registry.decode_blocking(content, part) {
            Ok(Some(json)) => output[format!("{}_json", part.name())] = json.into(),
            Err(DecodeError::Outage(outage)) => output["schema_problem"] = outage.to_string().into(),
            _ => {}
        }
    }
    output
}

/// Reads one expectation for each case.
pub fn expectations(lines: &Lines, cases: usize) -> Result<Vec<Expectation>> {
    let expectations = lines.parse("result", |_, line| {
        let mut expected = lines::object(line)?;
        for field in expected.keys() {
            ensure!(FIELDS.contains(&field.as_str()), "a result has no `{field}`; use `{}`", FIELDS[1..].join("`, `"));
        }
        expected.remove("case");
        ensure!(!expected.is_empty(), "it expects nothing; name a field, such as `outcome` or `class`");
        Ok(expected)
    })?;
    let name = &lines.name;
    let count = expectations.len();
    ensure!(count == cases, "{name} has {count} results for {cases} cases; give each case one, in the same order");
    Ok(expectations)
}

/// Returns a sentence for each field that is not as expected.
pub fn differences(expected: &Expectation, result: &Value) -> Vec<String> {
    let differing = expected.iter().filter(|(field, wanted)| !fits(wanted, &result[field]));
    differing.map(|(field, wanted)| format!("`{field}` is {}, not {wanted}", result[field])).collect()
}

/// Only the fields that are named count.
fn fits(wanted: &Value, found: &Value) -> bool {
    match (wanted, found) {
        (Value::Object(wanted), Value::Object(_)) => wanted.iter().all(|(field, wanted)| fits(wanted, &found[field])),
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(wanted, found)| fits(wanted, found))
        }
        // As in a case, JSON stands for a value that holds it.
        (Value::Object(_) | Value::Array(_), Value::String(text)) => {
            serde_json::from_str(text).is_ok_and(|found| fits(wanted, &found))
        }
        _ => wanted == found,
    }
}
