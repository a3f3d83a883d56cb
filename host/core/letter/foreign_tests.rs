//! Letters as other systems write them, by their documentation and source.

use super::tests::restored;
use super::*;
use crate::record::{Header, Origin};

const OWN: (&str, &[u8]) = ("trace-id", b"t-1");

fn letter(key: Option<&[u8]>, value: Option<&[u8]>, evidence: &[(&str, &[u8])]) -> Content {
    let headers = [OWN].into_iter().chain(evidence.iter().copied());
    Content::new(key, value, headers.map(|(name, value)| Header { name: name.as_bytes(), value: Some(value) }))
}

fn summary(metadata: &LetterMetadata) -> String {
    let number = |number: Option<i64>| number.map(|number| number.to_string().into());
    let numbers = [metadata.partition.map(i64::from), metadata.offset, metadata.attempts.map(i64::from)].map(number);
    let parts = [
        &metadata.topic,
        &numbers[0],
        &numbers[1],
        &metadata.group,
        &metadata.error_type,
        &metadata.message,
        &numbers[2],
    ];
    format!("{} {}", metadata.format, parts.map(|part| part.as_deref().unwrap_or("-")).join(" "))
}

/// `name=value` pairs, each name after the prefix.
#[track_caller]
fn assert_reads(prefix: &str, pairs: &str, wanted: &str) {
    let pairs = Vec::from_iter(
        pairs
            .split(' ')
            .map(|pair| pair.split_once('=').unwrap())
            .map(|(name, value)| (format!("{prefix}{name}"), value)),
    );
    let stored = letter(
        Some(b"k"),
        Some(b"v"),
        &Vec::from_iter(pairs.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))),
    );
    let metadata = LetterMetadata::read("dlq", &stored);
    assert_eq!((summary(&metadata).as_str(), metadata.defect), (wanted, None));
    assert_eq!(restored(&metadata), letter(Some(b"k"), Some(b"v"), &[]));
}

#[test]
fn each_dialect_gives_its_origin_and_failure_and_loses_its_evidence_on_the_way_back() {
    assert_reads(
        "__connect.errors.",
        "topic=old offset=1 topic=in partition=2 offset=34 connector.name=sink stage=TASK_PUT exception.class.name=E exception.message=m",
        "connect in 2 34 sink E m -",
    );
    assert_reads(
        "__streams.errors.",
        "exception=E message=m topic=in partition=2 offset=34",
        "streams in 2 34 - E m -",
    );
    assert_reads(
        "__dlq.errors.",
        "topic=in partition=2 offset=34 group=g delivery.count=5 message=m",
        "share-group in 2 34 g - m 5",
    );
    assert_reads(
        "dead-letter-",
        "exception-class-name=W cause-class-name=E reason=m topic=in partition=2 offset=34 topic=old offset=1",
        "smallrye in 2 34 - E m -",
    );
    for prefix in ["source_", "original_"] {
        assert_reads(prefix, "topic=in partition=2 offset=34 consumer_group=g attempts=4", "karafka in 2 34 g - - 4");
    }
    assert_reads("original_", "partition=2 offset=34", "arroyo - 2 34 - - - -");
    assert_reads("original_", "partition=34 offset=34", "arroyo - - 34 - - - -");
    assert_reads("original_", "partition=9999999999 offset=9999999999", "arroyo - - 9999999999 - - - -");
    // Four digits are as long as a big-endian partition.
    assert_reads(
        "",
        "kafka_dlt-original-topic=in kafka_dlt-original-partition=1234 kafka_dlt-original-offset=12345678 x-failed-by=g x-retry-count=3",
        "text in 1234 12345678 g - - 3",
    );
}

#[test]
fn spring_has_the_true_origin_first_and_counts_the_next_delivery() {
    let evidence: [(&str, &[u8]); 7] = [
        ("kafka_original-topic", b"in"),
        ("kafka_original-partition", &1_i32.to_be_bytes()),
        ("kafka_original-offset", &300_i64.to_be_bytes()),
        ("retry_topic-attempts", &2_i32.to_be_bytes()),
        ("kafka_original-topic", b"in-retry"),
        ("kafka_key-exception-fqcn", b"E"),
        ("retry_topic-attempts", &[4]),
    ];
    let stored = letter(None, None, &evidence);
    let metadata = LetterMetadata::read("in-dlt", &stored);
    assert_eq!(
        (summary(&metadata).as_str(), restored(&metadata)),
        ("spring-retry in 1 300 - E - 3", letter(None, None, &[]))
    );
}

