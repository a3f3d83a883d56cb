//! A failing key stops only itself: its records wait on Kafka, and keep their order.

use std::ops::Range;

use nixie_tests::{Nixie, Reply, Rig, Service, wait_until};
use serde_json::{Value, json};

use crate::ledger::Ledger;
use crate::*;

/// The waits do not grow, so a key goes on soon after its fix however long the test has taken.
pub const STEADY_WAITS: &str = "retry.delays = ['500ms']\n";

/// The first and the last of four keys fail from their third record on.
pub fn fails(number: usize) -> bool {
    number >= 8 && matches!(number % 4, 0 | 3)
}

pub fn with_failing_keys(name: &str, partitions: i32, lines: &str) -> (Rig, Service) {
    let service = Service::start(|request| Reply::now(if fails(request.body.parse().unwrap()) { 503 } else { 200 }));
    let rig = Rig::new(name, partitions);
    configure_http(&rig, &service, lines);
    (rig, service)
}

pub fn produce(rig: &Rig, numbers: Range<usize>) {
    let partitions = rig.kafka.partitions(&rig.name);
    let records = (0..).zip(numbered(numbers.end, 4)).skip(numbers.start);
    rig.produce(records.map(|(number, record)| record.on(number % 4 % partitions)));
}

/// Returns once the commits have passed 40 records, of which 16 wait.
pub fn start_waiting(rig: &Rig) -> Nixie {
    produce(rig, 0..40);
    let nixie = rig.start();
    rig.wait_for_no_lag();
    nixie
}

pub fn fix(service: &Service) {
    service.answer(|_| Reply::now(200));
}

#[track_caller]
pub fn assert_all_ran_once_in_order(rig: &Rig, service: &Service) {
    assert_eq!(Ledger::of(service), Ledger::of_source(rig));
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
}

/// Returns the followers on the first retry topic, each with its partition there.
fn followers(rig: &Rig) -> Ledger {
    Ledger::of_records(rig.kafka.read(&rig.topic("retry.1")).into_iter().filter(|copy| copy.header(ATTEMPTS) == "0"))
}

#[test]
fn followers_wait_on_kafka_behind_the_commit_and_a_clean_restart_repeats_nothing() {
    let (rig, service) = with_failing_keys("followers", 2, "");
    start_waiting(&rig).stop();
    assert_eq!(Ledger::of(&service), Ledger::of_source(&rig).only(|number| !fails(number)));
    assert_eq!(followers(&rig), Ledger::of_source(&rig).only(|number| number >= 12 && fails(number)));
    assert!(service.requests().iter().all(|call| call.status == 200 || ["8", "11"].contains(&&*call.body)));

    // These come after the restart, and must not pass the records that wait.
    produce(&rig, 40..48);
    fix(&service);
    rig.catch_up();
    assert_all_ran_once_in_order(&rig, &service);
    assert!(rig.kafka.commits("followers", "followers.retry.1", 2).iter().all(|(offset, _)| *offset == -1));
}

#[test]
fn a_kill_while_they_wait_or_while_they_run_passes_none_over() {
    let lines = format!("{STEADY_WAITS}[kafka.properties]\n'group.instance.id' = 'one'");
    let (rig, service) = with_failing_keys("killed-waiting", 2, &lines);
    drop(start_waiting(&rig));

    service.answer(|request| if request.body == "24" { Reply::never() } else { Reply::now(200) });
    let nixie = rig.start();
    wait_until("half of a key's queue", || service.requests().iter().any(|call| call.body == "24"));
    drop(nixie);

    fix(&service);
    rig.catch_up();
    assert_eq!(Ledger::of(&service).without_repeats(), Ledger::of_source(&rig));
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
}

#[test]
fn they_move_to_a_second_instance_with_their_partition() {
    let lines = format!("{STEADY_WAITS}[kafka.properties]\n'heartbeat.interval.ms' = 200");
    let (rig, service) = with_failing_keys("moved-waiting", 2, &lines);
    let mut fleet = [start_waiting(&rig), rig.start()];
    fleet.iter_mut().for_each(|nixie| nixie.expect_metric("nixie_waiting_records", &[], 8));
    fix(&service);
    fleet.iter_mut().for_each(|nixie| nixie.expect_metric("nixie_waiting_records", &[], 0));
    assert_all_ran_once_in_order(&rig, &service);
}

