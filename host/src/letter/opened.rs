//! A letter read back: the original record, and the failure as the classifier saw it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::block::{self, Found, Kind};
use super::overflow::{self, Spilled};
use crate::record::{Class, Content, Failure, Judgement, Millis, Origin, Record, Redrive, Then, Timestamp, Verdict};

pub struct Opened {
    pub group: String,
    pub record: Record,
    pub attempts: u32,
    pub judgement: Judgement,
    /// Where the value is, if the letter has no room for it.
    pub spilled_value: Option<Spilled>,
    /// Likewise for the key and the headers.
    pub spilled_head: Option<Spilled>,
}

#[derive(Deserialize)]
struct Details {
    hint: Option<Class>,
    retry_after_ms: Option<Millis>,
    details: Vec<(String, String)>,
    verdict: Option<VerdictDetails>,
}

#[derive(Deserialize)]
struct VerdictDetails {
    class: Class,
    retry_after_ms: Option<Millis>,
    destination: Option<Then>,
    details: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Envelope {
    payload_base64: Option<String>,
}

/// In any of the three formats. `None` for a record that is no letter of nixie's on this topic.
pub fn open(topic: &str, letter: &Content) -> Option<Opened> {
    let found = Found::last_in(letter).filter(|found| found.kind == Kind::Letter && found.topic == topic)?;
    // A big-endian partition starts with a zero byte, which no decimal text has.
    let is_spring = found.bytes(block::ORIGINAL_PARTITION)?.first() == Some(&0);
    let number = |name| match found.bytes(name)? {
        bytes if is_spring => Some(bytes.iter().fold(0_i64, |number, byte| number << 8 | i64::from(*byte))),
        _ => found.number(name),
    };
    let log_append = found.text(block::TIMESTAMP_TYPE) == Some(block::LOG_APPEND_TIME);
    let origin = Origin {
        topic: found.text(block::ORIGINAL_TOPIC)?.into(),
        partition: number(block::ORIGINAL_PARTITION)?.try_into().ok()?,
        offset: number(block::ORIGINAL_OFFSET)?,
        timestamp: number(block::ORIGINAL_TIMESTAMP).map(|millis| Timestamp { millis, log_append }),
    };
    let unwrapped = match letter.value().filter(|_| found.bytes(block::SOURCE_OFFSET).is_some()) {
        Some(envelope) => {
            let payload = serde_json::from_slice::<Envelope>(envelope).ok()?.payload_base64;
            Some(payload.map(|payload| BASE64_STANDARD.decode(payload)).transpose().ok()?)
        }
        None => None,
    };
    let value = unwrapped.as_ref().map_or(letter.value(), Option::as_deref);
    let content = Content::new(letter.key(), value, found.others(letter));

    let text = |name| found.text(name).map(String::from);
    let redrive = found.number(block::REDRIVE).map(|count| {
        Box::new(Redrive { count, batch: text(block::REDRIVE_BATCH), operator: text(block::REDRIVE_OPERATOR) })
    });
    let Details { hint, retry_after_ms, details, verdict } =
        serde_json::from_slice(found.bytes(block::DETAILS)?).ok()?;
    let judgement = Judgement {
        failure: Failure {
            error_type: text(block::ERROR_TYPE).unwrap_or_default(),
            message: text(block::MESSAGE).unwrap_or_default(),
            hint,
            retry_after: retry_after_ms,
            details,
            backtrace: text(block::BACKTRACE),
        },
        verdict: verdict.map(|VerdictDetails { class, retry_after_ms, destination, details }| Verdict {
            class,
            retry_after: retry_after_ms,
            destination,
            details,
        }),
        processor: found.text(block::PROCESSOR).unwrap_or_default().into(),
        classifier: found.text(block::CLASSIFIER).map(Into::into),
        ..Judgement::default()
    };
    let [spilled_value, spilled_head] = overflow::pointers(&found);
    Some(Opened {
        group: text(block::GROUP)?,
        record: Record { redrive, ..Record::fresh(origin, content) },
        attempts: found.number(block::ATTEMPTS)?,
        judgement,
        spilled_value,
        spilled_head,
    })
}