#[test]
fn an_envelope_needs_no_block() {
    let value = br#"{"original_topic": "in", "original_partition": 2, "original_offset": 34, "original_key": "k", "error_type": "E", "payload_base64": "dg=="}"#;
    let stored = letter(None, Some(value), &[("dlq_reason", b"E"), ("dlq_src_offset", b"34")]);
    let metadata = LetterMetadata::read("dlq", &stored);
    assert_eq!(
        (summary(&metadata).as_str(), restored(&metadata)),
        ("envelope in 2 34 - E - -", letter(Some(b"k"), Some(b"v"), &[]))
    );

    let broken = letter(None, Some(br#"{"original_topic": "in", "payload_base64": "%"}"#), &[]);
    assert!(LetterMetadata::read("dlq", &broken).defect.is_some());
    let lookalike = letter(None, Some(br#"{"original_topic": "in"}"#), &[]);
    assert_eq!(restored(&LetterMetadata::read("dlq", &lookalike)), lookalike);
}

#[test]
fn a_negative_place_in_an_envelope_is_unknown() {
    let value = br#"{"original_topic": "in", "original_partition": -1, "original_offset": -1, "payload_base64": null}"#;
    assert_eq!(summary(&LetterMetadata::read("dlq", &letter(None, Some(value), &[]))), "envelope in - - - - - -");
}

#[test]
fn uforwarders_key_is_unwrapped_and_a_users_protobuf_key_is_not() {
    let wrapped = b"\x08\x03\x12\x02in\x18\x02\x20\x22\x28\x80\xd0\x95\xff\xbc\x31\x32\x01k";
    let stored = letter(Some(wrapped), Some(b"v"), &[]);
    let metadata = LetterMetadata::read("dlq", &stored);
    assert_eq!(
        (summary(&metadata).as_str(), restored(&metadata)),
        ("uforwarder in 2 34 - - - 3", letter(Some(b"k"), Some(b"v"), &[]))
    );

    for cut in (0..17).chain([18, 19]) {
        let stored = letter(Some(&wrapped[..cut]), None, &[]);
        assert_eq!(restored(&LetterMetadata::read("dlq", &stored)), stored);
    }
}

#[test]
fn a_record_that_another_system_parks_again_keeps_its_origin_and_its_count() {
    let failure = |offset: &'static [u8]| {
        [
            ("__streams.errors.topic", &b"in"[..]),
            ("__streams.errors.partition", b"2"),
            ("__streams.errors.offset", offset),
        ]
    };
    let first = letter(Some(b"k"), Some(b"v"), &failure(b"34"));
    let metadata = LetterMetadata::read("dlq", &first);
    let back = redrive::RedriveHeaders {
        has_new_idempotency_key: false,
        topic: "in",
        is_addressed: false,
        for_partition: None,
        batch: "b",
        operator: "o",
        traceparent: None,
    };
    let sent = back.record(&metadata, &restored(&metadata));
    let evidence = letter(None, None, &failure(b"99"));
    let second = Content::new(sent.key(), sent.value(), sent.headers().chain(evidence.headers().skip(1)));
    let again = LetterMetadata::read("dlq", &second);
    assert_eq!(
        (summary(&again).as_str(), again.redrives, restored(&again)),
        ("streams in 2 34 - - - -", 1, restored(&metadata))
    );
    let at = Origin { topic: "dlq".into(), partition: 0, offset: 0, timestamp: None };
    assert_ne!(again.identity(&at), metadata.identity(&at));

    let downstream = letter(None, None, &[("__streams.errors.topic", b"out"), failure(b"")[1], failure(b"7")[2]]);
    let derived = Content::new(sent.key(), Some(b"w"), sent.headers().chain(downstream.headers().skip(1)));
    let derived = LetterMetadata::read("dlq", &derived);
    assert_eq!((summary(&derived).as_str(), derived.redrives), ("streams out 2 7 - - - -", 0));
}

#[test]
fn a_share_groups_record_carries_its_count_in_one_block() {
    let pointer: [(&str, &[u8]); 3] =
        [("__dlq.errors.topic", b"in"), ("__dlq.errors.partition", b"2"), ("__dlq.errors.offset", b"34")];
    let pointer = letter(None, None, &pointer);
    let metadata = LetterMetadata::read("dlq", &pointer);
    let back = redrive::RedriveHeaders {
        has_new_idempotency_key: false,
        topic: "in",
        is_addressed: false,
        for_partition: None,
        batch: "b",
        operator: "o",
        traceparent: None,
    };
    let once = back.record(&metadata, &letter(Some(b"k"), Some(b"v"), &[]));
    let twice = back.record(&metadata, &once);
    assert_eq!((redrive::count(&metadata, &twice), twice.headers().count()), (2, once.headers().count()));
}
