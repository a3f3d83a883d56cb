//! A process that is told to stop does, whatever has become of Kafka.

use std::time::Duration;

use nixie_tests::{Broker, Reply, Rig, Service, wait_until};

use crate::*;

#[test]
fn sigterm_lets_calls_finish_and_spends_no_attempt() {
    let (rig, service) =
        (Rig::new("sigterm", 1), Service::start(|request| Reply::after(3000, request.body.parse().unwrap())));
    configure_http(&rig, &service, "processor.timeout = '1m'");
    rig.produce_values(["200", "404"]);
    let nixie = rig.start();
    wait_until("both calls", || service.count() == 2);
    nixie.stop();
    assert_eq!((rig.commits(), rig.kafka.count("sigterm.DLT")), (vec![1], 0));

    service.answer(|_| Reply::now(404));
    rig.catch_up();
    assert_eq!(summary(&rig.expect("DLT", 1), &[ATTEMPTS]), ["404: 1"]);
}

#[test]
fn a_second_signal_stops_at_once() {
    let (rig, service) = (Rig::new("impatient", 1), Service::start(|_| Reply::never()));
    configure_http(&rig, &service, "processor.timeout = '1h'");
    rig.produce_values(["hangs"]);
    let mut nixie = rig.start();
    wait_until("the call", || service.count() == 1);
    nixie.signal("INT");
    nixie.wait_for_log("stopping");
    // Sooner, it would be taken for an echo of the first.
    std::thread::sleep(Duration::from_millis(100));
    nixie.signal("INT");
    assert_has(&nixie.wait().expect_status(1).stderr, &["stopped at once"]);
    assert!(rig.commits()[0] <= 0);
}

#[test]
fn sigterm_ends_the_process_when_the_broker_is_gone() {
    let broker = Broker::start("", &[]);
    let (rig, service) = (
        Rig::bare(&broker.address, "orphan"),
        Service::start(|request| Reply::after(3000, request.body.parse().unwrap())),
    );
    rig.kafka.create("orphan", 1, &[]);
    configure_http(&rig, &service, "processor.timeout = '1m'");
    rig.produce_values(["200", "404"]);
    let mut nixie = rig.start();
    wait_until("both calls", || service.count() == 2);
    drop(broker);
    assert_has(&nixie.wait_for_log("partition is blocked"), &["orphan:0:1", "Kafka does not answer"]);
    nixie.signal("TERM");
    assert_has(&nixie.wait().expect_status(1).stderr, &["be processed again"]);
}

#[test]
fn sigterm_ends_the_process_when_its_topics_are_deleted() {
    let (rig, service) = (Rig::new("topicless", 1), Service::start(|_| Reply::after(3000, 404)));
    configure_http(&rig, &service, "processor.timeout = '1m'");
    rig.produce_values(["one"]);
    let nixie = rig.start();
    wait_until("the call", || service.count() == 1);
    ["topicless.DLT", "topicless.retry.1", "topicless"].into_iter().for_each(|topic| rig.kafka.delete(topic));
    nixie.signal("TERM");
    let ended = nixie.wait();
    assert!(matches!(ended.status, Some(0 | 1)), "{ended:?}");
}

#[test]
fn the_last_commit_does_not_land_in_a_topic_that_is_recreated_meanwhile() {
    let (rig, service) = (Rig::new("reborn", 1), Service::start(|_| Reply::after(2000, 200)));
    configure_http(&rig, &service, "processor.timeout = '1m'");
    rig.produce_values(["old"; 3]);
    let mut nixie = rig.start();
    wait_until("the calls", || service.count() == 3);
    rig.kafka.delete("reborn");
    nixie.signal("TERM");
    nixie.wait_for_log("stopping");
    // By then the calls have ended, and their commit is being refused.
    std::thread::sleep(Duration::from_secs(3));
    rig.kafka.create("reborn", 1, &[]);
    rig.produce_values(["new"; 5]);
    nixie.wait();

    service.answer(|_| Reply::now(200));
    rig.catch_up();
    assert_eq!(service.accepted()[3..], ["new"; 5]);
}
