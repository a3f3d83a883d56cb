//! `plugin new`, `build`, `inspect` and `try`. None of them needs Kafka.

use nixie_tests::{Reply, Rig, Service, free_addresses};
use serde_json::{Value, json};

use crate::*;

fn rig() -> Rig {
    let [nowhere] = free_addresses();
    let rig = Rig::bare(&nowhere, "trial");
    rig.write("probe.wasm", bytes("probe"));
    rig
}

fn column(rows: &[Value], field: &str) -> Vec<Value> {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn new_spares_what_exists_and_build_says_what_to_install() {
    let rig = rig().with_variable("PATH", "/nowhere");
    for (language, parts) in [
        ("rust", ["`rustc`", "rustup"]),
        ("ts", ["`node`", "Node.js"]),
        ("python", ["`componentize-py`", "pip install"]),
    ] {
        rig.run(&["plugin", "new", language, "--lang", language], 0);
        assert_has(&rig.run(&["plugin", "new", language, "--lang", "rust"], 2).stderr, &["exists already"]);
        assert_has(&rig.run(&["plugin", "build", language], 1).stderr, &parts);
    }
    assert_has(&rig.run(&["plugin", "new", "My Plugin", "--lang", "ts"], 2).stderr, &["no package name"]);
    assert_has(&rig.run(&["plugin", "build"], 2).stderr, &["has no Cargo.toml", "nixie plugin new"]);
}

#[test]
fn inspect_tells_the_digest_the_interfaces_and_the_grants() {
    let rig = rig();
    let found = &rig.ask(&["plugin", "inspect", "probe.wasm"])[0];
    assert_eq!(format!("probe.wasm@{}", found["digest"].as_str().unwrap()), label("probe.wasm", &bytes("probe")));
    assert_eq!((&found["roles"], &found["grants"]), (&json!(["processor"]), &json!(["allow_http", "outputs"])));
    let shown = rig.run(&["plugin", "inspect", "builtin:rules"], 0).stdout;
    assert_has(&shown, &["no grant", "nixie:plugin/classifier@1.0.0", "nixie:plugin/types@1.0.0"]);

    rig.write("needy.wasm", patched("probe", "wasi:cli/stderr", "acme:gpu/kernel"));
    assert_has(&rig.run(&["plugin", "inspect", "needy.wasm"], 1).stdout, &["cannot run", "acme:gpu/kernel"]);
    rig.write("text.wasm", "text");
    assert_has(&rig.run(&["plugin", "inspect", "text.wasm"], 2).stderr, &["not WebAssembly"]);
}

#[test]
fn try_has_the_routes_limits_outputs_and_classifier() {
    let rig = rig();
    let classifier =
        "classifier = { plugin = 'builtin:rules', settings.rules = [{ error_type = 'x', class = 'corrupt' }] }";
    rig.configure_probe(&format!(
        "processor.timeout = '300ms'\nprocessor.memory = '4MiB'\non.corrupt.then = 'out'\n{classifier}"
    ));
    let values = "ok\nspin\nleak 9000000\npanic\nemit-to other\nfail x\n";
    let ended = rig.run_on(values, &["plugin", "try", "probe.wasm", "--raw", "--route", "trial", "--json"], 1);
    let rows = ended.json_lines();
    let faults = ["nixie.cpu-limit", "nixie.out-of-memory", "nixie.trap", "nixie.output-refused", "x"];
    assert_eq!(column(&rows[1..], "error_type"), faults);
    assert_eq!(rows[0]["outputs"], json!([{"topic": "trial.out", "key": null, "value": "ok", "headers": {}}]));
    assert_eq!((&rows[5]["class"], &rows[5]["then"]), (&json!("corrupt"), &json!("out")));
    assert_has(&ended.stderr, &["in 4 of 6 cases", "on line 4", "told to panic"]);
}

#[test]
fn try_calls_no_service_unless_it_is_allowed() {
    let (rig, service) = (rig(), Service::start(|_| Reply::now(503)));
    configure_http(&rig, &service, "");
    let error_type = |flags: &[&str]| {
        let arguments = [&["plugin", "try", "builtin:http", "--raw", "--route", "trial", "--json"], flags].concat();
        rig.run_on("loan", &arguments, 0).json_lines()[0]["error_type"].clone()
    };
    assert_eq!((error_type(&[]), service.count()), (json!("http.denied"), 0));
    let named = format!("--allow-http={}", service.origin);
    assert_eq!([error_type(&["--allow-http"]), error_type(&[&named])], ["http.503"; 2]);
}

#[test]
fn expect_passes_on_its_own_output_and_names_each_difference() {
    let rig = rig();
    let cases = [json!({"value": "emit 5", "key_base64": "/w=="}), json!({"value": "odd", "attempt": 2})];
    rig.write("cases.jsonl", format!("\u{feff}{}\r\n\r\n{}\r\n", cases[0], cases[1]));
    let saved = rig.run(&["plugin", "try", "probe.wasm", "cases.jsonl", "--json"], 0);
    assert_eq!(saved.json_lines()[0]["outputs"][0]["key_base64"], "/w==");
    let expect = |expected: &str, status| {
        rig.write("expected.jsonl", expected);
        rig.run(&["plugin", "try", "probe.wasm", "cases.jsonl", "--expect", "expected.jsonl"], status)
    };
    assert_has(&expect(&saved.stdout, 0).stdout, &["As expected in 2 cases"]);
    let wrong = expect("{\"outputs\": []}\n{\"class\": \"harmless\", \"error_type\": \"odd\"}", 1).stderr;
    assert_has(&wrong, &["in 2 of 2 cases", r#"case 2, on line 3: `class` is "rejected", not "harmless""#]);
    for (expected, part) in [
        ("{\"class\": null}", "1 results for 2 cases"),
        ("{\"klass\": 1}", "no `klass`"),
        ("{}\n{}", "expects nothing"),
    ] {
        assert_has(&expect(expected, 2).stderr, &[part]);
    }
}

#[test]
fn a_case_that_cannot_be_run_is_named_by_its_line() {
    let rig = rig();
    for (plugin, cases, parts) in [
        ("probe.wasm", "", ["standard input", "is empty"]),
        ("probe.wasm", "{}\n{\"copies\": 1}", ["line 2", "--raw"]),
        ("probe.wasm", "{}\n\n{\"value\": ", ["line 3", "one JSON object to a line"]),
        ("probe.wasm", r#"{"value_base64": "?"}"#, ["line 1", "base64"]),
        ("probe.wasm", r#"{"failure": {"error_type": "x"}}"#, ["line 1", "no classifier"]),
        ("builtin:library-classifier", "{}", ["line 1", "no processor"]),
    ] {
        assert_has(&rig.run_on(cases, &["plugin", "try", plugin], 2).stderr, &parts);
    }
}
