//! Records that wait on a retry topic.

use nixie_tests::{Record, Reply, Rig, Service, wait_until};

use crate::*;

/// It sends each record straight to a retry topic, and then takes it.
fn once_busy() -> Service {
    Service::start(|request| match request.header("nixie-attempt") {
        "1" => Reply { header: Some(("retry-after", "3600".into())), ..Reply::now(503) },
        _ => Reply::now(200),
    })
}

#[test]
fn more_records_than_memory_holds_run_when_they_are_due_also_after_their_partition_has_moved() {
    let (rig, service) = (Rig::new("paused-retries", 2), once_busy());
    let lines = "max_pending = '1MiB'\nbreaker.failures = 10000\nretry = { delays = ['15s'], give_up_after = '0s' }
                 [kafka.properties]\n'heartbeat.interval.ms' = 200";
    configure_http(&rig, &service, lines);
    let values = (0..400).map(|number| Record::keyed(number.to_string(), format!("{number} {}", "x".repeat(10_000))));
    rig.produce(values);
    let mut first = rig.start();
    rig.expect("retry.1", 400);
    rig.wait_for_no_lag();
    // Four times `max_pending` waits. One of the partitions leaves and comes back.
    rig.start().stop();
    first.wait_for_nth_log("partitions assigned", 1);

    wait_until("every retry", || service.accepted().len() >= 400);
    let numbers = service.accepted().into_iter().map(|body| body.split(' ').next().unwrap().to_owned());
    assert_eq!(sorted_numbers(numbers), Vec::from_iter(0..400));
}

#[test]
fn a_record_that_is_due_in_a_century_waits_no_longer_than_its_topics_delay() {
    let (rig, service) = (Rig::new("century", 1), Service::start(|_| Reply::now(503)));
    configure_http(&rig, &service, "on.transient.attempts = 1\nretry.delays = ['1h']");
    rig.produce_values(["100"]);
    let nixie = rig.start();
    let retry = in_first_format(rig.expect("retry.1", 1).remove(0));
    nixie.stop();
    service.answer(|_| Reply::now(200));
    let due = |number: usize, at: i64| {
        let mut retry = Record { value: Some(number.to_string().into()), ..retry.clone() };
        retry.headers.iter_mut().find(|(name, _)| name == b"x-retry-due-at").unwrap().1 = Some(at.to_string().into());
        retry
    };
    let far = [due(101, 4_900_000_000_000), due(102, i64::MAX), due(103, i64::MIN)];
    rig.kafka.produce("century.retry.1", far.into_iter().chain((0..100).map(|number| due(number, 0))));
    reset_offset(&rig, 1);

    let nixie = rig.start();
    wait_until("those that are due", || service.accepted().len() == 101);
    nixie.stop();
    assert_eq!(sorted_numbers(service.accepted()), Vec::from_iter((0..100).chain([103])));
    configure_http(&rig, &service, "retry.delays = ['1s']");
    rig.catch_up();
    assert_eq!(sorted_numbers(service.accepted()), Vec::from_iter(0..104));
}

#[test]
fn a_retry_after_outlasts_a_restart_with_shorter_delays() {
    let (rig, service) = (Rig::new("asked-wait", 1), once_busy());
    configure_http(&rig, &service, "retry.delays = ['1h']");
    rig.produce_values(["waits"]);
    let nixie = rig.start();
    rig.wait_for_no_lag();
    nixie.stop();

    service.answer(|_| Reply::now(200));
    configure_http(&rig, &service, "retry = { backoff = '1ms', max_backoff = '1ms', delays = ['1ms'] }");
    let mut nixie = rig.start();
    rig.produce_values(["passes"]);
    rig.wait_for_no_lag();
    nixie.expect_metric("nixie_waiting_records", &[], 1);
    nixie.stop();
    assert_eq!(service.accepted(), ["passes"]);
}

#[test]
fn two_groups_share_a_retry_topic_and_each_sees_only_its_own() {
    let rig = Rig::new("shared", 1);
    let flaky = Service::start(|request| Reply::now(if request.header("nixie-attempt") == "1" { 403 } else { 200 }));
    let healthy = Service::start(|_| Reply::now(200));
    let route = |name, service: &Service| {
        format!(
            "[routes.{name}]\ntopics = ['shared']\nretry.delays = ['50ms']\n{}",
            Service::processor(&service.origin)
        )
    };
    rig.configure_whole(&(route("shared", &flaky) + &route("shared-other", &healthy)));
    rig.produce_values(["one"]);
    rig.catch_up();
    // With no pointer in its commit, the other group searches the retry topic, and finds a record to pass over.
    rig.kafka.produce("shared.retry.1", [in_first_format(rig.expect("retry.1", 1).remove(0))]);
    rig.kafka.commit("shared-other", "shared", 1, "");
    rig.catch_up();
    assert_eq!((flaky.count(), healthy.count()), (2, 1));
}

#[test]
fn a_retry_topic_dropped_from_the_ladder_is_drained() {
    let rig = Rig::new("ladder", 1);
    let service = Service::start(|_| Reply { header: Some(("retry-after", "3600".into())), ..Reply::now(503) });
    configure_http(&rig, &service, "retry.delays = ['50ms', '100ms', '1h']");
    rig.produce(numbered(5, 5));
    let nixie = rig.start();
    rig.expect("retry.3", 5);
    nixie.stop();

    service.answer(|_| Reply::now(200));
    // The wait that the service asked for is cut to the longest that the config now allows.
    let lines = "retry = { backoff = '10ms', max_backoff = '10ms', delays = ['50ms', '100ms'], give_up_after = '0s' }";
    configure_http(&rig, &service, lines);
    rig.catch_up();
    assert_eq!(sorted_numbers(service.accepted()), [0, 1, 2, 3, 4]);
}
