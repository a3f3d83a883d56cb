//! Any record, with any failure, comes back exactly from each format that nixie writes.

use nixie_core::letter::overflow::OverflowPointer;
use nixie_core::letter::redrive::RedriveHeaders;
use nixie_core::letter::{self, AuditEvent, FailedRecord, Format, LetterMetadata, PayloadLocation};
use nixie_core::record::{
    Class, ClassifiedFailure, Content, Evidence, Failure, Origin, Record, Redrive, Timestamp, Verdict,
};

use super::route_block::CONTEXT;
use super::stored_letter::restored;
use crate::input::{self, NOW, place};

const DLT: &str = "orders.DLT";

/// Headers with names such as `(offset)` also shape the origin and the failure.
pub fn check(input: &[u8]) {
    let content = input::content(&input::fields(input));
    let text = |name| String::from_utf8_lossy(content.header(name).unwrap_or_default());
    let number = |name| text(name).parse::<i64>().ok();
    let choice = number("(choice)").unwrap_or(0) as u16;
    let timestamp = number("(timestamp)").map(|millis| Timestamp { millis, log_append: choice % 2 == 1 });
    // No log reaches 2^56, where a big-endian offset would stop starting with a zero.
    let offset = number("(offset)").unwrap_or(0).rem_euclid(1 << 56);
    let origin = Origin { topic: "orders".into(), partition: choice.into(), offset, timestamp };
    let evidence = evidence(&text("(text)"), number("(attempts)").unwrap_or(1) as u32, choice.into());
    let redrive = Redrive::counted((choice % 3).into());
    survives(&Record { redrive, ..Record::fresh(origin, content.clone()) }, &evidence);
}

pub fn evidence(text: &str, attempts: u32, choice: usize) -> Evidence {
    let class = Class::ALL[choice % Class::ALL.len()];
    let details = vec![(text.to_owned(), text.to_owned())];
    let failure = Failure {
        error_type: text.into(),
        message: text.into(),
        hint: (choice & 8 == 0).then_some(class),
        retry_after: Some(attempts.into()),
        details: details.clone(),
        backtrace: (!text.is_empty()).then(|| text.into()),
        overload: None,
        is_outcome_unknown: false,
    };
    let verdict = Verdict { class, retry_after: None, destination: Some(text.to_owned().into()), details };
    let verdict = (choice & 16 == 0).then_some(verdict);
    let classified =
        ClassifiedFailure { failure, verdict, processor: "p@sha256:aa".into(), ..ClassifiedFailure::default() };
    Evidence { classified: Box::new(classified), attempts, first_failure_at: NOW - 2 }
}

pub fn survives(record: &Record, evidence: &Evidence) {
    let case = FailedRecord { record, evidence, group: CONTEXT.group, owner: None, traceparent: "00-a-b-01".into() };
    survives_as_a_follower(record);
    survives_a_retry(&case);
    survives_a_skip(&case);
    for format in [Format::Text, Format::Spring, Format::Envelope] {
        survives_parking_and_a_redrive(&case, format);
    }
    survives_an_overflow(&case);
}

fn survives_as_a_follower(record: &Record) {
    let read = letter::read(place("retry"), letter::follower_copy(record, CONTEXT.group, "retry"), &CONTEXT).unwrap();
    assert_eq!((&read.content, &read.origin, read.redrives()), (&record.content, &record.origin, record.redrives()));
    assert_eq!((read.retry_state.attempts, read.due_at), (0, None));
    assert!(read.hop.unwrap().is_indexed);
}

fn survives_a_retry(case @ FailedRecord { record, evidence, .. }: &FailedRecord) {
    let read = letter::read(place("retry"), case.retry("retry", NOW), &CONTEXT).unwrap();
    assert_eq!((&read.content, &read.origin, read.redrives()), (&record.content, &record.origin, record.redrives()));
    assert_eq!((read.retry_state.attempts, read.due_at), (evidence.attempts, Some(NOW)));
    assert!(read.hop.unwrap().is_indexed);
}

fn survives_a_skip(case @ FailedRecord { record, .. }: &FailedRecord) {
    let event: AuditEvent = serde_json::from_slice(case.skip_event(NOW, None, true).value().unwrap()).unwrap();
    let metadata = LetterMetadata::of_event(&event);
    assert_eq!(metadata.origin().unwrap().to_string(), record.origin.to_string());
    assert_eq!(metadata.value.as_deref(), record.content.value().map(|value| &value[..value.len().min(16 * 1024)]));
}

fn survives_parking_and_a_redrive(case @ FailedRecord { record, evidence, .. }: &FailedRecord, format: Format) {
    let stored = case.letter(DLT, format);
    let metadata = LetterMetadata::read(DLT, &stored);
    assert_eq!(metadata.defect, None);
    let opened = metadata.restore(restored(&metadata)).unwrap();
    assert_eq!((&opened.record.content, &opened.record.origin), (&record.content, &record.origin), "{format:?}");
    assert_eq!((opened.attempts, opened.record.redrives()), (evidence.attempts, record.redrives()));
    assert_eq!(opened.classified.failure, evidence.classified.failure);
    assert_eq!(opened.classified.verdict, evidence.classified.verdict);

    let back = RedriveHeaders {
        has_new_idempotency_key: false,
        topic: "orders",
        is_addressed: true,
        for_partition: None,
        batch: "b",
        operator: "o",
        traceparent: None,
    };
    let read = letter::read(place("orders"), back.record(&metadata, &record.content), &CONTEXT).unwrap();
    assert_eq!((&read.content, &read.origin), (&record.content, &record.origin));
    assert_eq!(read.redrives(), record.redrives().saturating_add(1));
}

fn survives_an_overflow(case @ FailedRecord { record, .. }: &FailedRecord) {
    let spilled =
        |length| OverflowPointer { at: format!("overflow:0:{length}"), length, sha256: format!("{length:064x}") };
    let parts = |it: &OverflowPointer| (it.at.clone(), it.length, it.sha256.clone());
    let value = record.content.value().map(|value| spilled(value.len()));
    let head = spilled(record.content.size() + 1);
    for head in [Some(&head)].into_iter().chain(value.is_some().then_some(None)) {
        let stored = case.overflow_letter(DLT, Format::Envelope, value.as_ref(), head);
        let metadata = LetterMetadata::read(DLT, &stored);
        let PayloadLocation::Overflow(read) = &metadata.payload_location else { panic!("the pointers are lost") };
        assert_eq!(read.each_ref().map(|it| it.as_ref().map(parts)), [value.as_ref(), head].map(|it| it.map(parts)));
        let kept = record.content.headers().filter(|_| head.is_none());
        let kept = Content::new(record.content.key().filter(|_| head.is_none()), None, kept);
        assert_eq!((metadata.defect, restored(&metadata)), (None, kept));
    }
}
