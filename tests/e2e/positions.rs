//! Where reading starts, and that it never jumps unseen.

use nixie_tests::{Record, Rig};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::*;

fn oks(count: usize) -> Vec<Record> {
    vec![Record::new("ok"); count]
}

#[test]
fn deleted_offsets_are_reported_and_out_of_range_decides() {
    let rig = Rig::new("expired", 1);
    rig.configure_probe("");
    rig.produce(oks(10));
    rig.catch_up();
    rig.produce(oks(90));
    rig.kafka.delete_below("expired", 50);
    let gap = "expired:0: offsets 10 to 49 were deleted before they were read";

    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("offsets are missing"), &[gap, "out_of_range"]);
    nixie.expect_metric("nixie_route_held", &[("reason", "out_of_range")], 1);
    nixie.stop();
    assert_has(&rig.spawn(&["check"]).wait().stdout, &[gap]);
    assert_has(&rig.spawn(&["run", "--until-caught-up"]).wait().expect_status(1).stderr, &[gap]);
    assert_eq!(rig.commits(), [10]);

    rig.configure_probe("out_of_range = 'earliest'");
    assert_has(&rig.catch_up().stderr, &[gap]);
    assert_eq!(rig.commits(), [100]);
    rig.expect("out", 60);
}

#[test]
fn a_topic_recreated_under_a_running_route_is_read_from_its_start() {
    let rig = Rig::new("recreated", 1);
    rig.configure_probe("out_of_range = 'earliest'");
    rig.produce(oks(10));
    let nixie = rig.start();
    rig.wait_for_no_lag();
    rig.kafka.delete("recreated");
    rig.kafka.create("recreated", 1, &[]);
    rig.produce(oks(3));
    rig.expect("out", 13);
    rig.wait_for_no_lag();
    nixie.stop();
}

#[test]
fn a_commit_beyond_the_end_is_reported_and_held() {
    let rig = Rig::new("beyond", 1);
    rig.configure_probe("");
    rig.produce(oks(3));
    rig.kafka.commit("beyond", "beyond", 10, "");
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("offsets are missing"), &["offsets 3 to 9 are gone"]);
    nixie.stop();
    assert_eq!(rig.commits(), [10]);
}

#[test]
fn latest_holds_once_and_not_for_new_partitions_or_retry_topics() {
    let rig = Rig::new("latest", 1);
    rig.kafka.create("latest.retry.1", 1, &[]);
    rig.configure_probe("start = 'latest'");
    rig.produce_values(["ok old"]);
    rig.kafka.produce("latest.retry.1", [Record::new("ok waiting")]);
    rig.catch_up();

    rig.kafka.grow("latest", 2);
    rig.produce([Record::new("ok new").on(0), Record::new("ok added").on(1)]);
    rig.catch_up();
    assert_eq!(summary(&rig.expect("out", 3), &[]), ["ok added: ", "ok new: ", "ok waiting: "]);
}

#[test]
fn a_new_partition_that_the_broker_does_not_know_yet_is_not_held() {
    let (mock, rig) = on_mock("too-new");
    rig.produce(oks(1));
    mock.request_errors(RDKafkaApiKey::ListOffsets, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART]);
    let mut nixie = rig.start();
    nixie.wait_for_log("Failed to query logical offset");
    rig.wait_for_no_lag();
    assert!(!nixie.stop().stderr.contains("offsets are missing"));
}
