//! `nixie dlt` on letters that other systems wrote, with no config.

use nixie_tests::{Broker, Exited, Record, Rig, Spring};
use serde_json::json;

use crate::*;

fn run_dlt(rig: &Rig, topic: &str, command: &str, status: i32) -> Exited {
    let arguments =
        [&["dlt"], &words(command)[..], &["--brokers", &rig.brokers, "--topic", topic, "-X", "client.id=desk"]];
    rig.run(&arguments.concat(), status)
}

#[test]
fn springs_letters_of_both_families_go_back_to_it_and_it_reads_ours() {
    let rig = Rig::new("spring-reads", 2);
    for topic in ["spring-plain", "spring-plain-dlt", "spring-retrying", "spring-retrying-retry", "spring-retrying-dlt"]
    {
        rig.kafka.create(topic, 2, &[]);
    }
    rig.configure_probe("dead_letter.format = 'spring'\non.defect.attempts = 1");
    rig.produce([Record::new("ok").on(1), Record::new("fail stock").on(1)]);
    rig.catch_up();
    std::fs::remove_file(rig.path("nixie.toml")).unwrap();
    let spring = Spring::start(&rig.brokers);
    spring.wait_for_line("letter spring-reads:1:1 stock fail stock");

    for (source, format) in [("spring-plain", "spring"), ("spring-retrying", "spring-retry")] {
        let (dlt, original) =
            (&format!("{source}-dlt"), Record::keyed("k", format!("bad {source}")).with_header("trace-id", "t-1"));
        rig.kafka.produce(source, [Record::new("first").on(1), original.clone().on(1)]);
        let open = |letters| {
            rig.kafka.expect(dlt, letters);
            let [row] = &run_dlt(&rig, dlt, "list --json --trace-id t-1", 0).json_lines()[..] else {
                panic!("one is open")
            };
            assert_has(row["error_message"].as_str().unwrap(), &["no stock for bad"]);
            assert!(row["consumer_group"].as_str().unwrap().starts_with(source));
            json!(
                ["format", "original_topic", "original_partition", "original_offset", "error_type", "redrives"]
                    .map(|name| &row[name])
            )
        };
        assert_eq!(open(1), json!([format, source, 1, 1, "java.lang.IllegalStateException", 0]));
        run_dlt(&rig, dlt, "redrive --to source --execute", 0);
        assert_eq!(open(2), json!([format, source, 1, 1, "java.lang.IllegalStateException", 1]));
        assert_has(
            &run_dlt(&rig, dlt, "redrive --to source", 0).stdout,
            &["cannot be predicted, since there is no route"],
        );

        run_dlt(&rig, dlt, "redrive --to source --execute --pipe sed\ts/bad/good/", 0);
        spring.wait_for_line(&format!("processed good {source}"));
        assert_eq!(
            rig.kafka.expect(source, 4)[3].original(),
            Record { value: Some(format!("good {source}").into()), ..original }
        );
        assert_eq!(run_dlt(&rig, dlt, "stats --json", 0).json_lines()[0]["redrives"]["success_rate"], 0.5);
        assert_eq!(rig.kafka.commits(&format!("{source}.dlt"), dlt, 2).iter().map(|it| it.0).max(), Some(-1));
    }
}

#[test]
fn a_share_groups_letter_is_filled_from_its_source_and_a_bare_one_needs_a_topic() {
    let rig = Rig::bare(&Broker::shared().address, "queue");
    ["queue", "dlq.queue", "queue.out"].into_iter().for_each(|topic| rig.kafka.create(topic, 1, &[]));
    let originals = ["gone", "kept", "kept too"].map(|value| Record::keyed("k", value).with_header("h", "1"));
    rig.produce(originals.clone());
    rig.kafka.delete_below("queue", 1);
    let pointer = |offset| {
        let evidence = [("topic", "queue"), ("partition", "0"), ("offset", offset), ("group", "workers")];
        evidence
            .into_iter()
            .fold(Record::default(), |it, (name, value)| it.with_header(format!("__dlq.errors.{name}"), value))
    };
    rig.kafka.produce("dlq.queue", [pointer("0"), pointer("2"), pointer("1"), pointer("x"), Record::new("bare")]);

    let ended = run_dlt(&rig, "dlq.queue", "redrive --to source --execute", 1);
    assert_has(
        &ended.stdout,
        &["queue:0:0 is gone", "malformed", "does not name its source", "2 dead letters redriven; 3 left out"],
    );
    assert_eq!(Vec::from_iter(rig.kafka.read("queue")[2..].iter().map(Record::original)), originals[1..]);
    run_dlt(&rig, "dlq.queue", "redrive --id dlq.queue:0:4 --to-topic queue.out --execute", 0);
    assert_eq!(rig.expect("out", 1)[0].original(), Record::new("bare"));
    run_dlt(&rig, "dlq.queue", "discard --reason unreadable --execute", 0);
    assert_eq!(run_dlt(&rig, "dlq.queue", "archive store --json", 0).json_lines()[0]["incomplete"], 2);
    assert_has(&run_dlt(&rig, "dlq.queue", "list", 0).stdout, &["No open dead letter"]);
}

