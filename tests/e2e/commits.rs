//! The commit never passes a record that is not settled.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use nixie_tests::{Record, Reply, Rig, Service, wait_until};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::*;

/// A static member gets its partitions back at once after a kill.
const STATIC_MEMBER: &str = "\n[kafka.properties]\n'group.instance.id' = 'one'";

#[test]
fn kill_9_under_load_loses_nothing() {
    const COUNT: usize = 30_000;
    let rig = Rig::new("killed", 3);
    let service = Service::start(|request| {
        match (request.body.parse::<usize>().unwrap() % 50, request.header("nixie-attempt")) {
            (0, _) => Reply::after(2, 422),
            (1, "1") => Reply { header: Some(("retry-after", "1".into())), ..Reply::now(503) },
            (rest, _) => Reply::after(rest as u64 % 5, 200),
        }
    });
    configure_http(
        &rig,
        &service,
        &format!(
            "retry = {{ backoff = '5ms', max_backoff = '5ms', delays = ['300ms'] }}\nbreaker.probe = '10ms'{STATIC_MEMBER}"
        ),
    );
    // The count of keys is prime, so that the failures are spread over all of them.
    rig.produce(numbered(COUNT, 499));

    let unaccounted = |also_retried: bool| {
        let retried = if also_retried { rig.kafka.read(&rig.topic("retry.1")) } else { Vec::new() };
        let written = rig.kafka.read(&rig.topic("DLT")).into_iter().chain(retried).map(|record| record.text());
        let seen: BTreeSet<_> = service.accepted().into_iter().chain(written).collect();
        let (source, commits) = (rig.kafka.read(&rig.name), rig.commits());
        let partitions = source.chunk_by(|a, b| a.partition == b.partition).zip(commits);
        let committed = partitions.flat_map(|(records, commit)| &records[..commit.max(0) as usize]);
        committed.map(Record::text).filter(|value| !seen.contains(value)).collect::<Vec<_>>()
    };
    for _ in 0..5 {
        let (calls, nixie) = (service.count(), rig.start());
        // With no commit there would be nothing to check.
        wait_until("a commit", || rig.commits().iter().any(|commit| *commit > 0));
        wait_until("more calls", || service.count() > COUNT.min(calls + 2500));
        drop(nixie);
        assert_eq!(unaccounted(true), [""; 0]);
    }
    rig.catch_up();
    assert_eq!((unaccounted(false), rig.commits().iter().sum()), (Vec::new(), COUNT as i64));
    let parked: BTreeSet<_> =
        sorted_numbers(rig.kafka.read(&rig.topic("DLT")).iter().map(Record::text)).into_iter().collect();
    assert_eq!(parked, (0..COUNT).step_by(50).collect());
}

#[test]
fn what_is_settled_beyond_a_slow_record_is_not_repeated() {
    let rig = Rig::new("slow", 1);
    let service = Service::start(|request| match request.body.as_str() {
        "1" => Reply::never(),
        "3" => Reply::now(404),
        _ => Reply::now(200),
    });
    configure_http(&rig, &service, &format!("processor.timeout = '1h'{STATIC_MEMBER}"));
    rig.produce(numbered(6, 6));
    let nixie = rig.start();
    wait_until("offsets 2 to 5 in the metadata", || {
        rig.kafka.commits("slow", "slow", 1) == [(1, "nixie2:1:0:::AQQ".into())]
    });
    drop(nixie);

    service.answer(|_| Reply::now(200));
    rig.catch_up();
    assert_eq!((service.count(), service.requests()[6].body.as_str(), rig.commits()), (7, "1", vec![6]));
    rig.expect("DLT", 1);
}

#[test]
fn metadata_of_another_client_or_offset_skips_nothing() {
    for (name, metadata) in [
        ("foreign-metadata", "{\"settled\": true}"),
        ("stale-metadata", "nixie1:0:AQQ"),
        ("stale-pointer", "nixie2:0:0:::AQQ"),
    ] {
        let rig = Rig::new(name, 1);
        rig.configure_probe("");
        rig.produce_values(["ok"; 6]);
        rig.kafka.commit(name, name, 1, metadata);
        rig.catch_up();
        rig.expect("out", 5);
    }
}

/// Kafka's own clients cannot write that, so the commit is made by hand.
#[test]
fn metadata_that_is_not_utf8_skips_nothing() {
    let (_mock, rig) = on_mock("binary-metadata");
    rig.produce_values(["ok"; 6]);
    let text = |bytes: &[u8]| [&(bytes.len() as i16).to_be_bytes(), bytes].concat();
    let (name, one) = (text(rig.name.as_bytes()), 1_i32.to_be_bytes());
    // OffsetCommit version 0, with no client id: the group, then one topic with its partition 0.
    let head = [&[0, 8, 0, 0, 0, 0, 0, 1, 0xff, 0xff][..], &name, &one, &name, &one, &[0; 4]].concat();
    let request = [head, 1_i64.to_be_bytes().into(), text(b"nixie1:1:\xff\xfe")].concat();
    let mut broker = TcpStream::connect(&rig.brokers).unwrap();
    broker.write_all(&[&(request.len() as i32).to_be_bytes(), &*request].concat()).unwrap();
    broker.read_exact(&mut [0; 4]).unwrap();
    rig.catch_up();
    rig.expect("out", 5);
}

