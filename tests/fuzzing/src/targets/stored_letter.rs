//! What the desk makes of any record on a dead-letter topic, whoever wrote it.

use nixie_core::letter::redrive::{self, RedriveHeaders, RedriveKey};
use nixie_core::letter::{self, Event, LetterMetadata, PayloadLocation};
use nixie_core::record::{Content, Header};

use super::route_block::CONTEXT;
use crate::input::{self, place};

/// The start of each name that some system uses for its evidence.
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
    let facts = LetterMetadata::read("orders.DLT", &stored);
    keeps_what_is_the_users(&facts, &stored);
    fits_in_an_audit_event(&facts);
    if facts.flaw.is_none() {
        assert!(facts.partition.unwrap_or(0) >= 0 && facts.offset.unwrap_or(0) >= 0, "no record has that origin");
        misses_no_overflow(&facts);
        can_be_redriven(&facts);
    }
    if let Some(opened) = facts.open(restored(&facts)) {
        assert_eq!((facts.is_own, facts.flaw, Some(opened.record.origin)), (true, None, facts.origin()));
    }
}

pub fn restored(facts: &LetterMetadata) -> Content {
    Content::new(facts.key.as_deref(), facts.value.as_deref(), facts.own_headers())
}

fn keeps_what_is_the_users(facts: &LetterMetadata, stored: &Content) {
    if facts.format != "envelope" {
        assert_eq!(facts.value.as_deref(), stored.value());
    }
    if facts.format != "uforwarder" && (facts.is_own || facts.format != "envelope" || stored.key().is_some()) {
        assert_eq!(facts.key.as_deref(), stored.key());
    }
    let mut rest = stored.headers();
    assert!(facts.own_headers().all(|own| rest.any(|header| header == own)), "a header was changed or moved");

    let marker = facts.headers.iter().rposition(|header| header.name == b"x-nixie");
    let is_evidence = |header: &Header| EVIDENCE.iter().any(|start| header.name.starts_with(start.as_bytes()));
    let mut users = stored.headers().take(marker.unwrap_or(usize::MAX)).filter(|it| facts.is_own || !is_evidence(it));
    let mut kept = facts.own_headers();
    assert!(users.all(|header| kept.any(|own| own == header)), "a header of the user's was dropped");
}

fn fits_in_an_audit_event(facts: &LetterMetadata) {
    let identity = facts.identity(&place("orders.DLT"));
    assert!(identity.len() < 600);
    let event = Event::default().about(facts, true).with_change(None, facts.value.as_deref(), true);
    let read: Event = serde_json::from_slice(event.record(&identity).value().unwrap()).unwrap();
    assert_eq!(read, event);
    let texts = [read.error_type, read.error_message, read.class, read.owner, read.processor, read.traceparent];
    assert!(texts.iter().flatten().all(|text| text.len() <= 1024));
}

/// Or the letter would be redriven without its value, as a tombstone.
fn misses_no_overflow(facts: &LetterMetadata) {
    let count = |name: &str, headers: &mut dyn Iterator<Item = Header>| {
        headers.filter(|header| header.name == name.as_bytes()).count()
    };
    let is_in_block =
        |name: &str| count(name, &mut facts.headers.iter().copied()) > count(name, &mut facts.own_headers());
    for (index, prefix) in ["x-overflow", "x-overflow-head"].into_iter().enumerate() {
        let is_announced =
            facts.is_own && ["at", "length", "sha256"].iter().any(|part| is_in_block(&format!("{prefix}-{part}")));
        let is_read = matches!(&facts.elsewhere, PayloadLocation::Overflow(spilled) if spilled[index].is_some());
        assert_eq!(is_read, is_announced, "{prefix}");
    }
}

fn can_be_redriven(facts: &LetterMetadata) {
    let original = restored(facts);
    let back = RedriveHeaders { topic: "target", is_addressed: false, batch: "b", operator: "o", traceparent: None };
    let (sent, count) = (back.record(facts, &original), redrive::count(facts, &original).saturating_add(1));
    let (postmark, group) = RedriveKey::of("target", &sent).unwrap();
    assert_eq!((postmark.batch.as_str(), postmark.count, group), ("b", count, None));
    assert_eq!(redrive::first_offset(&sent), facts.origin().map(|origin| origin.offset));

    let read = letter::read(place("target"), sent, &CONTEXT).unwrap();
    assert_eq!(read.redrives(), count);
    // From the source, an earlier block is replaced.
    if !matches!(facts.elsewhere, PayloadLocation::Source) {
        assert_eq!(read.content, original);
    }
    if let Some(origin) = facts.origin().filter(|origin| nixie_core::record::is_topic_name(&origin.topic)) {
        assert_eq!(read.origin, origin);
    }
}