#[test]
fn status_lag_and_metrics_count_them_also_with_no_instance_running() {
    let (rig, _service) = with_failing_keys("counted-waiting", 2, &format!("{STEADY_WAITS}rate_limit = 1000"));
    let mut nixie = start_waiting(&rig);
    nixie.expect_metric("nixie_waiting_records", &[], 16);
    nixie.expect_metric("nixie_failing_records", &[], 2);
    nixie.wait_for_metric("nixie_oldest_failure_age_seconds", &[], |age| age >= 1.0);
    nixie.expect_metric("nixie_lag_records", &[("topic", "counted-waiting")], 0);
    nixie.expect_metric("nixie_lag_records", &[("topic", "counted-waiting.retry.1")], 16);
    nixie.expect_metric("nixie_concurrency_limit", &[], 64);
    nixie.expect_metric("nixie_rate_limit", &[], 1000);

    let counts = |status: &Value| json!([status["lag"], status["waiting"]["records"], status["waiting"]["failing"]]);
    let status = rig.wait_for_status("the counts", |status| counts(status) == json!([16, 16, 2]));
    assert!(status["waiting"]["oldest_failure_at"].is_i64(), "{status}");
    assert_eq!(status["instances"][0]["waiting"], status["waiting"]);
    assert_eq!(status["instances"][0]["limits"], json!({ "concurrency": 64, "rate": 1000.0 }));
    assert_has(&rig.run(&["status"], 0).stdout, &["Waiting: 16 records, 2 of them failing", "nixie retry list"]);

    nixie.stop();
    assert_eq!(counts(&rig.ask(&["status"])[0]), json!([16, 16, null]));
    assert_has(&rig.run(&["status"], 0).stdout, &["0 instances, lag 16", "Waiting: 16 records;"]);
}

#[test]
fn until_caught_up_waits_for_them() {
    let (rig, service) = with_failing_keys("catching-up", 1, STEADY_WAITS);
    produce(&rig, 0..40);
    let mut nixie = rig.spawn(&["run", "--until-caught-up"]);
    rig.wait_for_no_lag();
    let calls = service.count();
    wait_until("more retries", || {
        assert!(!nixie.has_ended(), "it ended while records waited");
        service.count() > calls + 4
    });
    fix(&service);
    nixie.wait().expect_status(0);
    assert_all_ran_once_in_order(&rig, &service);
}

#[test]
fn a_redriven_record_joins_the_end_of_its_keys_queue() {
    let (rig, service) = with_failing_keys("redriven-last", 1, STEADY_WAITS);
    service.answer(|request| match request.body.parse().unwrap() {
        0 => Reply::now(422),
        number => Reply::now(if fails(number) { 503 } else { 200 }),
    });
    let mut nixie = start_waiting(&rig);
    rig.run(&words("dlt redrive --to route --execute"), 0);
    nixie.expect_metric("nixie_waiting_records", &[], 17);
    produce(&rig, 40..44);
    nixie.expect_metric("nixie_waiting_records", &[], 19);
    fix(&service);
    nixie.expect_metric("nixie_waiting_records", &[], 0);

    let mut records = rig.kafka.read(&rig.name);
    records[..40].rotate_left(1);
    assert_eq!(Ledger::of(&service), Ledger::of_records(records));
}

#[test]
fn source_partitions_share_a_partition_of_a_smaller_retry_topic() {
    let (rig, service) = with_failing_keys("narrow", 4, STEADY_WAITS);
    rig.kafka.create("narrow.retry.1", 3, &[]);
    start_waiting(&rig).stop();
    assert_eq!(rig.kafka.ends("narrow.retry.1")[1..], [0, 0]);
    assert_eq!(rig.ask(&["status"])[0]["lag"], 16);
    fix(&service);
    rig.catch_up();
    assert_all_ran_once_in_order(&rig, &service);
}

#[test]
fn a_partition_that_the_source_gains_has_its_records_wait_too() {
    let lines = format!("{STEADY_WAITS}[kafka.properties]\n'topic.metadata.refresh.interval.ms' = 500");
    let (rig, service) = with_failing_keys("growing", 2, &lines);
    let mut nixie = start_waiting(&rig);
    rig.kafka.grow("growing", 4);
    produce(&rig, 40..60);
    rig.wait_for_no_lag();
    nixie.expect_metric("nixie_lag_records", &[("topic", "growing.retry.1")], 26);
    nixie.stop();
    fix(&service);
    rig.catch_up();
    assert_all_ran_once_in_order(&rig, &service);
}