#[test]
fn a_dlt_that_refuses_writes_blocks_the_partition_until_it_is_mended() {
    let rig = Rig::new("blocked", 1);
    rig.kafka.create("blocked.DLT", 1, &[("max.message.bytes", "100")]);
    rig.configure_probe(&format!("on.defect.attempts = 1{STATIC_MEMBER}"));
    rig.produce([Record::new("ok"), Record::keyed("MARKER", "panic MARKER"), Record::new("ok")]);
    for kills in [true, false] {
        let mut nixie = rig.start();
        assert_has(
            &nixie.wait_for_log("partition is blocked"),
            &["blocked:0:1", "`blocked.DLT`", "raise the topic's `max.message.bytes`"],
        );
        assert_eq!(rig.commits(), [1]);
        nixie.expect_metric("nixie_blocked_partitions", &[], 1);
        nixie.expect_metric("nixie_stuck_offset", &[("partition", "0"), ("reason", "write_fails")], 1);
        if !kills {
            rig.kafka.alter("blocked.DLT", "max.message.bytes", "1000000");
            rig.wait_for_no_lag();
        }
        assert!(!(nixie.log() + &nixie.get("/metrics").1).contains("MARKER"));
    }
    assert_eq!(rig.expect("DLT", 1)[0].text(), "panic MARKER");
    rig.expect("out", 2);
    // Its value and its key, once for each process and not for each resend.
    rig.expect("DLT.overflow", 4);
}

#[test]
fn a_dlt_that_is_deleted_blocks_the_partition_until_it_is_back() {
    let rig = Rig::new("deleted-dlt", 1);
    rig.configure_probe("on.defect.attempts = 1");
    let mut nixie = rig.start();
    rig.produce_values(["fail before"]);
    rig.wait_for_no_lag();
    rig.kafka.delete("deleted-dlt.DLT");
    rig.produce_values(["fail meanwhile"]);
    assert_has(&nixie.wait_for_log("partition is blocked"), &["deleted-dlt:0:1", "`deleted-dlt.DLT`"]);
    assert_eq!(rig.commits(), [1]);
    rig.spawn(&["topics", "--create"]).wait().expect_status(0);
    rig.wait_for_no_lag();
    assert_eq!(rig.expect("DLT", 1)[0].text(), "fail meanwhile");
}

#[test]
fn a_fatal_producer_error_and_failing_commits_lose_nothing() {
    let (mock, rig) = on_mock("fatal");
    rig.produce_values(["fail boom"]);
    mock.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER]);
    // The mock refuses any group's commit, and that of the DLT's group uses up a refusal every few seconds.
    for error in
        [RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE, RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN]
    {
        mock.request_errors(RDKafkaApiKey::OffsetCommit, &[error; 4]);
    }
    let log = rig.catch_up().stderr;
    assert_has(&log, &["the producer had a fatal error", "a commit failed"]);
    assert_eq!((rig.expect("DLT", 1)[0].text().as_str(), rig.commits()), ("fail boom", vec![1]));
}

#[test]
fn a_commit_that_has_not_changed_is_sent_again_in_time() {
    let (mock, rig) = on_mock("recommit");
    rig.produce_values(["ok"]);
    let mut nixie = rig.start();
    rig.wait_for_no_lag();
    // The mock shows a commit only by refusing it. Those of the DLT's group use up some refusals.
    mock.request_errors(RDKafkaApiKey::OffsetCommit, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN; 50]);
    nixie.wait_for_log("a commit failed");
    mock.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    nixie.stop();
    assert_eq!(rig.commits(), [1]);
}

/// As when a broker becomes the leader between a producer's first two batches.
#[test]
fn a_refused_letter_is_written_again_though_the_next_one_was_taken() {
    let (mock, rig) = on_mock("passed");
    rig.configure_probe("retry.delays = []\n[kafka.properties]\n'batch.num.messages' = 1");
    let values = ["fail a", "fail b", "fail c", "fail d"];
    rig.produce_values(values);
    // So that all are on their way before the first is answered.
    mock.broker_round_trip_time(1, Duration::from_millis(100)).unwrap();
    mock.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
    rig.catch_up();
    let parked = BTreeSet::from_iter(rig.expect("DLT", values.len()).iter().map(|letter| letter.text()));
    assert_eq!(parked, values.map(String::from).into());
}

#[test]
fn a_backlog_for_a_quick_plugin_runs_once_and_in_the_order_of_each_key() {
    let (rig, count, keys) = (Rig::new("backlog", 3), 60_000, 2000);
    rig.configure("processor = { plugin = 'builtin:json', settings.output = 'out' }\noutputs.out = '{name}.out'");
    let is_corrupt = |number: usize| number.is_multiple_of(97);
    let records = numbered(count, keys).enumerate();
    rig.produce(
        records.map(|(at, record)| if is_corrupt(at) { Record { value: Some("{".into()), ..record } } else { record }),
    );
    rig.catch_up();

    let mut good: Vec<_> = (0..count).filter(|number| !is_corrupt(*number)).collect();
    rig.expect("quarantine", count - good.len());
    let mut sent: Vec<usize> = rig.expect("out", good.len()).iter().map(|it| it.text().parse().unwrap()).collect();
    // The sort is stable, so each key keeps the order that it had.
    [&mut good, &mut sent].into_iter().for_each(|numbers| numbers.sort_by_key(|number| number % keys));
    assert!(sent == good, "a record is missing, repeated or out of order");
}
