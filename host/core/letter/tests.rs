//! The frozen samples are what version 1 stores. They must never be edited: add a version instead.

use super::overflow::{OverflowPointer, chunks};
use super::*;
use crate::record::Evidence;
use crate::record::{
    AttemptSummary, Class, ClassifiedFailure, Failure, FinalAction, Header, Origin, PreviousHop, Record, Redrive,
    RetryState, Timestamp, Verdict, sha256,
};

const CONTEXT: ReadContext = ReadContext { group: "billing", retry_tier: 1, delay: 10_000, now: 1_700_000_005_000 };
const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn origin(topic: &str, partition: i32, offset: i64) -> Origin {
    Origin {
        topic: topic.into(),
        partition,
        offset,
        timestamp: Some(Timestamp { millis: 1_700_000_000_000, log_append: false }),
    }
}

fn record() -> Record {
    let headers = [Header { name: b"trace-id", value: Some(b"t-1") }, Header { name: b"\xff\0", value: None }];
    let redrive = Redrive { count: 1, batch: Some("fix-1".into()), operator: Some("on-call".into()) };
    let content = Content::new(Some(b"k\xff"), Some(b"v\xfe"), headers);
    Record { redrive: Some(Box::new(redrive)), ..Record::fresh(origin("orders", 5, 258), content) }
}

fn evidence() -> Evidence {
    let failure = Failure {
        error_type: "http.404".into(),
        message: "no such member".into(),
        hint: Some(Class::Rejected),
        retry_after: Some(30),
        details: vec![("status".into(), "404".into())],
        backtrace: Some("0: process".into()),
        overload: None,
        is_outcome_unknown: false,
    };
    let verdict = Verdict {
        class: Class::Transient,
        retry_after: None,
        destination: Some(FinalAction::Skip),
        details: Vec::new(),
    };
    let classified = ClassifiedFailure {
        failure,
        verdict: Some(verdict),
        processor: "p@sha256:aa".into(),
        classifier: Some("c@sha256:bb".into()),
        ..ClassifiedFailure::default()
    };
    Evidence { classified: Box::new(classified), attempts: 3, first_failure_at: 1_700_000_001_000 }
}

fn case<'a>(record: &'a Record, evidence: &'a Evidence) -> FailedRecord<'a> {
    FailedRecord { record, evidence, group: "billing", owner: Some("payments"), traceparent: TRACEPARENT.into() }
}

pub(super) fn restored(metadata: &LetterMetadata) -> Content {
    Content::new(metadata.key.as_deref(), metadata.value.as_deref(), metadata.own_headers())
}

/// One line for each field: its name, a tab, and its bytes, both percent-encoded where they are not plain.
fn to_sample(content: &Content) -> String {
    let encode = |bytes: &[u8]| -> String {
        bytes
            .iter()
            .map(|&byte| {
                if matches!(byte, b' '..=b'~') && byte != b'%' {
                    char::from(byte).into()
                } else {
                    format!("%{byte:02x}")
                }
            })
            .collect()
    };
    let own = [Header { name: b"(key)", value: content.key() }, Header { name: b"(value)", value: content.value() }];
    let line = |Header { name, value }| format!("{}\t{}\n", encode(name), value.map_or("(null)".into(), encode));
    own.into_iter().chain(content.headers()).map(line).collect()
}

fn from_sample(sample: &str) -> Content {
    let decode = |text: &str| {
        let mut pieces = text.split('%');
        let start = pieces.next().unwrap().bytes();
        start
            .chain(pieces.flat_map(|piece| hex::decode(&piece[..2]).unwrap().into_iter().chain(piece[2..].bytes())))
            .collect::<Vec<_>>()
    };
    let field = |(name, value)| (decode(name), (value != "(null)").then(|| decode(value)));
    let fields: Vec<_> = sample.lines().map(|line| field(line.split_once('\t').unwrap())).collect();
    let headers = fields[2..].iter().map(|(name, value)| Header { name, value: value.as_deref() });
    Content::new(fields[0].1.as_deref(), fields[1].1.as_deref(), headers)
}