#[test]
fn a_share_groups_letter_with_a_copy_gets_its_headers_from_the_source() {
    let rig = Rig::new("copied", 1);
    let originals = ["gone", "kept"].map(|value| Record::keyed("k", value).with_header("h", "1"));
    rig.produce(originals.clone());
    rig.kafka.delete_below("copied", 1);
    let letter = |(offset, value)| {
        let evidence = [("topic", "copied"), ("partition", "0"), ("offset", offset), ("group", "workers")];
        evidence
            .into_iter()
            .fold(Record::keyed("k", value), |it, (name, value)| it.with_header(format!("__dlq.errors.{name}"), value))
    };
    rig.kafka.produce("copied.out", [("0", "gone"), ("1", "kept")].map(letter));
    assert_has(
        &run_dlt(&rig, "copied.out", "redrive --to source --execute", 0).stdout,
        &["(copied.out:0:0)", "without its headers"],
    );
    let back = Vec::from_iter(rig.kafka.read("copied")[1..].iter().map(Record::original));
    assert_eq!(back, [Record::keyed("k", "gone"), originals[1].clone()]);
}

#[test]
fn spring_cloud_streams_letters_are_read_and_redriven_and_a_quoted_trace_is_found() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let rig = Rig::new("binder", 3);
    let original = Record::keyed("k", "v")
        .with_header("x-original-uri", "/a")
        .with_header("traceparent", format!(r#""00-{TRACE}-00f067aa0ba902b7-01""#));
    let letter = (original.clone().with_header("x-original-topic", "binder"))
        .with_header("x-original-partition", 2_i32.to_be_bytes())
        .with_header("x-original-offset", 49_i64.to_be_bytes())
        .with_header("x-original-timestamp", 1_700_000_000_000_i64.to_be_bytes())
        .with_header("x-original-timestamp-type", "CreateTime")
        .with_header("x-exception-fqcn", "java.lang.IllegalStateException")
        .with_header("x-exception-message", "no stock")
        .with_header("x-exception-stacktrace", "at Loans.run");
    rig.kafka.produce("binder.out", [letter]);
    let row = &run_dlt(&rig, "binder.out", &format!("list --json --trace-id {TRACE}"), 0).json_lines()[0];
    let fields = ["format", "original_partition", "original_offset", "original_timestamp", "error_message", "trace_id"];
    assert_eq!(
        json!(fields.map(|name| &row[name])),
        json!(["spring-cloud-stream", 2, 49, 1_700_000_000_000_i64, "no stock", TRACE])
    );
    run_dlt(&rig, "binder.out", "redrive --to source --execute", 0);
    let back = &rig.kafka.expect("binder", 1)[0];
    assert_eq!((back.partition, back.original()), (Some(2), original));
}

#[test]
fn a_connect_letter_that_is_parked_again_with_the_same_timestamp_is_open() {
    let rig = Rig::new("sink", 1);
    let evidence = [("topic", "sink"), ("partition", "0"), ("offset", "7"), ("connector.name", "db")];
    let letter = evidence
        .into_iter()
        .fold(Record::new("v"), |it, (name, value)| it.with_header(format!("__connect.errors.{name}"), value));
    let three_hours_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3 * 3_600_000;
    let park = || {
        let producer = rig.kafka.producer(&[]);
        producer.send(letter.native("sink.out").timestamp(three_hours_ago)).map_err(|(error, _)| error).unwrap();
        rdkafka::producer::Producer::flush(&producer, nixie_tests::WAIT_TIMEOUT).unwrap();
    };
    let open = || column(&run_dlt(&rig, "sink.out", "list --json", 0).json_lines(), "id");
    park();
    assert_has(&run_dlt(&rig, "sink.out", "list --since 1h", 0).stderr, &["have their source record's time"]);
    run_dlt(&rig, "sink.out", "discard --reason x --execute", 0);
    assert_eq!(open(), [""; 0]);
    park();
    assert_eq!(open(), ["sink.out:0:1"]);
    run_dlt(&rig, "sink.out", "discard --reason x --execute", 0);
    assert_eq!(open(), [""; 0]);
}
