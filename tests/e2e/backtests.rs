//! `plugin backtest`.

use nixie_tests::{Record, Reply, Rig, Service};
use serde_json::Value;

use crate::*;

fn table(rows: &[Value]) -> Vec<String> {
    let line = |row: &Value| format!("{} {} -> {}: {}", row["letters"], row["old"], row["new"], row["changed"]);
    rows.iter().map(|row| line(row).replace('"', "")).collect()
}

#[test]
fn a_classifier_is_shown_what_it_would_route_differently_and_nothing_is_written() {
    let (rig, service) =
        (Rig::new("backtest", 1), Service::start(|request| Reply::now(request.body[..3].parse().unwrap())));
    configure_http(&rig, &service, "dead_letter.format = 'spring'");
    rig.produce_values(["409", "409", "409", "404 member", "404 member", "404 book", "200"]);
    rig.catch_up();
    // A copy as a crash leaves it, and a record that is no letter.
    rig.kafka.produce("backtest.DLT", [rig.expect("DLT", 6).remove(0), Record::new("other")]);
    rig.write("judge.wasm", bytes("example-rust-classifier"));
    let topics = ["", ".DLT", ".DLT.audit", ".quarantine", ".retry.1", ".retry.2", ".nixie", ".checkpoints"];
    let state = || (topics.map(|suffix| rig.kafka.count(&format!("backtest{suffix}"))), rig.commits(), service.count());
    let before = state();

    let rows = rig.ask(&["plugin", "backtest", "judge.wasm", "--route", "backtest"]);
    let wanted =
        ["3 rejected -> harmless: true", "2 rejected -> transient after 5m: true", "1 rejected -> rejected: false"];
    assert_eq!(table(&rows), wanted);
    let shown = rig.run(&["plugin", "backtest", "judge.wasm"], 0);
    assert_has(
        &shown.stdout,
        &["would route 5 of 6 dead letters differently", "backtest.DLT:0:", "http.404: about 404 member", "skip"],
    );
    assert_has(&shown.stderr, &["no dead letters of nixie's"]);
    assert_has(&rig.run(&["plugin", "backtest", "judge.wasm", "--limit", "2"], 0).stderr, &["raise --limit"]);

    let offline = rig.ask(&["plugin", "backtest", "builtin:http"]);
    assert_eq!(table(&offline), ["6 rejected -> not compared: null"]);
    assert_has(&rig.run(&["plugin", "backtest", "builtin:http"], 0).stdout, &["Not compared: 6 dead letters"]);
    assert_eq!(state(), before);
}

#[test]
fn a_processor_gets_each_whole_value_and_the_released_classifier_judges_it() {
    let rig = Rig::new("backtest-whole", 1);
    rig.kafka.create("backtest-whole.quarantine", 1, &[("max.message.bytes", "20000")]);
    rig.configure("processor.plugin = 'builtin:library'\ndead_letter.format = 'envelope'");
    let note = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(100_000));
    rig.produce_values([r#"{"copies": 1}"#, &format!(r#"{{"note": "{note}", "copies": 1}}"#), r#"{"copies": 0}"#]);
    rig.catch_up();
    assert!(rig.kafka.count("backtest-whole.DLT.overflow") > 0);
    rig.run(&["plugin", "deploy", "builtin:rules", "--settings", r#"{"rules": [{"class": "harmless"}]}"#], 0);
    rig.write("loans.wasm", bytes("example-rust-processor"));
    let rows = rig.ask(&["plugin", "backtest", "loans.wasm"]);
    assert_eq!(table(&rows), ["2 corrupt -> processed: true", "1 corrupt -> harmless: true"]);
}

#[test]
fn expect_fails_on_each_change_that_its_file_does_not_allow() {
    let (rig, service) = (Rig::new("backtest-gate", 1), Service::start(|it| Reply::now(it.body[..3].parse().unwrap())));
    configure_http(&rig, &service, "retry.in_progress_timeout = '0s'");
    rig.produce_values(["409", "409", "404 member", "404 book"]);
    rig.catch_up();
    rig.write("judge.wasm", bytes("example-rust-classifier"));
    let run = |plugin: &str, expected: &str, status| {
        rig.write("changes.jsonl", expected);
        rig.run(&["plugin", "backtest", plugin, "--expect", "changes.jsonl"], status).stderr
    };
    let harmless = r#"{"error_type":"http.409","new":"harmless","old":"rejected"}"#;
    assert_has(&run("judge.wasm", "\n", 1), &["not as expected for 3 dead letters", &format!("2 × {harmless}")]);
    assert_has(&run("judge.wasm", &format!("{harmless}\n{{\"new\": \"transient after 1m\"}}"), 1), &["for 1 dead"]);
    run("judge.wasm", &format!("\u{feff}{harmless}\r\n\r\n{{\"new\": \"Transient\"}}\r\n"), 0);

    assert_has(&run("builtin:http", r#"{"old": "rejected"}"#, 1), &["for 4 dead letters", "not compared"]);
    run("builtin:http", r#"{"new": "not compared"}"#, 0);
    // Its processor calls the service, and its classifier is still put to the test.
    rig.write("both.wasm", bytes("example-rust-both"));
    rig.produce_values([r#"{"copies": 409}"#]);
    service.answer(|_| Reply::now(409));
    rig.catch_up();
    let rows = rig.ask(&["plugin", "backtest", "both.wasm", "--limit", "1"]);
    assert_eq!(table(&rows), ["1 rejected -> harmless: true"]);
    for (expected, part) in [("{}", "every change"), (r#"{"new": "fine"}"#, "no result"), (r#"{"to": 1}"#, "`to`")] {
        assert_has(&run("judge.wasm", expected, 2), &["line 1", part]);
    }
}
