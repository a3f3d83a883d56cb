//! `google.protobuf.Timestamp` and `Duration` as the strings of Protobuf's own JSON.

use super::Shape;
use super::wire::{self, Entry, WireType};
use crate::registry::error::Fit;
use crate::registry::json::Json;
use crate::registry::numbers;

const BILLION: i128 = 1_000_000_000;
/// This is the start of the year 1.
const MIN_SECONDS: i64 = -62_135_596_800;

/// Returns `None` for a time that has no such string, which is then shown by its fields.
pub fn to_text(shape: Shape, sorted: &[Entry]) -> Option<String> {
    let field = |number| match wire::numbered(sorted, number).last() {
        Some(entry) => {
            (entry.wire_type == WireType::Varint).then(|| wire::bits(entry.payload, WireType::Varint) as i64)
        }
        None => Some(0),
    };
    let (seconds, nanos) = (field(1)?, field(2)? as i32);
    let total = i128::from(seconds) * BILLION + i128::from(nanos);
    if split(shape, total) != [seconds.into(), nanos.into()] {
        return None;
    }
    match shape {
        Shape::Timestamp if seconds < MIN_SECONDS => None,
        Shape::Timestamp => Some(jiff::Timestamp::new(seconds, nanos).ok()?.to_string()),
        _ => Some(format!("{}s", numbers::scaled(&total.to_string(), 9).trim_end_matches('0').trim_end_matches('.'))),
    }
}

pub fn to_fields(shape: Shape, new: &Json) -> Fit<Json> {
    let text = new.text().unwrap_or_default();
    let total = match shape {
        _ if matches!(new, Json::Object(_)) => return Ok(new.clone()),
        Shape::Timestamp => {
            let time = text.parse().map(jiff::Timestamp::as_nanosecond);
            time.map_err(|_| new.is_not(r#"a time like "2026-03-01T14:00:00Z""#))?
        }
        _ => {
            let total = text.strip_suffix('s').and_then(|seconds| numbers::unscaled(seconds, 9)?.try_into().ok());
            total.ok_or_else(|| new.is_not(r#"a duration like "1.5s""#))?
        }
    };
    let numbers = split(shape, total).map(|number| Json::Number(number.to_string()));
    Ok(Json::Object(["seconds", "nanos"].map(String::from).into_iter().zip(numbers).collect()))
}

/// A timestamp's nanoseconds count forward, and a duration's have the sign of its seconds.
fn split(shape: Shape, total: i128) -> [i128; 2] {
    if shape == Shape::Timestamp {
        [total.div_euclid(BILLION), total.rem_euclid(BILLION)]
    } else {
        [total / BILLION, total % BILLION]
    }
}
