//! What `dlt` makes of any record on a dead-letter topic, whoever wrote it.

use nixie_core::letter::redrive::{self, RedriveHeaders, RedriveKey};
use nixie_core::letter::{self, AuditEvent, LetterMetadata, PayloadLocation};
use nixie_core::record::{Content, Header};

use super::route_block::CONTEXT;
use crate::input::{self, place};

/// Some system's evidence has names that start with each of these.
const EVIDENCE: [&str; 12] = [
    "kafka_",
    "retry_topic-",
    "x-fail",
    "x-retry-count",
    "x-first-failure-at",
    "x-owner",
    "dlq_",
    "__",
    "dead-letter-",
    "delayed-retry-",
    "source_",
    "original_",
];

pub fn check(input: &[u8]) {
    let stored = input::content(&input::fields(input));
    let metadata = LetterMetadata::read("orders.DLT", &stored);
    keeps_what_is_the_users(&metadata, &stored);
    fits_in_an_audit_event(&metadata);
    if metadata.defect.is_none() {
        assert!(metadata.partition.unwrap_or(0) >= 0 && metadata.offset.unwrap_or(0) >= 0, "no record has that origin");
        misses_no_overflow(&metadata);
        can_be_redriven(&metadata);
    }
    if let Some(opened) = metadata.restore(restored(&metadata)) {
        assert_eq!((metadata.is_own, metadata.defect, Some(opened.record.origin)), (true, None, metadata.origin()));
    }
}

pub fn restored(metadata: &LetterMetadata) -> Content {
    Content::new(metadata.key.as_deref(), metadata.value.as_deref(), metadata.own_headers())
}

fn keeps_what_is_the_users(metadata: &LetterMetadata, stored: &Content) {
    if metadata.format != "envelope" {
        assert_eq!(metadata.value.as_deref(), stored.value());
    }
    if metadata.format != "uforwarder" && (metadata.is_own || metadata.format != "envelope" || stored.key().is_some()) {
        assert_eq!(metadata.key.as_deref(), stored.key());
    }
    let mut rest = stored.headers();
    assert!(metadata.own_headers().all(|own| rest.any(|header| header == own)), "a header was changed or moved");

    let marker = metadata.headers.iter().rposition(|header| header.name == b"x-nixie");
    let is_evidence = |header: &Header| EVIDENCE.iter().any(|start| header.name.starts_with(start.as_bytes()));
    let mut users =
        stored.headers().take(marker.unwrap_or(usize::MAX)).filter(|it| metadata.is_own || !is_evidence(it));
    let mut kept = metadata.own_headers();
    assert!(users.all(|header| kept.any(|own| own == header)), "a header of the user's was dropped");
}

fn fits_in_an_audit_event(metadata: &LetterMetadata) {
    let identity = metadata.identity(&place("orders.DLT"));
    assert!(identity.len() < 600);
    let event = AuditEvent::default().about(metadata, true).with_change(None, metadata.value.as_deref(), true);
    let read: AuditEvent = serde_json::from_slice(event.record(&identity).value().unwrap()).unwrap();
    assert_eq!(read, event);
    let texts = [read.error_type, read.error_message, read.class, read.owner, read.processor, read.traceparent];
    assert!(texts.iter().flatten().all(|text| text.len() <= 1024));
}

/// If this did not hold, the dead letter would be redriven without its value, as a tombstone.
fn misses_no_overflow(metadata: &LetterMetadata) {
    let count = |name: &str, headers: &mut dyn Iterator<Item = Header>| {
        headers.filter(|header| header.name == name.as_bytes()).count()
    };
    let is_in_block =
        |name: &str| count(name, &mut metadata.headers.iter().copied()) > count(name, &mut metadata.own_headers());
    for (index, prefix) in ["x-overflow", "x-overflow-head"].into_iter().enumerate() {
        let is_announced =
            metadata.is_own && ["at", "length", "sha256"].iter().any(|part| is_in_block(&format!("{prefix}-{part}")));
        let is_read =
            matches!(&metadata.payload_location, PayloadLocation::Overflow(spilled) if spilled[index].is_some());
        assert_eq!(is_read, is_announced, "{prefix}");
    }
}

fn can_be_redriven(metadata: &LetterMetadata) {
    let original = restored(metadata);
    let back = RedriveHeaders {
        has_new_idempotency_key: false,
        topic: "target",
        is_addressed: false,
        for_partition: None,
        batch: "b",
        operator: "o",
        traceparent: None,
    };
    let sent = back.record(metadata, &original);
    let count = redrive::count(metadata, &original).saturating_add(1);
    let (postmark, group) = RedriveKey::of("target", &sent).unwrap();
    assert_eq!((postmark.batch.as_str(), postmark.count, group), ("b", count, None));
    assert_eq!(redrive::first_offset(&sent), metadata.origin().map(|origin| origin.offset));

    let read = letter::read(place("target"), sent, &CONTEXT).unwrap();
    assert_eq!(read.redrives(), count);
    // From the source, an earlier block is replaced.
    if !matches!(metadata.payload_location, PayloadLocation::Source) {
        assert_eq!(read.content, original);
    }
    if let Some(origin) = metadata.origin().filter(|origin| nixie_core::record::is_topic_name(&origin.topic)) {
        assert_eq!(read.origin, origin);
    }
}