const RETRY_SAMPLE: &str = include_str!("samples/v1-retry.txt");

#[test]
fn version_1_is_frozen() {
    let record = record();
    let evidence = evidence();
    let case = case(&record, &evidence);
    let pointer = |offset, bytes: &[u8]| OverflowPointer {
        at: format!("orders.DLT.overflow:0:{offset}"),
        length: bytes.len(),
        sha256: sha256(bytes),
    };
    let head = record.content.encoded_key_and_headers();
    let value_at = pointer(7, b"v\xfe");
    let head_at = pointer(8, &head);
    for (written, sample) in [
        (case.retry("orders.retry.1", 1_700_000_009_000), include_str!("samples/v1-retry-indexed.txt")),
        (follower_copy(&record, "billing", "orders.retry.1"), include_str!("samples/v1-follower.txt")),
        (case.letter("orders.DLT", Format::Text), include_str!("samples/v1-text.txt")),
        (case.letter("orders.DLT", Format::Spring), include_str!("samples/v1-spring.txt")),
        (case.letter("orders.DLT", Format::Envelope), include_str!("samples/v1-envelope.txt")),
        (
            case.overflow_letter("orders.DLT", Format::Text, Some(&value_at), None),
            include_str!("samples/v1-overflow.txt"),
        ),
        (
            case.overflow_letter("orders.DLT", Format::Text, Some(&value_at), Some(&head_at)),
            include_str!("samples/v1-overflow-head.txt"),
        ),
        (chunks(&head, 16, |_| head_at.sha256.clone()).nth(1).unwrap(), include_str!("samples/v1-chunk.txt")),
        (case.skip_event(1_700_000_002_000, Some("nixie"), true), include_str!("samples/v1-skip.txt")),
    ] {
        assert_eq!(to_sample(&written), sample);
    }
}

#[test]
fn a_frozen_retry_opens_as_the_original_with_its_past() {
    let found = read(origin("orders.retry.1", 0, 9), from_sample(RETRY_SAMPLE), &CONTEXT).unwrap();
    let original = record();
    assert_eq!((found.content, found.origin, found.redrive), (original.content, original.origin, original.redrive));
    assert_eq!(found.retry_state, RetryState { attempts: 3, retry_tier: 1, first_failure_at: Some(1_700_000_001_000) });
    assert_eq!((found.offset, found.due_at), (9, Some(1_700_000_009_000)));
    let after = Some(AttemptSummary::of_failure(3, &evidence().classified));
    let PreviousHop { traceparent, written_at, after: read_after, failure, is_indexed } = *found.hop.unwrap();
    assert_eq!((traceparent.unwrap().as_str(), written_at, read_after), (TRACEPARENT, 1_700_000_000_000, after));
    let (failure, written) = (failure.unwrap(), evidence().classified);
    assert_eq!((failure.failure, failure.verdict, is_indexed), (written.failure, written.verdict, false));
}

#[test]
fn a_frozen_copy_opens_as_the_original_and_says_that_it_is_indexed() {
    for sample in [include_str!("samples/v1-retry-indexed.txt"), include_str!("samples/v1-follower.txt")] {
        let found = read(origin("orders.retry.1", 0, 9), from_sample(sample), &CONTEXT).unwrap();
        let original = record();
        assert_eq!((found.content, found.origin, found.redrive), (original.content, original.origin, original.redrive));
        assert!(found.hop.unwrap().is_indexed);
    }
}

#[test]
fn fifty_hops_leave_one_block_and_the_first_origin() {
    let mut travelling = record();
    let evidence = evidence();
    let mut sizes = Vec::new();
    for hop in 0..50 {
        let written = case(&travelling, &evidence).retry("orders.retry.1", 0);
        sizes.push(written.size());
        travelling = read(origin("orders.retry.1", 0, hop), written, &CONTEXT).unwrap();
    }
    assert_eq!(sizes, [sizes[0]; 50]);
    assert_eq!((travelling.content, travelling.origin), (record().content, record().origin));
}

