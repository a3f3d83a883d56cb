//! A plugin's fault ends with its record.

use nixie_tests::{Record, Reply, Rig, Service, component};

use crate::*;

#[test]
fn each_fault_fails_one_record_and_the_next_ones_run() {
    let rig = Rig::new("faults", 1);
    rig.configure_probe(&format!(
        "{AT_ONCE}ordering = 'partition'\nprocessor.memory = '16MiB'\nprocessor.timeout = '2s'"
    ));
    let faults = [
        "panic",
        "spin",
        "recurse",
        "leak 20000000",
        "emit-forever",
        "emit-to elsewhere",
        "emit 2000000",
        "fail nixie.trap",
        "handles",
    ];
    rig.produce_values(faults.into_iter().flat_map(|fault| [fault].into_iter().chain(["ok"; 100])));
    let log = rig.catch_up().stderr;

    let letters = rig.expect("DLT", 9);
    let expected = [
        "emit 2000000: nixie.output-refused defect",
        "emit-forever: nixie.out-of-memory defect",
        "emit-to elsewhere: nixie.output-refused defect",
        "fail nixie.trap: plugin.nixie.trap defect",
        "handles: nixie.trap defect",
        "leak 20000000: nixie.out-of-memory defect",
        "panic: nixie.trap defect",
        "recurse: nixie.trap defect",
        "spin: nixie.cpu-limit defect",
    ];
    assert_eq!(summary(&letters, &[ERROR_TYPE, CLASS]), expected);
    assert_has(letters[0].header(MESSAGE), &["told to panic"]);
    assert_has(letters[0].header("kafka_dlt-exception-stacktrace"), &["process"]);
    assert_eq!(summary(&rig.expect("out", 900), &[]), ["ok: "; 900]);
    assert!(!log.contains("told to panic"));
}

#[test]
fn a_deadline_holds_inside_host_calls() {
    let (rig, silent) = (Rig::new("waits", 1), Service::start(|_| Reply::never()));
    rig.configure_probe(&format!(
        "processor.timeout = '1s'\nprocessor.allow_http = ['{}']\non.transient.attempts = 1",
        silent.origin
    ));
    rig.produce_values(["sleep 3600000", &format!("get {}", silent.origin)]);
    let _nixie = rig.start();
    let retries = rig.expect("retry.1", 2);
    let of = |order| retries.iter().find(|retry| retry.text().starts_with(order)).unwrap();
    assert_eq!(
        [of("sleep").header(ERROR_TYPE), of("sleep").header(CLASS), of("get").header(CLASS)],
        ["nixie.timeout", "transient", "transient"]
    );
}

#[test]
fn the_record_that_hits_a_leak_succeeds_on_a_fresh_instance() {
    let rig = Rig::new("leak", 1);
    rig.configure_probe(&format!("{AT_ONCE}processor.memory = '4MiB'"));
    rig.produce_values(["leak 65536"; 500]);
    rig.catch_up();
    assert_eq!((rig.commits(), rig.kafka.count("leak.DLT")), (vec![500], 0));
}

#[test]
fn outputs_are_sent_as_made_and_a_compacted_topic_needs_a_key() {
    let rig = Rig::new("outputs", 1);
    rig.kafka.alter("outputs.out", "cleanup.policy", "compact");
    rig.configure_probe(AT_ONCE);
    let forwarded = Record::keyed("k", "ok").with_header(b"\xff".to_vec(), "v");
    rig.produce([forwarded.clone(), Record::new("ok"), Record::keyed("k", "emit 0")]);
    rig.catch_up();
    assert_eq!(rig.expect("out", 2), [forwarded.on(0), Record::keyed("k", "").with_header("made-by", "probe").on(0)]);
    assert_has(rig.expect("DLT", 1)[0].header(MESSAGE), &["needs a key"]);
}

#[test]
fn a_plugins_log_lines_are_limited_and_stay_text() {
    let rig = Rig::new("chatty", 1);
    rig.configure_probe("processor.timeout = '1m'");
    rig.produce_values(["log 5000"]);
    let log = rig.catch_up().stderr;
    assert!((1..1000).contains(&log.matches("plugin says").count()));
    assert!(log.contains("line 0 ") && !log.contains('\x1b'), "{log}");
}

#[test]
fn a_classifier_that_fails_has_no_opinion() {
    let rig = Rig::new("classifier", 1);
    let plugin = component("probe-classifier");
    rig.configure(&format!(
        "processor = {{ plugin = '{}', timeout = '1s' }}\noutputs.out = '{{name}}.out'",
        plugin.display()
    ));
    rig.produce_values(["panic", "spin", "nowhere", "dead-letter"]);
    let log = rig.catch_up().stderr;
    assert_eq!(summary(&rig.expect("quarantine", 2), &[CLASS]), ["panic: corrupt", "spin: corrupt"]);
    assert_eq!(summary(&rig.expect("DLT", 2), &[CLASS]), ["dead-letter: rejected", "nowhere: rejected"]);
    assert_eq!(rig.kafka.count("classifier.out"), 0, "a classifier sends nothing");
    assert_has(&log, &["the classifier failed", "unknown destination"]);
}

#[test]
fn waiting_for_a_core_is_not_held_against_a_call() {
    let rig = Rig::new("crowded", 1);
    rig.configure_probe(&format!("{AT_ONCE}processor.timeout = '2s'\nconcurrency = 256"));
    // Each takes a small part of its timeout, and all of them together several timeouts.
    rig.produce_values(["compute 50"; 256]);
    rig.catch_up();
    assert_eq!(["DLT", "retry.1"].map(|suffix| rig.kafka.count(&rig.topic(suffix))), [0, 0]);
}

#[test]
fn a_verdict_cannot_park_on_a_compacted_output() {
    let rig = Rig::new("compacted-verdict", 1);
    rig.kafka.alter("compacted-verdict.out", "cleanup.policy", "compact");
    rig.configure(&format!(
        "processor.plugin = '{}'\noutputs.out = '{{name}}.out'",
        component("probe-classifier").display()
    ));
    rig.produce([Record::keyed("k", "out")]);
    assert_has(&rig.start().wait_for_log("partition is blocked"), &["is compacted"]);
    assert_eq!((rig.commits(), rig.kafka.count("compacted-verdict.out")), (vec![0], 0));
}
