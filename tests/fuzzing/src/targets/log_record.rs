//! What a route makes of any record on its checkpoint topic.

use nixie_core::checkpoint::{LogRecord, RouteNames};
use nixie_core::letter::redrive::{self, RedriveHeaders};
use nixie_core::letter::{self, FailedRecord, Format, LetterMetadata};
use nixie_core::record::{Content, PartitionId, Record};

use super::round_trip;
use crate::input::{self, NOW, place};

const TOPIC: &str = "billing.checkpoints";
const GROUP: &str = "billing";

pub fn check(input: &[u8]) {
    let stored = input::content(&input::fields(input));
    cannot_forge(&Record::fresh(place("orders"), stored.clone()));

    let Some((partition, record)) = read(stored.clone()) else { return };
    assert!(partition.topic < names().sources.len() && partition.index >= 0);
    let only_header = |name| stored.header(name).filter(|_| stored.headers().count() == 1);
    match record {
        LogRecord::Checkpoint(content) => {
            assert_eq!((&content, only_header("x-nixie-checkpoint")), (&stored, Some(&b"1"[..])));
        }
        LogRecord::NewerCheckpoint => assert!(only_header("x-nixie-checkpoint").is_some_and(|version| version != b"1")),
        LogRecord::Command(command) => {
            assert_eq!(only_header("x-nixie-command"), Some(&b"1"[..]));
            let again = read(command.encode(&names().address(partition)));
            assert!(matches!(again, Some((at, LogRecord::Command(it))) if at == partition && it == command));
        }
        LogRecord::Redrive(record) => {
            assert!(redrive::addressee(TOPIC, &stored).is_some());
            assert_eq!((record.content.key(), record.content.value()), (stored.key(), stored.value()));
        }
    }
}

/// Whatever a user's record holds, its copies are no checkpoint or command, and its redrive reaches its own partition.
fn cannot_forge(record: &Record) {
    let evidence = &round_trip::evidence("failed", 1, 0);
    let failed = FailedRecord { record, evidence, group: GROUP, owner: None, traceparent: "00-a-b-01".into() };
    assert!(read(letter::follower_copy(record, GROUP, TOPIC)).is_none());
    assert!(read(failed.retry(TOPIC, NOW)).is_none());

    let dead_letter = failed.letter("orders.DLT", Format::Text);
    let headers = RedriveHeaders {
        has_new_idempotency_key: false,
        topic: TOPIC,
        is_addressed: true,
        for_partition: Some("orders:3"),
        batch: "b",
        operator: "o",
        traceparent: None,
    };
    let redriven = read(headers.record(&LetterMetadata::read("orders.DLT", &dead_letter), &record.content));
    let Some((PartitionId { topic: 1, index: 3 }, LogRecord::Redrive(redriven))) = redriven else {
        panic!("the redrive is lost: {redriven:?}")
    };
    assert_eq!((&redriven.content, &redriven.origin), (&record.content, &record.origin));
}

fn names() -> RouteNames {
    RouteNames { group: GROUP.into(), checkpoint_topic: TOPIC.into(), sources: vec!["refunds".into(), "orders".into()] }
}

fn read(content: Content) -> Option<(PartitionId, LogRecord)> {
    LogRecord::read(&names(), place(TOPIC), content, NOW)
}
