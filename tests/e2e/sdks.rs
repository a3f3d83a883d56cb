//! What the SDKs of all three languages do alike. `tests/sdk` has the cases, and a processor in each language.

use std::time::Duration;

use nixie_tests::{RawRequest, RawService, Record, Reply, Rig, Service, free_addresses, http_response};
use serde_json::{Value, json};

use crate::*;

const STACK: &str = "kafka_dlt-exception-stacktrace";

/// The path of a request says how it is answered.
fn answer(request: &RawRequest) -> Vec<u8> {
    let path = Vec::from_iter(request.line.split(['/', '?']).skip(1));
    match path[..] {
        ["status", "204"] => http_response(204, "", ""),
        ["status", status] => {
            let wait = request.headers.get("reply-after").map(|wait| format!("Retry-After: {wait}\r\n"));
            http_response(status.parse().unwrap(), &wait.unwrap_or_default(), format!(" status {status}\n"))
        }
        ["cut-short", status] => {
            format!("HTTP/1.1 {status} Any\r\nContent-Length: 9\r\nConnection: close\r\n\r\nab").into()
        }
        ["echo"] => http_response(200, "", &request.body),
        ["describe", ..] => {
            let [kind, length] = ["content-type", "content-length"].map(|name| request.header(name));
            http_response(200, "", format!("{} {kind} {length}", request.line))
        }
        ["slow"] => {
            std::thread::sleep(Duration::from_secs(30));
            Vec::new()
        }
        _ => Vec::new(),
    }
}

fn passes_the_shared_cases(name: &str, component: &[u8]) {
    let (rig, service) = (offline(name), RawService::start(answer));
    let [nowhere, not_allowed] = free_addresses().map(|address| format!("http://{address}"));
    let text = include_str!("../sdk/cases.jsonl").replace("SERVICE", &service.origin);
    let text = text.replace("NOWHERE", &nowhere).replace("NOT_ALLOWED", &not_allowed);
    let mut cases = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    // An SDK that leaked a handle with each request would run out of them.
    let quick = Vec::from_iter(cases.iter().filter(|case| !case.to_string().contains("/slow")).cloned());
    cases.extend(std::iter::repeat_n(quick, 10).flatten());
    let large = "x".repeat(300_000);
    let order = json!({"call": format!("{}/echo", service.origin), "body": large, "read": "json"});
    cases.push(json!({"value": order, "expect": {"outputs": [{"value": format!("\"{large}\"")}]}}));

    let take_expectation = |case: &mut Value| format!("{}\n", case.as_object_mut().unwrap().remove("expect").unwrap());
    rig.write("expected.jsonl", String::from_iter(cases.iter_mut().map(take_expectation)));
    rig.write("cases.jsonl", String::from_iter(cases.iter().map(|case| format!("{case}\n"))));
    rig.write("plugin.wasm", component);
    let grants = format!("--allow-http={} --allow-http={nowhere}", service.origin);
    let ended = rig.run(&words(&format!("plugin try plugin.wasm cases.jsonl --expect expected.jsonl {grants}")), 0);
    assert_has(&ended.stdout, &[&format!("As expected in {} cases", cases.len())]);
}

