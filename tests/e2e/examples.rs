//! The examples, as `scripts/build-examples` has just built them, and components built for interface 1.0.0.

use nixie_tests::{Record, Reply, Rig, Service, free_addresses};

use crate::*;

fn fixture(file: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn serves_in_both_roles(name: &str, component: &[u8]) {
    let (rig, service) = (Rig::new(name, 1), Service::start(|request| Reply::now(request.body[..3].parse().unwrap())));
    rig.write("plugin.wasm", component);
    rig.configure("processor = { plugin = 'plugin.wasm', settings.output = 'valid' }\noutputs.valid = '{name}.out'");
    let loan = Record::keyed("book-1", r#"{"copies": 2}"#).with_header("branch", "north");
    rig.produce([loan.clone(), Record::new(r#"{"copies": 0}"#), Record::new("not json")]);
    rig.catch_up();
    assert_eq!(rig.expect("out", 1), [loan.on(0)]);
    assert_eq!(summary(&rig.expect("DLT", 1), &[ERROR_TYPE, CLASS]), [r#"{"copies": 0}: loan.empty rejected"#]);
    assert_eq!(summary(&rig.expect("quarantine", 1), &[ERROR_TYPE]), ["not json: DESERIALIZE"]);

    configure_http(&rig, &service, "classifier.plugin = 'plugin.wasm'\nretry.in_progress_timeout = '0s'");
    rig.produce_values(["409", "404 member", "404 book"]);
    let _nixie = rig.start();
    assert_eq!(rig.expect("DLT.audit", 1)[0].json()["classifier"], label("plugin.wasm", component));
    assert_eq!([&rig.expect("retry.2", 1)[0], &rig.expect("DLT", 2)[1]].map(Record::text), ["404 member", "404 book"]);
}

/// Among the values are a tombstone and an empty one, which a batch does not bring along.
fn runs_a_backlog_in_batches(name: &str, component: &[u8]) {
    let rig = Rig::new(&format!("{name}-backlog"), 1);
    rig.write("plugin.wasm", component);
    rig.configure("processor = { plugin = 'plugin.wasm', settings.output = 'valid' }\noutputs.valid = '{name}.out'");
    let record = |number: usize| match number % 500 {
        100 => Record::new(r#"{"copies": 0}"#),
        200 => Record::new("not json"),
        300 => Record::new(""),
        400 => Record { value: None, ..Record::new("") },
        _ => Record::new(format!(r#"{{"copies": {}}}"#, number + 1)),
    };
    let mut nixie = start_and_process(&rig, record(0).text().as_ref());
    rig.produce((1..20_000).map(record));
    let is_valid = |number: &usize| !matches!(number % 500, 100 | 200 | 300 | 400);
    let expected = sorted_numbers((0..20_000).filter(is_valid).map(|number| (number + 1).to_string()));
    let copies = rig.expect("out", expected.len()).into_iter().map(|it| it.json()["copies"].to_string());
    assert_eq!(sorted_numbers(copies), expected);
    assert_eq!(summary(&rig.expect("DLT", 40), &[ERROR_TYPE]), [r#"{"copies": 0}: loan.empty"#; 40]);
    assert!(rig.expect("quarantine", 120).iter().all(|letter| letter.header(ERROR_TYPE) == "DESERIALIZE"));
    nixie.wait_for_metric("nixie_batched_records_total", &[], |count| count > 0.0);
}

#[test]
fn the_rust_example_serves_a_route() {
    serves_in_both_roles("example-rust", &bytes("example-rust-both"));
    runs_a_backlog_in_batches("example-rust", &bytes("example-rust-both"));
}

#[test]
fn the_typescript_example_serves_a_route() {
    serves_in_both_roles("example-ts", &bytes("example-ts-both"));
    runs_a_backlog_in_batches("example-ts", &bytes("example-ts-both"));
}

#[test]
fn the_python_example_serves_a_route() {
    serves_in_both_roles("example-python", &bytes("example-python-both"));
    runs_a_backlog_in_batches("example-python", &bytes("example-python-both"));
}

#[test]
fn a_processor_that_also_classifies_is_listed_in_both_roles() {
    let rig = Rig::new("listed-roles", 1);
    rig.write("plugin.wasm", bytes("example-rust-both"));
    rig.configure("processor.plugin = 'plugin.wasm'");
    let _nixie = rig.start();
    rig.wait_for_status("the instance's report", |status| status.to_string().contains("plugin.wasm@"));
    assert_has(&rig.run(&["plugin", "list"], 0).stdout, &["processor", "classifier"]);
}

#[test]
fn a_typescript_fetch_that_fails_is_caught_and_does_not_trap() {
    let ([nowhere], service) = (free_addresses(), Service::start(|_| Reply::now(404)));
    let rig = Rig::bare(&nowhere, "fetching");
    rig.write("plugin.wasm", bytes("fetching"));
    let (up, down) = (&*service.origin, &*format!("http://{nowhere}"));
    for (called, allowed, error_type) in
        [(up, up, "http.404"), (down, down, "http.connect"), (up, down, "http.connect")]
    {
        let command =
            format!(r#"plugin try plugin.wasm --raw --json --settings {{"url":"{called}/"}} --allow-http={allowed}"#);
        let ended = rig.run_on(&"loan\n".repeat(30), &words(&command), 0);
        assert_eq!(column(&ended.json_lines(), "error_type"), [error_type; 30]);
        assert_eq!(ended.stderr.contains("HTTP call denied"), called != allowed);
    }
    assert_eq!(service.count(), 30);
}

#[test]
fn the_frozen_example_still_serves_a_route() {
    serves_in_both_roles("frozen-example", &fixture("v1-example.wasm"));
    runs_a_backlog_in_batches("frozen-example", &fixture("v1-example.wasm"));
}

#[test]
fn the_frozen_probe_still_emits_sleeps_logs_and_calls_a_service() {
    let ([nowhere], service) = (free_addresses(), Service::start(|_| Reply::now(404)));
    let rig = Rig::bare(&nowhere, "frozen-probe");
    rig.write("probe.wasm", fixture("v1-probe.wasm"));
    let expected = [
        r#"{"outputs": [{"headers": {"made-by": "probe"}}]}"#,
        r#"{"outputs": []}"#,
        r#"{"outputs": []}"#,
        r#"{"error_type": "http.404"}"#,
    ];
    rig.write("expected.jsonl", expected.join("\n"));
    let (orders, grant) =
        (format!("emit 3\nsleep 1\nlog 1\nget {}/", service.origin), format!("--allow-http={}", service.origin));
    let ended = rig.run_on(&orders, &["plugin", "try", "probe.wasm", "--raw", &grant, "--expect", "expected.jsonl"], 0);
    assert_has(&ended.stderr, &["line 0"]);
}

/// The real ones are over 12 MB. These have their imports and exports, and no code.
#[test]
fn what_typescript_and_python_components_import_still_links() {
    let [nowhere] = free_addresses();
    let rig = Rig::bare(&nowhere, "frozen-worlds");
    for file in ["v1-ts-world.wasm", "v1-python-world.wasm"] {
        rig.write(file, fixture(file));
        let found = &rig.ask(&["plugin", "inspect", file])[0];
        assert_eq!(found["roles"], serde_json::json!(["processor", "classifier"]));
        assert!(found["imports"].as_array().unwrap().len() > 15 && found["problem"].is_null());
    }
}
