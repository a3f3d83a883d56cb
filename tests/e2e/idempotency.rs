//! Services that follow the Idempotency-Key draft: 409 while a request is in progress, and stored answers after it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nixie_tests::{RawService, Record, Reply, Rig, Service, http_response, wait_until};

use crate::*;

const CONFLICT_IS_HARMLESS: &str =
    "classifier = { plugin = 'builtin:rules', settings.rules = [{ error_type = 'http.409', class = 'harmless' }] }\n";

/// The first call hangs and is rolled back. The next three meet it still running.
fn slow_service() -> Service {
    let mut calls = 0;
    Service::start(move |_| {
        calls += 1;
        match calls {
            1 => Reply::never(),
            2..=4 => Reply::now(409),
            _ => Reply::now(200),
        }
    })
}

#[test]
fn a_409_after_a_timeout_is_retried_until_the_record_is_applied() {
    let (rig, service) = (Rig::new("in-progress", 1), slow_service());
    configure_http(&rig, &service, &format!("processor.timeout = '1s'\n{CONFLICT_IS_HARMLESS}"));
    rig.produce([Record::keyed("a", "payment")]);
    let mut nixie = rig.start();
    wait_until("the payment", || service.accepted() == ["payment"]);
    nixie.expect_metric("nixie_failures_total", &[("error_type", "http.in-progress"), ("class", "transient")], 3);
    assert_eq!(rig.kafka.count(&rig.topic("DLT.audit")), 0);
}

#[test]
fn a_409_after_a_crash_is_retried_until_the_record_is_applied() {
    let (rig, service) = (Rig::new("in-progress-crash", 1), slow_service());
    let member = "[kafka.properties]\n'group.instance.id' = 'one'";
    configure_http(&rig, &service, &format!("processor.timeout = '1m'\n{CONFLICT_IS_HARMLESS}{member}"));
    rig.produce([Record::keyed("a", "payment")]);
    let nixie = rig.start();
    wait_until("the first call and commit", || service.count() == 1 && rig.commits() == [0]);
    drop(nixie);
    rig.catch_up();
    assert_eq!(service.accepted(), ["payment"]);
}

#[test]
fn a_409_is_final_at_a_first_attempt_and_once_the_unanswered_one_must_have_ended() {
    let service = RawService::start(|request| match (&*request.body, request.header("nixie-attempt")) {
        ("cut", "1") => Vec::new(),
        ("gateway", "1") => http_response(504, "", ""),
        _ => http_response(409, "", "exists"),
    });
    let rig = Rig::new("conflicts", 1);
    rig.configure(&(Service::processor(&service.origin) + "retry.in_progress_timeout = '5s'"));
    rig.produce_values(["known", "cut", "gateway"]);
    rig.catch_up();
    assert_eq!(
        summary(&rig.expect("DLT", 3), &[ERROR_TYPE]),
        ["cut: http.409", "gateway: http.409", "known: http.409"]
    );
    let calls = |body| service.requests().iter().filter(|request| request.body == body).count();
    assert!(calls("known") == 1 && calls("cut") > 2 && calls("gateway") > 2, "{:?}", service.requests());
}

#[test]
fn a_redrive_keeps_the_keys_unless_it_is_told_to_give_new_ones() {
    let is_fixed = Arc::new(AtomicBool::new(false));
    let (mut stored, fixed) = (BTreeMap::new(), is_fixed.clone());
    let service = Service::start(move |request| {
        let status = if fixed.load(Relaxed) { 200 } else { 404 };
        Reply::now(*stored.entry(request.header("idempotency-key").to_owned()).or_insert(status))
    });
    let rig = Rig::new("replayed", 1);
    configure_starter(&rig, &service.origin);
    rig.produce([Record::keyed("a", "1"), Record::keyed("b", "2")]);
    let _nixie = rig.start();
    rig.expect("DLT", 2);
    is_fixed.store(true, Relaxed);

    let again = rig.run(&words("dlt redrive --to route --execute"), 0).stdout;
    assert_has(&again, &["2 parked again", "--new-idempotency-keys"]);
    let anew = rig.run(&words("dlt redrive --to route --execute --new-idempotency-keys"), 0).stdout;
    wait_until("both records", || sorted_numbers(service.accepted()) == [1, 2]);
    assert!(!anew.contains("again"), "{anew}");
}
