//! Rebalances, and owners that are stale.

use std::time::Duration;

use nixie_tests::{Record, Reply, Rig, Service, wait_until};

use crate::*;

fn joining_and_leaving_loses_and_repeats_nothing(name: &str, property: &str) {
    let (rig, service) = (Rig::new(name, 4), Service::start(|_| Reply::after(5, 200)));
    configure_http(&rig, &service, &format!("rate_limit = 100\nretry.delays = []\n[kafka.properties]\n{property}"));
    rig.produce(numbered(20_000, 100));
    let mut first = rig.start();
    for round in 0..10 {
        let (second, calls) = (rig.start(), service.count());
        wait_until("both to work", || service.count() > calls + 50);
        second.stop();
        first.wait_for_nth_log("partitions assigned", round + 1);
    }
    assert!(service.count() < 20_000, "the backlog ran out before the rebalances did");
    first.stop();
    configure_http(&rig, &service, &format!("retry.delays = []\n[kafka.properties]\n{property}"));
    rig.catch_up();
    assert_eq!(sorted_numbers(service.accepted()), Vec::from_iter(0..20_000));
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
fn a_static_member_restarts_without_a_rebalance_and_repeats_nothing() {
    for (name, property) in
        [("static-classic", "'heartbeat.interval.ms' = 200"), ("static-848", "'group.protocol' = 'consumer'")]
    {
        let (rig, service) = (Rig::new(name, 4), Service::start(|_| Reply::after(5, 200)));
        let lines = format!("retry.delays = []\n[kafka.properties]\n'group.instance.id' = '${{ID}}'\n{property}");
        configure_http(&rig, &service, &format!("rate_limit = 200\n{lines}"));
        let start = |id| {
            let mut nixie = rig.spawn_with(&[("ID", id)], &["run"]);
            nixie.wait_for_log("partitions assigned");
            nixie
        };
        let (stays, mut restarts) = (start("stays"), start("restarts"));
        let revokes = || stays.log().matches("partitions revoked").count();
        let before = revokes();
        for round in 1..=3 {
            rig.produce(numbered(300 * round, 100).skip(300 * (round - 1)));
            wait_until("some calls", || service.count() > 300 * round - 200);
            restarts.stop();
            restarts = start("restarts");
        }
        rig.wait_for_no_lag();
        assert_eq!((sorted_numbers(service.accepted()), revokes(), before), (Vec::from_iter(0..900), 1, 1), "{name}");
    }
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
fn a_frozen_owner_that_wakes_starts_no_call_and_undoes_no_commit() {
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
    assert_eq!((rig.commits(), service.accepted().last().unwrap().as_str()), (vec![20], "19"));
    assert_eq!(service.accepted().iter().filter(|body| *body == "6").count(), 1);
}

#[test]
fn a_call_that_times_out_while_the_process_stands_still_spends_no_attempt() {
    let (rig, service) = (Rig::new("stood-still", 1), Service::start(|_| Reply::never()));
    configure_http(&rig, &service, "processor.timeout = '3s'\non.transient = { attempts = 1 }");
    rig.produce_values(["one"]);
    let nixie = rig.start();
    wait_until("the call", || service.count() == 1);
    nixie.signal("STOP");
    service.answer(|_| Reply::now(200));
    std::thread::sleep(Duration::from_secs(4));
    nixie.signal("CONT");
    rig.wait_for_no_lag();
    assert_has(&nixie.stop().stderr, &["the process stood still"]);
    assert_eq!((service.requests()[1].header("nixie-attempt"), rig.kafka.count("stood-still.retry.1")), ("1", 0));
}

#[test]
fn a_letter_that_is_being_written_when_its_partition_moves_is_parked_by_the_next_owner_alone() {
    let rig = Rig::new("moved-letter", 2);
    rig.kafka.create("moved-letter.DLT", 1, &[("max.message.bytes", "100")]);
    rig.configure_probe(&format!("{AT_ONCE}retry.delays = []\n[kafka.properties]\n'heartbeat.interval.ms' = 200"));
    rig.produce([0, 1].map(|partition| Record::new(format!("fail {partition}")).on(partition)));
    let mut first = rig.start();
    first.wait_for_nth_log("partition is blocked", 1);
    let mut second = rig.start();
    second.wait_for_log("partition is blocked");
    assert_eq!(rig.commits(), [0, 0]);
    rig.kafka.alter("moved-letter.DLT", "max.message.bytes", "1000000");
    rig.wait_for_no_lag();
    [first, second].into_iter().for_each(|nixie| drop(nixie.stop()));
    assert_eq!(summary(&rig.expect("DLT", 2), &[ATTEMPTS]), ["fail 0: 1", "fail 1: 1"]);
}