#[test]
fn another_groups_retry_is_passed_over() {
    assert!(
        read(origin("orders.retry.1", 0, 0), from_sample(RETRY_SAMPLE), &ReadContext { group: "other", ..CONTEXT })
            .is_none()
    );
}

#[test]
fn a_block_for_another_topic_or_of_a_letter_is_the_users() {
    let letter = case(&record(), &evidence()).letter("orders.DLT", Format::Text);
    for (topic, content) in [("elsewhere", from_sample(RETRY_SAMPLE)), ("orders.DLT", letter)] {
        let found = read(origin(topic, 0, 0), content.clone(), &ReadContext { group: "other", ..CONTEXT }).unwrap();
        assert_eq!(
            (found.content, found.origin, found.retry_state),
            (content, origin(topic, 0, 0), RetryState::default())
        );
    }
}

#[test]
fn a_due_time_in_a_century_is_clamped_to_the_topics_delay() {
    let written = case(&record(), &evidence()).retry("orders.retry.1", 5_000_000_000_000);
    assert_eq!(read(origin("orders.retry.1", 0, 0), written, &CONTEXT).unwrap().due_at, Some(1_700_000_010_000));
}

#[test]
fn garbage_in_any_header_of_the_block_loses_no_byte_of_the_original() {
    let sample = from_sample(RETRY_SAMPLE);
    let garbage =
        [None, Some(&b""[..]), Some(b"\xff\xfe"), Some(b"-9223372036854775808"), Some(b"9223372036854775807")];
    for (broken, value) in (2..sample.headers().count()).flat_map(|index| garbage.map(|value| (index, value))) {
        let headers = sample
            .headers()
            .enumerate()
            .map(|(index, header)| if index == broken { Header { value, ..header } } else { header });
        let content = Content::new(sample.key(), sample.value(), headers);
        let is_readdressed = sample.headers().nth(broken).unwrap().name == block::GROUP.as_bytes();
        match read(origin("orders.retry.1", 0, 0), content.clone(), &CONTEXT) {
            Some(found) => {
                assert!(found.content == record().content || found.content == content);
                assert!(found.due_at <= Some(CONTEXT.now + CONTEXT.delay));
            }
            None => assert!(is_readdressed),
        }
    }
}

#[test]
fn an_audit_event_without_values_has_hashes_only() {
    let event = case(&record(), &evidence()).skip_event(0, None, false);
    let event: serde_json::Value = serde_json::from_slice(event.value().unwrap()).unwrap();
    assert!(event["value_base64"].is_null() && event["original_key"].is_null());
    assert_eq!(event["value_sha256"], sha256(b"v\xfe"));
}

#[test]
fn a_frozen_letter_of_each_format_opens_as_the_original_with_its_judgement() {
    let samples = [
        include_str!("samples/v1-text.txt"),
        include_str!("samples/v1-spring.txt"),
        include_str!("samples/v1-envelope.txt"),
    ];
    for sample in samples.map(from_sample) {
        let metadata = LetterMetadata::read("orders.DLT", &sample);
        let RestoredFailure { record: found, classified, attempts, .. } =
            metadata.restore(restored(&metadata)).unwrap();
        let original = record();
        assert_eq!(metadata.identity(&origin("orders.DLT", 0, 0)), "billing:orders:5:258:1:1700000000000");
        assert_eq!((found.redrives(), found.content, found.origin), (1, original.content, original.origin));
        let written = evidence().classified;
        assert_eq!((classified.failure, classified.verdict, attempts), (written.failure, written.verdict, 3));
    }
}

