//! The first release read its retry topics with a second member of the group, and tracked them by commits.

use std::time::Duration;

use nixie_tests::{Record, Reply, Rig, Service, free_addresses, wait_until, web};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::*;

/// Returns the copy that the first release made of the source's record at `offset`, which has long been due.
fn old_copy(rig: &Rig, topic: &str, offset: usize) -> Record {
    let offset = offset.to_string();
    let block = [
        ("kafka_dlt-original-topic", &*rig.name),
        ("kafka_dlt-original-partition", "0"),
        ("kafka_dlt-original-offset", &offset),
        ("kafka_dlt-original-consumer-group", &rig.name),
        (ERROR_TYPE, "http.503"),
        (ATTEMPTS, "3"),
        ("x-first-failure-at", "1700000001000"),
        (CLASS, "transient"),
        ("x-retry-due-at", "1700000009000"),
    ];
    let opening = format!("version=1,kind=retry,topic={topic},count={}", block.len());
    let record = Record::keyed("key-0", &*offset).with_header("x-nixie", opening);
    block.into_iter().fold(record, |record, (name, value)| record.with_header(name, value))
}

#[test]
fn what_the_first_release_left_on_retry_topics_runs_once_and_before_the_source() {
    let (rig, service) = (Rig::new("upgraded", 1), Service::start(|_| Reply::now(200)));
    configure_http(&rig, &service, "");
    rig.produce(numbered(6, 1));
    rig.kafka.commit("upgraded", "upgraded", 5, "");
    let [first, second] = ["upgraded.retry.1", "upgraded.retry.2"];
    [first, second].into_iter().for_each(|topic| rig.kafka.create(topic, 2, &[]));
    // That release placed a copy by its key, and not by its source partition.
    rig.kafka.produce(second, [old_copy(&rig, second, 0).on(1)]);
    rig.kafka.produce(first, (1..5).map(|offset| old_copy(&rig, first, offset).on(0)));
    // It had finished the first and the third of these.
    rig.kafka.commit("upgraded", first, 1, "nixie1:1:AQE");

    rig.catch_up();
    let calls =
        || Vec::from_iter(service.requests().iter().map(|it| format!("{} {}", it.body, it.header("nixie-attempt"))));
    let wanted = ["0 4", "2 4", "4 4", "5 1"];
    assert_eq!(calls(), wanted);

    // A reset makes the next owner search the retry topics again.
    reset_offset(&rig, 6);
    rig.catch_up();
    assert_eq!(calls(), wanted);
}

#[test]
fn a_new_instance_says_so_and_waits_while_one_of_the_first_release_is_in_the_group() {
    let [admin] = free_addresses();
    let rig = Rig::new("mixed", 1).with_variable("NIXIE_ADMIN__LISTEN", &admin);
    rig.configure_probe("");
    rig.run(&["topics", "--create"], 0);
    rig.produce_values(["ok"]);
    let old: BaseConsumer =
        rig.kafka.config(&[("group.id", "mixed"), ("client.id", "nixie.retries")]).create().unwrap();
    old.subscribe(&["mixed.retry.1"]).unwrap();
    wait_until("the old member to join", || {
        old.poll(Duration::from_millis(50));
        old.assignment().unwrap().count() > 0
    });

    let mut nixie = rig.spawn(&["run"]);
    assert_has(&nixie.wait_for_log("an earlier release is in the group"), &["stop all instances of that release"]);
    assert!(column(&rig.ask(&["check"]), "code").contains(&"earlier-release".into()));
    assert_eq!((web::get(&admin, "/readyz", &[]).unwrap().0, rig.commits()), (503, vec![-1]));
    drop(old);
    rig.expect("out", 1);
}