/// The starter runs under the config of `nixie init`, with only its processor and its output changed.
fn calls_a_service_through_an_outage(language: &str) {
    let (rig, service) = (Rig::new(&format!("sdk-outage-{language}"), 2), Service::start(|_| Reply::now(503)));
    let route = configure_starter(&rig, &service.origin);
    rig.write("plugin.wasm", bytes(&format!("example-{language}-processor")));
    let config = std::fs::read_to_string(rig.path("nixie.toml")).unwrap().replace("\"builtin:http\"", "'plugin.wasm'");
    rig.write("nixie.toml", format!("{config}\n[routes.{route}.outputs]\nreceipts = '{}'\n", rig.topic("out")));
    let ids = Vec::from_iter((0..100_u64).map(|number| 9_007_199_254_740_993_123 + number));
    let loan = |id: &u64| format!(r#"{{"id":{id},"copies":1}}"#);
    rig.produce(ids.iter().map(|id| Record::keyed((id % 25).to_string(), loan(id))));
    let _nixie = rig.start();
    rig.wait_for_status("the breaker to open", |status| status.to_string().contains("\"breaker\""));
    service.answer(|_| Reply::now(200));

    let mut receipts = Vec::from_iter(rig.expect("out", 100).iter().map(|receipt| receipt.text().to_string()));
    receipts.sort();
    assert_eq!(receipts, Vec::from_iter(ids.iter().map(|id| format!(r#"{{"loan":{id},"status":200}}"#))));
    let accepted = service.accepted();
    for of_key in (0..25).map(|key| Vec::from_iter(ids.iter().filter(|id| *id % 25 == key).map(loan))) {
        assert_eq!(Vec::from_iter(accepted.iter().filter(|body| of_key.contains(body)).cloned()), of_key);
    }
    assert_eq!(["DLT", "quarantine"].map(|topic| rig.kafka.count(&rig.topic(topic))), [0, 0]);
}

/// Returns the dead letter of a record that makes the plugin crash, and the line of its source that does.
fn crash(language: &str, source: &str, code: &str) -> (Record, usize) {
    let rig = Rig::new(&format!("sdk-crash-{language}"), 1);
    rig.write("plugin.wasm", bytes(&format!("sdk-{language}")));
    rig.configure("processor.plugin = 'plugin.wasm'");
    rig.produce_values([r#"{"crash": "card 4111"}"#]);
    let log = rig.catch_up().stderr;
    assert!(!log.contains("4111") && !log.contains("plugin says"), "{log}");
    let letter = rig.expect("DLT", 1).remove(0);
    assert_eq!(letter.header(ERROR_TYPE), "nixie.trap");
    (letter, 1 + source.lines().position(|line| line.contains(code)).unwrap())
}

#[test]
fn rust_passes_the_shared_cases() {
    passes_the_shared_cases("sdk-rust", &bytes("sdk-rust"));
}

/// The fixture is `tests/sdk/processor.rs`, from `nixie plugin build --target wasm32-wasip2`.
#[test]
fn rust_for_wasip2_passes_the_shared_cases() {
    passes_the_shared_cases("sdk-wasip2", include_bytes!("../fixtures/sdk-wasip2.wasm"));
}

#[test]
fn typescript_passes_the_shared_cases() {
    passes_the_shared_cases("sdk-ts", &bytes("sdk-ts"));
}

#[test]
fn python_passes_the_shared_cases() {
    passes_the_shared_cases("sdk-python", &bytes("sdk-python"));
}

#[test]
fn each_starter_outlasts_an_outage_and_keeps_a_long_id() {
    ["rust", "ts", "python"].into_iter().for_each(calls_a_service_through_an_outage);
}

#[test]
fn a_crash_gives_its_message_and_its_source_line() {
    let (letter, line) = crash("rust", include_str!("../sdk/processor.rs"), "panic!");
    assert_has(letter.header(MESSAGE), &[&format!("src/processor.rs:{line}:"), "card 4111"]);

    let code = "throw new RangeError(order.crash);";
    let (letter, line) = crash("ts", include_str!("../sdk/processor.ts"), code);
    assert_eq!(letter.header(MESSAGE), format!("RangeError: card 4111 at src/processor.ts:{line}"));
    assert_eq!(letter.header(STACK), format!("at src/processor.ts:{line}: {code}\n"));

    let code = r#"raise ValueError(order["crash"])"#;
    let (letter, line) = crash("python", include_str!("../sdk/processor.py"), code);
    assert_eq!(letter.header(MESSAGE), format!("ValueError: card 4111 at processor.py:{line}"));
    assert_eq!(letter.header(STACK), format!("at processor.py:{line}: {code}\n"));
}

#[test]
fn python_imports_what_it_needs_while_it_runs() {
    let rig = offline("sdk-ordinary");
    rig.write("plugin.wasm", bytes("sdk-python"));
    let expected = [
        ("strptime", json!("2026-12-31T00:00:00+01:00")),
        ("encoding", json!("80xn--bcher-kva.example")),
        ("import_in_function", json!(5)),
        ("import_by_name", json!([0.0, 1.0, 1.0])),
        ("time_zone", json!("2026-07-01T02:00:00+02:00")),
        ("package", json!("2026-12-31T14:30:00+00:00")),
        ("module_that_nothing_imports", json!("left out")),
    ];
    let run = |functions: &[&str], status| {
        let orders = String::from_iter(functions.iter().map(|name| format!("{}\n", json!({"ordinary": name}))));
        rig.run_on(&orders, &words("plugin try plugin.wasm --raw --json"), status).json_lines()
    };
    for (row, (name, wanted)) in run(&expected.each_ref().map(|(name, _)| *name), 0).iter().zip(&expected) {
        assert_eq!(row["outputs"][0]["value"], wanted.to_string(), "{name}");
    }
    // Each instance starts from the same snapshot.
    let [first, second] = [(); 2].map(|()| run(&["random_number"], 0).remove(0));
    assert_ne!(first["outputs"], second["outputs"]);
    let failed = &column(&run(&["exception_in_library"], 1), "message")[0];
    assert!(failed.starts_with("ValueError: time data 'yesterday'") && failed.contains(" at ordinary.py:"), "{failed}");
}