#[test]
fn a_redrive_of_version_1_is_frozen_and_its_route_reads_it() {
    let letter = from_sample(include_str!("samples/v1-envelope.txt"));
    let metadata = LetterMetadata::read("orders.DLT", &letter);
    let back = |is_addressed| redrive::RedriveHeaders {
        has_new_idempotency_key: false,
        topic: "orders",
        is_addressed,
        for_partition: None,
        batch: "fix-2",
        operator: "night",
        traceparent: Some(TRACEPARENT),
    };
    let sample = include_str!("samples/v1-redrive.txt");
    assert_eq!(to_sample(&back(true).record(&metadata, &restored(&metadata))), sample);

    let here = origin("orders", 5, 300);
    let other = ReadContext { group: "other", ..CONTEXT };
    let found = read(here.clone(), from_sample(sample), &CONTEXT).unwrap();
    assert_eq!((found.redrives(), found.content, found.origin), (2, record().content, record().origin));
    assert!(read(here.clone(), from_sample(sample), &other).is_none());
    assert_eq!(read(here, back(false).record(&metadata, &restored(&metadata)), &other).unwrap().redrives(), 2);
}

#[test]
fn the_audit_events_of_version_1_are_frozen() {
    let letter = from_sample(include_str!("samples/v1-text.txt"));
    let metadata = LetterMetadata::read("orders.DLT", &letter);
    let text = |text: &str| Some(text.to_owned());
    let event = AuditEvent {
        version: 1,
        step: Some(event::AuditStep::Done),
        at: 1_700_000_004_000,
        operator: text("night"),
        batch: text("fix-2"),
        id: text("orders.DLT:0:9"),
        parked_at: Some(1_700_000_002_000),
        after: Some(7),
        state: Some(LetterState::Redriven),
        new_id: text("orders:5:300"),
        ..AuditEvent::default()
    };
    let event = event.about(&metadata, true).with_change(metadata.value.as_deref(), Some(b"v2"), true);
    let ends = [("orders.DLT".into(), vec![10])].into();
    let [operator, batch, fingerprint] = ["night", "fix-2", "0123456789abcdef"].map(String::from);
    let opening = event::BatchStart {
        version: 1,
        action: AuditAction::Batch,
        at: 1_700_000_003_000,
        operator,
        batch,
        fingerprint,
        ends,
    };
    let samples = [
        include_str!("samples/v1-event.txt"),
        include_str!("samples/v1-opening.txt"),
        include_str!("samples/v1-skip.txt"),
    ];
    assert_eq!(
        [event.record(&metadata.identity(&record().origin)), opening.record()].map(|it| to_sample(&it)),
        samples[..2]
    );

    let [stored_event, stored_opening, skip] = samples.map(|sample| from_sample(sample).value().unwrap().to_vec());
    assert_eq!(serde_json::from_slice::<AuditEvent>(&stored_event).unwrap(), event);
    assert_eq!(serde_json::from_slice::<event::BatchStart>(&stored_opening).unwrap(), opening);
    let skip = serde_json::from_slice::<AuditEvent>(&skip).unwrap();
    let skipped = LetterMetadata::of_event(&skip);
    assert_eq!((skip.action, skipped.origin(), skipped.value), (AuditAction::Skip, metadata.origin(), metadata.value));
}

#[test]
fn the_event_of_a_retry_command_is_frozen_and_has_no_state() {
    let sample = include_str!("samples/v1-give-up.txt");
    let parse = |stored: Content| serde_json::from_slice::<AuditEvent>(stored.value().unwrap()).unwrap();
    let event = parse(from_sample(sample));
    assert_eq!((event.action, event.state, &event.batch), (AuditAction::GiveUp, None, &None));
    assert_eq!(to_sample(&event.retry_command_record(true)), sample);
    assert_eq!(
        parse(event.retry_command_record(false)),
        AuditEvent { original_key: None, error_message: None, ..event }
    );
    for action in [AuditAction::RetryNow, AuditAction::GiveUp] {
        assert_eq!(serde_json::to_value(action).unwrap(), action.name());
    }
}

#[test]
fn the_event_of_an_action_on_a_route_is_frozen_and_has_no_state() {
    let sample = include_str!("samples/v1-promote.txt");
    let event = serde_json::from_slice::<AuditEvent>(from_sample(sample).value().unwrap()).unwrap();
    assert_eq!((event.action, event.state, event.release.as_deref()), (AuditAction::Promote, None, Some("1a2b3c4d")));
    assert_eq!(to_sample(&event.route_record()), sample);
}

