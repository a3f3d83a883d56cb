//! An outage is never blamed on records.

use std::time::Duration;

use nixie_tests::{Nixie, Record, Reply, Rig, Service, free_addresses, wait_until};

use crate::ledger::Ledger;
use crate::*;

const SHORT_LADDER: &str =
    "retry = { backoff = '5ms', delays = ['50ms', '100ms'], give_up_after = '200ms' }\nbreaker.probe = '10ms'\n";

/// Some record has been round the last retry topic many times, so `give_up_after` is long past.
fn wait_beyond_the_ladder(rig: &Rig) {
    let has_gone_round = |record: &Record| record.header(ATTEMPTS).parse::<u32>().unwrap() >= 10;
    wait_until("the ladder to run out", || rig.kafka.read(&rig.topic("retry.2")).iter().any(has_gone_round));
}

/// Probes are at least 10 ms apart, so that many more failures take longer than the delays and `give_up_after`.
fn wait_for_probes(nixie: &mut Nixie, error_type: &str, records: u32) {
    nixie.wait_for_log("breaker is open");
    let enough = f64::from(records + 200);
    nixie.wait_for_metric("nixie_failures_total", &[("error_type", error_type)], |failures| failures > enough);
}

fn assert_all_processed(rig: &Rig, service: &Service, count: usize) {
    rig.catch_up();
    assert_eq!(sorted_numbers(service.accepted()), Vec::from_iter(0..count));
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
}

#[test]
fn a_service_that_is_down_for_longer_than_the_ladder_parks_nothing() {
    let (rig, [address]) = (Rig::new("down", 3), free_addresses());
    rig.configure(&(Service::processor(&format!("http://{address}")) + SHORT_LADDER));
    rig.produce(numbered(60, 60));
    let mut nixie = rig.start();
    wait_for_probes(&mut nixie, "http.connect", 60);

    let service = Service::start_at(&address, |_| Reply::now(200));
    nixie.wait_for_log("trouble is over");
    nixie.stop();
    assert_all_processed(&rig, &service, 60);
}

#[test]
fn an_outage_in_the_midst_of_traffic_and_across_a_restart_parks_nothing() {
    let (rig, mut calls) = (Rig::new("midst", 3), 0);
    let service = Service::start(move |_| {
        calls += 1;
        Reply::now(if calls <= 1000 { 200 } else { 503 })
    });
    configure_http(&rig, &service, SHORT_LADDER);
    rig.produce(numbered(1080, 1080));
    for _ in 0..2 {
        let mut nixie = rig.start();
        wait_for_probes(&mut nixie, "http.503", 80);
        nixie.stop();
    }
    service.answer(|_| Reply::now(200));
    assert_all_processed(&rig, &service, 1080);
}

#[test]
fn a_service_that_hangs_with_hardly_any_traffic_parks_nothing() {
    let (rig, service) = (
        Rig::new("hangs", 1),
        Service::start(|request| if request.body == "0" { Reply::now(200) } else { Reply::never() }),
    );
    configure_http(&rig, &service, &format!("{SHORT_LADDER}processor.timeout = '400ms'"));
    rig.produce(numbered(2, 1));
    let nixie = rig.start();
    wait_until("more timeouts than the ladder has steps", || service.count() > 8);
    nixie.stop();
    assert!(service.requests().iter().all(|request| request.header("nixie-attempt") == "1"));
    service.answer(|_| Reply::now(200));
    configure_http(&rig, &service, SHORT_LADDER);
    assert_all_processed(&rig, &service, 2);
}

#[test]
fn a_service_that_fails_with_too_few_keys_to_open_the_breaker_parks_nothing() {
    let rig = Rig::new("few-keys", 1);
    let service = Service::start(|request| Reply::now(if request.body == "0" { 200 } else { 503 }));
    configure_http(&rig, &service, SHORT_LADDER);
    rig.produce(numbered(2, 1));
    let nixie = rig.start();
    wait_beyond_the_ladder(&rig);
    nixie.stop();
    service.answer(|_| Reply::now(200));
    assert_all_processed(&rig, &service, 2);
}

