//! `check`, `topics`, and bad input.

use std::fs;
use std::time::Duration;

use nixie_tests::{Broker, Rig, component, free_addresses, wait_until};
use rdkafka::consumer::Consumer;
use rdkafka::mocking::MockCluster;
use serde_json::json;

use crate::*;

#[track_caller]
fn assert_refused(rig: &Rig, command: &str, status: i32, parts: &[&str]) {
    let ended = rig.spawn(&[command]).wait().expect_status(status);
    assert!(ended.stderr.starts_with("error: ") && ended.stderr.lines().count() == 1, "{}", ended.stderr);
    assert_has(&ended.stderr, parts);
}

fn codes(rig: &Rig, status: i32) -> Vec<String> {
    let findings = rig.spawn(&["check", "--json"]).wait().expect_status(status).json_lines();
    let faults = findings.iter().filter(|finding| finding["severity"] != "note");
    faults.map(|finding| finding["code"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_wrong_config_or_plugin_gets_one_message_with_the_mend() {
    let rig = Rig::new("wrong", 1);
    assert_refused(&rig, "run", 2, &["cannot read nixie.toml", "--config"]);
    fs::write(rig.path("text.wasm"), "hello").unwrap();
    fs::write(rig.path("core.wasm"), b"\0asm\x01\0\0\0").unwrap();
    let spinning =
        format!("processor = {{ plugin = '{}', settings.spin = true, timeout = '1s' }}", component("probe").display());
    for (lines, parts) in [
        (
            "processor.plugin = 'builtin:json'\nconcurency = 1",
            ["routes.wrong.concurency", "did you mean `concurrency`?"],
        ),
        ("processor.plugin = 'builtin:library'\n[kafka.properties]\nacks = 0", ["acks", "remove it"]),
        ("processor.plugin = 'absent.wasm'", ["absent.wasm", "name a .wasm file"]),
        ("processor.plugin = 'builtin:jsn'", ["routes.wrong.processor", "builtin:json"]),
        ("processor.plugin = 'text.wasm'", ["text.wasm", "not WebAssembly"]),
        ("processor.plugin = 'core.wasm'", ["core.wasm", "nixie plugin build"]),
        ("processor.plugin = 'builtin:library-classifier'", ["does not export", "name a processor"]),
        (
            "processor = { plugin = 'builtin:http', settings.uri = 'x' }",
            ["unknown field `uri`", "correct its `settings`"],
        ),
        (&spinning, ["does not start", "still computing"]),
    ] {
        rig.configure(lines);
        ["run", "check"].into_iter().for_each(|command| assert_refused(&rig, command, 2, &parts));
    }
    assert_eq!(rig.kafka.partitions("wrong.DLT"), 0);
}

#[test]
fn a_collector_that_is_no_url_is_refused() {
    let rig = Rig::new("no-url", 1).with_variable("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318");
    rig.configure_probe("");
    for command in ["run", "check"] {
        assert_refused(&rig, command, 2, &["OTEL_EXPORTER_OTLP_ENDPOINT is not a URL", "like http://localhost:4318"]);
    }
}

#[test]
fn an_unreachable_broker_is_named_with_the_cause() {
    let [nowhere] = free_addresses();
    let rig = Rig::bare(&nowhere, "unreachable");
    rig.configure_probe("");
    assert_refused(
        &rig,
        "run",
        1,
        &[&format!("cannot reach Kafka at {nowhere}"), "Connection refused", "check `kafka.brokers`"],
    );
}

#[test]
fn a_missing_source_or_output_is_refused_and_never_created() {
    let rig = Rig::bare(&Broker::shared().address, "missing");
    rig.configure("processor.plugin = 'builtin:library'");
    assert_refused(&rig, "run", 1, &["the source topic `missing` does not exist", "create it"]);
    assert_eq!(["missing", "missing.DLT"].map(|topic| rig.kafka.partitions(topic)), [0, 0]);
    rig.kafka.create("missing", 1, &[]);
    rig.configure_probe("");
    assert_refused(&rig, "run", 1, &["the output topic `missing.out` does not exist"]);
}

#[test]
fn a_compacted_dlt_is_refused() {
    let rig = Rig::new("compacted", 1);
    rig.kafka.create("compacted.DLT", 1, &[("cleanup.policy", "compact,delete")]);
    rig.configure_probe("");
    assert_refused(&rig, "run", 1, &["`compacted.DLT` is compacted", "set its cleanup.policy to delete"]);
    assert_eq!(codes(&rig, 1)[0], "topic-compacted");
}

#[test]
fn check_warns_of_each_risk_and_of_none_once_they_are_mended() {
    let rig = Rig::new("risky", 1);
    rig.kafka.create("risky.DLT", 1, &[("retention.ms", "3600000")]);
    rig.produce_values(["ok"]);
    rig.configure_probe("");
    let foreigner = rig.kafka.consumer("risky");
    foreigner.subscribe(&["risky"]).unwrap();
    wait_until("the other consumer to join", || {
        foreigner.poll(Duration::from_millis(50));
        foreigner.assignment().unwrap().count() > 0
    });
    assert_eq!(codes(&rig, 0), ["size-limit", "retention", "foreign-members", "no-offsets"]);
    assert_eq!(rig.kafka.partitions("risky.quarantine"), 0, "check changes nothing");

    drop(foreigner);
    rig.kafka.delete("risky.DLT");
    rig.configure_probe("owner = 'team'\nretry.delays = []");
    let _nixie = rig.start();
    rig.wait_for_no_lag();
    assert_eq!(rig.spawn(&["check"]).wait().expect_status(0).stdout, "routes checked: 1, errors: 0, warnings: 0\n");
}

#[test]
fn a_new_config_gets_no_warning() {
    let rig = Rig::new("fresh", 1);
    rig.produce_values(["{}"]);
    rig.run(&["init", "--brokers", &rig.brokers, "--topic", "fresh"], 0);
    assert_has(&rig.run(&["check"], 0).stdout, &["process the 1 records there", "errors: 0, warnings: 0"]);
    let log = rig.catch_up().stderr;
    assert!(!log.contains("WARN"), "{log}");
}

#[test]
fn topics_lists_and_creates_what_the_source_calls_for() {
    let rig = Rig::bare(&Broker::shared().address, "managed");
    rig.kafka.create("managed", 4, &[("max.message.bytes", "5000000"), ("retention.ms", "-1")]);
    rig.configure_whole(
        "create_topics = false\n[routes.managed]\ntopics = ['managed']\nprocessor.plugin = 'builtin:library'",
    );
    assert_has(&rig.spawn(&["run"]).wait().expect_status(1).stderr, &["`managed.DLT` does not exist", "nixie topics"]);

    let listed = rig.spawn(&["topics", "--json"]).wait().expect_status(0).json_lines();
    let config = json!({"cleanup.policy": "delete", "max.message.bytes": "5065536", "retention.bytes": "-1", "retention.ms": "-1"});
    let dlt = json!({
        "resource": "topic", "name": "managed.DLT", "purpose": "dead-letter", "state": "missing",
        "partitions": 1, "replicas": 1, "config": config, "acls": ["DescribeConfigs", "Read", "Write"],
    });
    assert!(
        listed.contains(&dlt) && listed.contains(&json!({"resource": "group", "name": "managed", "acls": ["Read"]})),
        "{listed:#?}"
    );

    assert_eq!(rig.spawn(&["topics", "--create"]).wait().expect_status(0).stdout.matches(" created ").count(), 8);
    assert_eq!(
        ["retry.1", "retry.2", "DLT", "quarantine", "DLT.audit", "DLT.overflow", "nixie", "checkpoints"]
            .map(|suffix| rig.kafka.partitions(&rig.topic(suffix))),
        [4, 4, 1, 1, 1, 1, 2, 1]
    );
    assert_eq!(rig.kafka.setting("managed.nixie", "cleanup.policy"), "compact");
    assert_eq!(
        ["max.message.bytes", "retention.ms"].map(|key| rig.kafka.setting("managed.DLT", key)),
        ["5065536", "-1"]
    );
    rig.catch_up();
}

#[test]
fn topics_and_check_know_the_checkpoint_topic() {
    let rig = Rig::new("checked", 3).with_variable("NIXIE_KAFKA__CREATE_TOPICS", "false");
    let topic = rig.topic("checkpoints");
    rig.configure_probe("owner = 'team'");
    let listed = rig.ask(&["topics"]).into_iter().find(|row| row["name"] == *topic).unwrap();
    assert_eq!(
        json!([listed["purpose"], listed["partitions"], listed["config"]["cleanup.policy"], listed["acls"]]),
        json!(["checkpoint", 1, "delete", ["DescribeConfigs", "Read", "Write"]])
    );
    rig.run(&["topics", "--create"], 0);
    assert_eq!(codes(&rig, 0), [""; 0]);

    rig.kafka.alter(&topic, "retention.ms", "3600000");
    assert_has(&rig.run(&["check"], 0).stdout, &["checkpoint topic `checked.checkpoints` keeps records for 1h"]);
    rig.kafka.alter(&topic, "cleanup.policy", "compact");
    assert_eq!(codes(&rig, 1)[0], "topic-compacted");
    rig.kafka.delete(&topic);
    assert_eq!(codes(&rig, 1), ["topic-missing"]);
    assert_refused(&rig, "run", 1, &["the checkpoint topic `checked.checkpoints` does not exist", "nixie topics"]);
}

#[test]
fn a_broker_that_is_listed_but_does_not_answer_is_passed_over() {
    let mock = MockCluster::new(2).unwrap();
    mock.create_topic("silent", 1, 2).unwrap();
    mock.broker_round_trip_time(1, Duration::from_secs(600)).unwrap();
    let rig = Rig::bare(mock.bootstrap_servers().split(',').nth(1).unwrap(), "silent");
    rig.configure_probe("");
    assert_has(&rig.run(&["topics"], 0).stdout, &["silent.DLT"]);
}
