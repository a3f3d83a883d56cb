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
    assert_eq!(table(&offline), ["6 rejected -> systemic: true"]);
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