/// The service at `origin` fails until `recover` is called.
fn keeps_order_and_parks_nothing(rig: &Rig, origin: &str, recover: impl FnOnce() -> Service) {
    let group = configure_starter(rig, origin);
    rig.produce(numbered(200, 40));
    let mut nixie = rig.start();
    nixie.wait_for_log("breaker is open");
    // By then the attempts in place would have been used up several times.
    nixie.wait_for_metric("nixie_oldest_failure_age_seconds", &[], |age| age >= 3.0);
    let service = recover();
    rig.wait_for_group(&group);
    nixie.expect_metric("nixie_waiting_records", &[], 0);
    nixie.stop();
    assert_eq!(Ledger::of(&service), Ledger::of_source(rig));
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
}

fn keeps_order_and_parks_nothing_through(status: u16) {
    let (rig, mut calls) = (Rig::new(&format!("outage-{status}"), 2), 0);
    let service = Service::start(move |_| {
        calls += 1;
        Reply::now(if calls <= 50 { 200 } else { status })
    });
    keeps_order_and_parks_nothing(&rig, &service.origin.clone(), || {
        service.answer(|_| Reply::now(200));
        service
    });
}

#[test]
fn the_starter_config_keeps_order_and_parks_nothing_through_503s() {
    keeps_order_and_parks_nothing_through(503);
}

#[test]
fn the_starter_config_keeps_order_and_parks_nothing_through_401s() {
    keeps_order_and_parks_nothing_through(401);
}

#[test]
fn the_starter_config_keeps_order_and_parks_nothing_through_429s() {
    keeps_order_and_parks_nothing_through(429);
}

#[test]
fn the_starter_config_keeps_order_and_parks_nothing_through_refused_connections() {
    let (rig, [address]) = (Rig::new("outage-refused", 2), free_addresses());
    let recover = || Service::start_at(&address, |_| Reply::now(200));
    keeps_order_and_parks_nothing(&rig, &format!("http://{address}"), recover);
}

#[test]
fn with_no_retry_topics_a_failing_head_is_reported_and_kept() {
    let (rig, service) = (Rig::new("head", 1), Service::start(|_| Reply::now(503)));
    configure_http(
        &rig,
        &service,
        "ordering = 'partition'\nretry = { backoff = '5ms', max_backoff = '20ms', give_up_after = '0s' }",
    );
    rig.produce(numbered(3, 3));
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("keeps failing in place"), &["head:0:0"]);
    service.answer(|_| Reply::now(200));
    rig.wait_for_no_lag();
    assert_eq!(service.accepted(), ["0", "1", "2"]);
}

#[test]
fn a_wait_longer_than_the_poll_interval_causes_no_rebalance() {
    let rig = Rig::new("long-wait", 1);
    let service = Service::start(|request| match request.header("nixie-attempt") {
        "1" => Reply::now(request.body.parse().unwrap()),
        _ => Reply::now(200),
    });
    // One record waits in place, and the other on a retry topic.
    let lines = "on.rejected.retry_topics = true
                 retry = { backoff = '9s', max_backoff = '9s', jitter = 0, delays = ['9s'] }
                 [kafka.properties]\n'max.poll.interval.ms' = 6000\n'session.timeout.ms' = 6000\n'heartbeat.interval.ms' = 500";
    configure_http(&rig, &service, lines);
    rig.produce_values(["503", "422"]);
    let log = rig.catch_up().stderr;

    assert_no_rebalance(&log);
    assert_eq!(rig.expect("retry.1", 1)[0].text(), "422");
    for status in ["503", "422"] {
        let times: Vec<_> =
            service.requests().iter().filter(|request| request.body == status).map(|request| request.at).collect();
        assert!(times.len() == 2 && times[1] - times[0] >= Duration::from_millis(8990), "{status} ran early");
    }
}
