//! An outage is never blamed on records.

use std::time::Duration;

use nixie_tests::{Record, Reply, Rig, Service, free_addresses, wait_until};

use crate::*;

const SHORT_LADDER: &str =
    "retry = { backoff = '5ms', delays = ['50ms', '100ms'], give_up_after = '200ms' }\nbreaker.probe = '10ms'\n";

/// Some record has been round the last retry topic many times, so `give_up_after` is long past.
fn wait_beyond_the_ladder(rig: &Rig) {
    let has_gone_round = |record: &Record| record.header(ATTEMPTS).parse::<u32>().unwrap() >= 10;
    wait_until("the ladder to run out", || rig.kafka.read(&rig.topic("retry.2")).iter().any(has_gone_round));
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
    nixie.wait_for_log("breaker is open");
    wait_beyond_the_ladder(&rig);
    assert_eq!(rig.kafka.read(&rig.topic("retry.1"))[0].header(ERROR_TYPE), "http.connect");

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
    let nixie = rig.start();
    wait_until("the retries", || rig.kafka.count(&rig.topic("retry.2")) > 0);
    nixie.stop();
    let nixie = rig.start();
    wait_beyond_the_ladder(&rig);
    nixie.stop();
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
    wait_beyond_the_ladder(&rig);
    nixie.stop();
    service.answer(|_| Reply::now(200));
    configure_http(&rig, &service, SHORT_LADDER);
    assert_all_processed(&rig, &service, 2);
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
    let lines = "retry = { backoff = '9s', max_backoff = '9s', jitter = 0, delays = ['9s'] }
                 [kafka.properties]\n'max.poll.interval.ms' = 6000\n'session.timeout.ms' = 6000\n'heartbeat.interval.ms' = 500";
    configure_http(&rig, &service, lines);
    rig.produce_values(["503", "403"]);
    let log = rig.catch_up().stderr;

    assert_no_rebalance(&log);
    for status in ["503", "403"] {
        let times: Vec<_> =
            service.requests().iter().filter(|request| request.body == status).map(|request| request.at).collect();
        assert!(times.len() == 2 && times[1] - times[0] >= Duration::from_millis(8990), "{status} ran early");
    }
}