#[test]
fn garbage_in_a_letter_is_read_without_a_panic_and_never_changes_the_users_headers() {
    let mut random = fastrand::Rng::with_seed(2);
    let samples = [
        include_str!("samples/v1-spring.txt"),
        include_str!("samples/v1-envelope.txt"),
        include_str!("samples/v1-overflow.txt"),
    ];
    for sample in samples.map(from_sample).iter().cycle().take(3000) {
        let garbage = Vec::from_iter((0..random.usize(..12)).map(|_| *random.choice(b"\0\xff-19a").unwrap()));
        let broken = random.usize(2..sample.headers().count());
        let headers = sample
            .headers()
            .enumerate()
            .map(|(at, it)| if at == broken { Header { value: Some(&garbage), ..it } } else { it });
        let letter = Content::new(sample.key(), sample.value(), headers);
        let metadata = LetterMetadata::read("orders.DLT", &letter);
        assert!(
            metadata.defect.is_some()
                || Content::new(None, None, metadata.own_headers())
                    == Content::new(None, None, record().content.headers())
        );
        assert!(metadata.identity(&record().origin).len() < 600);
    }
}

#[test]
fn chunks_come_together_despite_repeats_and_never_with_a_gap_or_a_changed_byte() {
    let bytes = Vec::from_iter(0..=255);
    let cut = |bytes, size| Vec::from_iter(chunks(bytes, size, |_| String::new()));
    let join = |chunks: &[Content]| {
        let mut pieces = overflow::ChunkAssembler::new(bytes.len());
        let _ = chunks.iter().try_for_each(|chunk| pieces.add(chunk));
        pieces.finish(&sha256(&bytes))
    };
    let whole = cut(&bytes, 100);
    let other = [7; 256];
    assert_eq!(join(&[&whole[..2], &cut(&bytes, 30)].concat()), Ok(bytes.clone()));
    assert_eq!(join(&[&whole[..1], &whole[2..]].concat()).unwrap_err(), "its chunks are missing from byte 100 of 256");
    assert_eq!(join(&[&whole[..2], &cut(&other, 100)].concat()).unwrap_err(), "its chunks do not match its digest");
}

#[test]
fn a_damaged_overflow_pointer_is_a_flaw_and_no_tombstone() {
    let value = include_str!("samples/v1-overflow.txt");
    let head = include_str!("samples/v1-overflow-head.txt");
    for damaged in [
        value.replace("x-overflow-length\t2", "x-overflow-length\t-2"),
        head.replace("x-overflow-sha256", "x-other"),
        head.replace("orders.DLT.overflow:0:8", "(null)"),
    ] {
        assert_eq!(
            LetterMetadata::read("orders.DLT", &from_sample(&damaged)).defect,
            Some("its overflow pointer is damaged")
        );
    }
}

#[test]
fn a_block_with_a_negative_origin_is_the_users() {
    for damaged in [RETRY_SAMPLE.replace("partition\t5", "partition\t-5"), RETRY_SAMPLE.replace("\t258", "\t-1")] {
        let here = origin("orders.retry.1", 0, 9);
        let content = from_sample(&damaged);
        let found = read(here.clone(), content.clone(), &CONTEXT).unwrap();
        assert_eq!((found.origin, found.content), (here, content));
    }
}

#[test]
fn a_spring_letter_keeps_a_time_in_nanoseconds_or_before_1970() {
    for millis in [1_700_000_000_000_000_000, -2, i64::from_be_bytes(*b"12345678")] {
        let mut record = record();
        record.origin.timestamp = Some(Timestamp { millis, log_append: false });
        let letter = case(&record, &evidence()).letter("orders.DLT", Format::Spring);
        assert_eq!(LetterMetadata::read("orders.DLT", &letter).origin(), Some(record.origin));
    }
}
