//! Rebalances and shutdowns.

use nixie_tests::{Broker, Reply, Rig, Service, wait_until};

use crate::*;

fn joining_and_leaving_loses_and_repeats_nothing(name: &str, property: &str) {
    let (rig, service) = (Rig::new(name, 4), Service::start(|_| Reply::after(5, 200)));
    configure_http(&rig, &service, &format!("rate_limit = 100\nretry.delays = []\n[kafka.properties]\n{property}"));
    rig.produce(numbered(6000, 100));
    let mut first = rig.start();
    for round in 0..3 {
        let (second, calls) = (rig.start(), service.count());
        wait_until("both to work", || service.count() > calls + 50);
        second.stop();
        first.wait_for_nth_log("partitions assigned", round + 1);
    }
    assert!(service.count() < 6000, "the backlog ran out before the rebalances did");
    first.stop();
    configure_http(&rig, &service, &format!("retry.delays = []\n[kafka.properties]\n{property}"));
    rig.catch_up();
    assert_eq!(sorted_numbers(service.accepted()), Vec::from_iter(0..6000));
}

#[test]
fn instances_come_and_go_under_the_classic_protocol() {
    joining_and_leaving_loses_and_repeats_nothing("classic", "'heartbeat.interval.ms' = 200");
}

#[test]
fn instances_come_and_go_under_the_consumer_protocol() {
    joining_and_leaving_loses_and_repeats_nothing("kip-848", "'group.protocol' = 'consumer'");
}

#[test]
fn an_instance_that_joins_later_gets_its_share_of_the_source_and_of_the_retry_topics() {
    for (name, property) in
        [("share-classic", "'heartbeat.interval.ms' = 200"), ("share-848", "'group.protocol' = 'consumer'")]
    {
        let rig = Rig::new(name, 6);
        rig.configure_probe(&format!("[kafka.properties]\n{property}"));
        let mut fleet = Vec::new();
        for count in 1..=3 {
            fleet.push(rig.start());
            rig.wait_for_status("equal shares", |status| {
                let shares = status["instances"].as_array().unwrap().iter().map(|instance| {
                    let topics = column(instance["partitions"].as_array().unwrap(), "topic");
                    (topics.iter().filter(|topic| *topic == name).count(), topics.len())
                });
                Vec::from_iter(shares) == vec![(6 / count, 18 / count); count] && status["silent_members"] == 0
            });
        }
        fleet.into_iter().for_each(|nixie| drop(nixie.stop()));
    }
}

#[test]
fn a_frozen_owner_that_wakes_undoes_no_commit() {
    let (rig, service) = (
        Rig::new("frozen", 1),
        Service::start(|request| Reply::after(if request.body == "5" { 3000 } else { 0 }, 200)),
    );
    let lines = "ordering = 'partition'\nprocessor.timeout = '1h'\n[kafka.properties]\n'session.timeout.ms' = 6000\n'heartbeat.interval.ms' = 200";
    configure_http(&rig, &service, lines);
    rig.produce(numbered(20, 1));
    let mut stale = rig.start();
    wait_until("the slow call", || service.count() >= 6);
    stale.signal("STOP");
    rig.catch_up();
    assert_eq!(rig.commits(), [20]);

    stale.signal("CONT");
    stale.wait_for_log("partitions lost");
    stale.wait_for_nth_log("partitions assigned", 1);
    stale.stop();
    assert_eq!(rig.commits(), [20]);
}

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
