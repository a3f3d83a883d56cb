//! Where reading starts, and that it never jumps unseen.

use nixie_tests::{Cluster, Record, Rig, WAIT_TIMEOUT, wait_until};
use rdkafka::producer::Producer;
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
fn a_recreated_topic_is_reported_whether_it_is_shorter_or_has_outgrown_the_commit() {
    for count in [3, 30] {
        let rig = Rig::new(&format!("recreated-{count}"), 1);
        rig.configure_probe("");
        rig.produce(oks(10));
        let mut nixie = rig.start();
        rig.wait_for_no_lag();
        nixie.signal("STOP");
        rig.kafka.delete(&rig.name);
        rig.kafka.create(&rig.name, 1, &[]);
        rig.produce((0..count).map(|number| Record::new(format!("ok {number}"))));
        nixie.signal("CONT");
        assert_has(&nixie.wait_for_log("offsets are missing"), &["the topic was recreated"]);
        nixie.stop();
        assert_eq!(rig.commits(), [0]);

        rig.catch_up();
        let texts = Vec::from_iter(rig.kafka.read(&rig.topic("out")).iter().map(Record::text));
        assert!((0..count).all(|number| texts.contains(&format!("ok {number}"))), "{texts:?}");
    }
}

#[test]
fn a_log_that_an_unclean_election_cuts_short_is_reported() {
    let cluster = Cluster::start();
    let rig = Rig::bare(&cluster.addresses, "truncated");
    let (stale, leader) = (cluster.coordinator() % 3 + 1, (cluster.coordinator() + 1) % 3 + 1);
    let unclean = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
    rig.kafka.create_on("truncated", &[leader, stale], &unclean);
    rig.kafka.create("truncated.out", 1, &[]);
    rig.configure_probe("retry.delays = []");
    rig.produce(oks(5));
    let mut nixie = rig.start();
    cluster.kill(stale);
    rig.produce(oks(5));
    rig.wait_for_no_lag();
    cluster.kill(leader);
    cluster.revive(&[stale]);
    rig.produce(oks(20));
    assert_has(&nixie.wait_for_log("offsets are missing"), &["truncated:0"]);
    assert_eq!((rig.commits(), rig.kafka.count("truncated.out")), (vec![10], 10));
}

#[test]
fn transactions_leave_no_lag_and_what_is_aborted_never_runs() {
    let rig = Rig::new("transactions", 1);
    rig.configure_probe("");
    let writer = [("transactional.id", "writer")];
    rig.kafka.produce_with(&writer, "transactions", oks(3));
    let producer = rig.kafka.producer(&writer);
    producer.init_transactions(WAIT_TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(Record::new("ok aborted").native("transactions")).map_err(|(error, _)| error).unwrap();
    producer.flush(WAIT_TIMEOUT).and_then(|()| producer.abort_transaction(WAIT_TIMEOUT)).unwrap();
    rig.kafka.produce_with(&writer, "transactions", oks(3));
    wait_until("the markers", || rig.kafka.ends("transactions") == [10]);
    rig.catch_up();
    assert_eq!(rig.commits(), [10]);
    assert_eq!(summary(&rig.expect("out", 6), &[]), ["ok: "; 6]);
}

#[test]
fn the_holes_in_a_compacted_source_are_no_gap() {
    let rig = Rig::new("holes", 1);
    rig.kafka.delete("holes");
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    rig.kafka.create("holes", 1, &eager);
    rig.produce((0..100).map(|number| Record::keyed(if number == 50 { "once" } else { "often" }, "ok")));
    wait_until("the cleaner", || {
        rig.produce([Record::keyed("often", "ok")]);
        rig.kafka.read("holes").len() < 100
    });
    rig.configure_probe("");
    rig.kafka.commit("holes", "holes", 10, "");
    assert!(!rig.catch_up().stderr.contains("offsets are missing"));
    assert_eq!((rig.commits(), &rig.kafka.read("holes.out")[0].key), (rig.kafka.ends("holes"), &Some("once".into())));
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
    assert_has(&rig.catch_up().stderr, &["passes over records", "records=1"]);

    rig.kafka.grow("latest", 2);
    rig.produce([Record::new("ok new").on(0), Record::new("ok added").on(1)]);
    rig.configure_probe("start = 'latest'\n[kafka.properties]\n'topic.metadata.refresh.interval.ms' = 500");
    let _nixie = rig.start();
    rig.expect("out", 3);
    rig.kafka.grow("latest", 3);
    rig.produce([Record::new("ok meanwhile").on(2)]);
    assert_eq!(summary(&rig.expect("out", 4), &[]), ["ok added: ", "ok meanwhile: ", "ok new: ", "ok waiting: "]);
}

#[test]
fn a_new_partition_that_the_broker_does_not_know_yet_is_not_held() {
    let (mock, rig) = on_mock("too-new");
    rig.produce(oks(1));
    // The count of open letters asks for offsets too, and uses up some refusals.
    mock.request_errors(RDKafkaApiKey::ListOffsets, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART; 200]);
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("trouble with Kafka"), &["Unknown topic or partition"]);
    mock.clear_request_errors(RDKafkaApiKey::ListOffsets);
    rig.wait_for_no_lag();
    assert!(!nixie.stop().stderr.contains("offsets are missing"));
}
