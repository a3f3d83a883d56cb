//! What the `dlt` commands claim and act on, when evidence has expired or the topic is not what it seems.

use std::fs::File;
use std::io::{BufRead, BufReader};

use nixie_tests::{Record, Reply, Rig, Service, wait_until};
use serde_json::{Value, json};

use crate::*;

#[test]
fn a_letter_whose_events_may_have_expired_is_sent_only_on_request() {
    let rig = Rig::new("expired-events", 1);
    rig.kafka.create(&rig.topic("DLT.audit"), 1, &[("retention.ms", "604800000")]);
    rig.configure_probe(AT_ONCE);
    rig.produce_values(["fail old"]);
    rig.catch_up();
    assert_has(
        &findings(&rig, "retention").join("\n"),
        &["`expired-events.DLT.audit` keeps records for 7days", "would seem open again"],
    );
    rig.run(&words("dlt discard --reason fraud --execute"), 0);
    rig.kafka.delete_below(&rig.topic("DLT.audit"), 2);
    rig.produce_values(["fail later"]);
    rig.catch_up();
    rig.run(&words("dlt discard --reason test --error-type later --execute"), 0);
    rig.produce_values(["fail new"]);
    rig.catch_up();

    let ended = rig.run(&words("dlt redrive --to-topic expired-events.out --execute"), 1);
    assert_has(&ended.stdout, &["expired-events.DLT:0:0", "may have been discarded", "--unaudited", "1 left out"]);
    assert_eq!(rig.expect("out", 1)[0].text(), "fail new");
    rig.run(&words("dlt redrive --to-topic expired-events.out --execute --unaudited"), 0);
    rig.expect("out", 2);
}

#[test]
fn a_quarantined_letter_outlives_its_first_chunks_and_check_warns_of_a_short_overflow_topic() {
    let rig = Rig::new("kept-chunks", 1);
    rig.kafka.create(&rig.topic("DLT"), 1, &[("max.message.bytes", "10000"), ("retention.ms", "-1")]);
    rig.configure_probe("");
    let large = Record::keyed("k", [b"scramble ", &*noise(700_000)].concat());
    rig.produce([large.clone()]);
    rig.catch_up();
    assert_has(&findings(&rig, "retention").join("\n"), &["kept-chunks.DLT.overflow", "lose their values", "to -1"]);

    let chunks = rig.kafka.count(&rig.topic("DLT.overflow"));
    rig.run(&words("dlt quarantine --reason later --execute"), 0);
    rig.kafka.delete_below(&rig.topic("DLT.overflow"), chunks);
    rig.kafka.delete_below(&rig.topic("DLT"), 1);
    rig.run(&words("dlt redrive --state quarantined --to-topic kept-chunks.out --execute"), 0);
    assert!(rig.expect("out", 1)[0].original() == large);
}

#[test]
fn an_action_on_a_waiting_record_or_to_one_of_nixies_own_topics_is_refused() {
    let rig = Rig::new("no-letters", 1);
    rig.configure_probe(ONE_HOP);
    rig.produce_values(["odd"]);
    rig.catch_up();
    for action in ["discard --reason x", "redrive --to source"] {
        let ended = rig.run(&words(&format!("dlt {action} --topic no-letters.retry.1 --execute")), 1);
        assert_has(&ended.stderr, &["is no dead letter", "nixie retry give-up"]);
    }
    for suffix in ["", ".DLT.audit", ".DLT.overflow", ".retry.1", ".nixie", ".checkpoints"] {
        let ended = rig.run(&words(&format!("dlt quarantine --reason x --execute --to-topic no-letters{suffix}")), 1);
        assert_has(&ended.stderr, &["name another with --to-topic"]);
    }
    for suffix in [".DLT.overflow", ".retry.1", ".nixie", ".checkpoints"] {
        let ended = rig.run(&words(&format!("dlt redrive --execute --to-topic no-letters{suffix}")), 1);
        assert_has(&ended.stderr, &["name another with --to-topic"]);
    }
    assert_eq!(rig.kafka.count(&rig.topic("DLT.audit")), 0);
}

#[test]
fn a_redriven_record_is_pending_until_it_has_run_and_while_it_waits() {
    let (rig, service) = (Rig::new("pending", 1), Service::start(|_| Reply::now(422)));
    configure_http(&rig, &service, "on.transient.attempts = 1\nretry.delays = ['1h']");
    rig.produce(["good", "waits", "bad", "by route"].map(|value| Record::keyed(value, value)));
    rig.catch_up();
    rig.run(&["dlt", "redrive", "--to", "route", "--key", "by route", "--execute"], 0);
    rig.run(&words("dlt redrive --to source --execute"), 0);
    let redrives = || rig.ask(&words("dlt stats")).remove(0)["redrives"].take();
    assert_eq!(
        redrives(),
        json!({ "redriven": 4, "parked_again": 0, "skipped": 0, "pending": 4, "success_rate": null })
    );
    assert_has(&rig.run(&words("dlt stats"), 0).stdout, &["not known yet", "4 are pending"]);

    service.answer(|request| {
        Reply::now([("waits", 500), ("bad", 422)].iter().find(|it| it.0 == request.body).map_or(200, |it| it.1))
    });
    let _nixie = rig.start();
    rig.wait_for_no_lag();
    wait_until("the results", || {
        redrives() == json!({ "redriven": 4, "parked_again": 1, "skipped": 0, "pending": 1, "success_rate": 2.0 / 3.0 })
    });
}

