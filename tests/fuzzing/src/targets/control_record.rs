//! One record of the control topic.

use nixie_core::control::{ControlRecord, ControlState};
use nixie_core::record::Content;
use serde_json::Value;

use crate::input;

pub fn check(input: &[u8]) {
    let Some(record) = records(input).into_iter().next() else { return };
    let mut state = ControlState::default();
    if state.apply(0, &record).is_err() {
        return;
    }
    let Some(entry) = only_entry(&state, &record) else { return };
    let written = entry.encode();
    assert_eq!(written.key(), record.key());
    assert!(json(&record)["version"].as_u64().unwrap() <= 1);

    let mut again = ControlState::default();
    again.apply(0, &written).unwrap();
    assert!(is_alike(&json(&only_entry(&again, &written).unwrap().encode()), &json(&written)));
}

/// Each line is one record, with its key and its value.
pub fn records(input: &[u8]) -> Vec<Content> {
    input::fields(input).iter().map(|field| Content::new(Some(&field.name), field.value.as_deref(), [])).collect()
}

fn only_entry(state: &ControlState, record: &Content) -> Option<ControlRecord> {
    let ending = str::from_utf8(record.key()?).ok()?.strip_prefix("ended/").and_then(|id| state.ending(id));
    let entries = [
        state.pause().cloned().map(ControlRecord::Pause),
        state.resume().map(|(_, order)| ControlRecord::Resume(order.clone())),
        state.flood().map(|(_, flood)| ControlRecord::Flood(flood.clone())),
        state.releases().pop().map(|release| ControlRecord::Release(Box::new(release.clone()))),
        ending.cloned().map(ControlRecord::Ended),
        state.live_reports(i64::MIN).next().map(|report| ControlRecord::Instance(Box::new(report.clone()))),
    ];
    let mut entries = Vec::from_iter(entries.into_iter().flatten());
    assert_eq!(entries.len(), usize::from(record.value().is_some() && !record.key()?.starts_with(b"chunk/")));
    entries.pop()
}

fn json(record: &Content) -> Value {
    serde_json::from_slice(record.value().unwrap()).unwrap()
}

/// Without its `float_roundtrip` feature, serde_json may misread the last digit of a float.
fn is_alike(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(left), Value::Object(right)) => {
            left.keys().eq(right.keys()) && left.values().zip(right.values()).all(|(left, right)| is_alike(left, right))
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_alike(left, right))
        }
        _ if left.is_f64() && right.is_f64() => {
            let [left, right] = [left, right].map(|float| float.as_f64().unwrap().to_bits());
            left.abs_diff(right) <= 4
        }
        _ => left == right,
    }
}