/// The dead letters are many times what a reader fetches ahead.
fn with_many_letters(name: &str) -> Rig {
    let rig = Rig::new(name, 1);
    rig.configure_probe("[kafka.properties]\n'queued.max.messages.kbytes' = 100\n'fetch.max.bytes' = 1000000");
    rig.run(&words("topics --create"), 0);
    rig.kafka.produce(&rig.topic("DLT"), std::iter::repeat_n(Record::new(noise(500_000)), 60));
    rig.spawn_script("mkfifo export").wait().expect_status(0);
    rig
}

#[test]
fn letters_that_expire_during_an_export_are_reported() {
    let rig = with_many_letters("expiring");
    let export = rig.spawn_script(r#"exec "$0" dlt export >export"#);
    let mut lines = BufReader::new(File::open(rig.path("export")).unwrap()).lines();
    lines.next().unwrap().unwrap();
    rig.kafka.delete_below(&rig.topic("DLT"), 50);
    let exported = 1 + lines.count();
    assert_has(&export.wait().expect_status(1).stderr, &[&format!("lacks {} records, which expired", 60 - exported)]);
}

/// An export that went on would meet the damaged batch.
#[test]
fn an_export_ends_when_its_reader_leaves() {
    let rig = with_many_letters("unread");
    nixie_tests::Broker::shared().damage_last_batch(&rig.topic("DLT"));
    let export = rig.spawn_script(r#"exec "$0" dlt export >export"#);
    BufReader::new(File::open(rig.path("export")).unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(export.wait().expect_status(0).stderr, "");
}

#[test]
fn with_audit_values_off_nothing_that_a_service_echoes_reaches_the_audit_topic() {
    const CARD: &str = "4111111111111111";
    let service = Service::start(|request| Reply::now(if request.body.contains("known") { 409 } else { 422 }));
    let rig = Rig::new("no-echo", 1);
    let rules =
        "classifier = { plugin = 'builtin:rules', settings.rules = [{ error_type = 'http.409', class = 'harmless' }] }";
    configure_http(&rig, &service, &format!("dead_letter.audit_values = false\n{rules}"));
    rig.produce(["known", "a", "b", "c"].map(|name| Record::keyed(CARD, format!(r#"{{"{name}": "{CARD}"}}"#))));
    rig.catch_up();
    assert_has(rig.expect("DLT", 3)[0].header(MESSAGE), &[CARD]);

    rig.run(&words(&format!("dlt redrive --to source --limit 1 --jq .card={CARD} --execute")), 0);
    rig.run(&words("dlt discard --topic no-echo.DLT --limit 1 --reason x --execute"), 0);
    rig.run(&words(&format!("dlt discard --topic no-echo.DLT --brokers {} --reason x --execute", rig.brokers)), 0);
    let events = rig.expect("DLT.audit", 8);
    let has_no_value = |event: &Record| !event.text().contains(CARD) && event.json()["value_base64"] == Value::Null;
    assert!(events.iter().all(has_no_value), "{:?}", Vec::from_iter(events.iter().map(Record::text)));
}

#[test]
fn the_backlog_counts_open_letters_across_rounds_and_among_another_groups() {
    let rig = Rig::new("backlog-counted", 1);
    rig.configure_probe(&format!("{AT_ONCE}{NO_DEPLOY_HOLD}"));
    rig.produce_values(["fail a", "fail b", "fail a"]);
    rig.catch_up();
    rig.run(&words("dlt discard --error-type a --reason x --execute"), 0);
    let other_group =
        Record::new("x").with_header("kafka_dlt-original-topic", &*rig.name).with_header("x-failed-by", "other");
    rig.kafka.produce(
        &rig.topic("DLT"),
        std::iter::repeat_n(other_group, 1000).chain(std::iter::repeat_n(Record::new("x"), 260_000)),
    );
    rig.run(&words("dlt discard --id backlog-counted.DLT:0:261002 --reason x --execute"), 0);
    let mut nixie = rig.start();
    nixie.expect_metric("nixie_open_letters", &[], 260_000);
    rig.run(&words("dlt discard --error-type b --reason x --execute"), 0);
    nixie.expect_metric("nixie_open_letters", &[], 259_999);
}
