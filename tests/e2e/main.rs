//! Drives the `nixie` binary against a real Kafka. `tests/run` builds and fetches what that needs.

mod access;
mod alerts;
mod api;
mod archive_redrives;
mod backtests;
mod batches;
mod broken_deploys;
mod checkpoints;
mod classes;
mod client_properties;
mod clusters;
mod commands;
mod commits;
mod console;
mod console_actions;
mod console_health;
mod dead_letters;
mod dlt_queries;
mod evidence;
mod examples;
mod foreign_dead_letters;
mod group;
mod http_apis;
mod http_connections;
mod http_hints;
mod idempotency;
mod json_values;
mod ledger;
mod limits;
mod malformed_records;
mod managed_clusters;
mod masking;
mod metrics;
mod outages;
mod pause_resume;
mod plugin_batches;
mod plugin_isolation;
mod plugin_tools;
mod plugin_workflow;
mod redrives;
mod releases;
mod reloads;
mod retries;
mod retry_commands;
mod sandbox;
mod scenarios;
mod schema_fixes;
mod schema_registry;
mod sdks;
mod search;
mod secured;
mod shutdown;
mod sign_in;
mod start_offsets;
mod swaps;
mod tracing;
mod upgrades;
mod waiting_records;

use nixie_tests::{Record, Rig, Service, component};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use sha2::{Digest, Sha256};

/// For errors that a real broker cannot be made to give.
fn on_mock(name: &str) -> (MockCluster<'static, DefaultProducerContext>, Rig) {
    let mock = MockCluster::new(1).unwrap();
    for suffix in ["", ".out", ".DLT", ".quarantine", ".DLT.audit", ".DLT.overflow"] {
        mock.create_topic(&format!("{name}{suffix}"), 1, 1).unwrap();
    }
    let rig = Rig::bare(&mock.bootstrap_servers(), name);
    rig.configure_probe("retry.delays = []");
    (mock, rig)
}

fn configure_http(rig: &Rig, service: &Service, lines: &str) {
    rig.configure(&(Service::processor(&service.origin) + lines));
}

/// Writes the config that `nixie init --url` gives a user, and returns the name of its route and group.
fn configure_starter(rig: &Rig, origin: &str) -> String {
    rig.run(&["init", "--brokers", &rig.brokers, "--topic", &rig.name, "--url", origin], 0);
    format!("nixie-{}", rig.name)
}

/// Runs `builtin:http` in `plugin try` on these values, with more lines in the route's table.
fn try_http(rig: &Rig, origin: &str, lines: &str, values: &str) -> Vec<serde_json::Value> {
    rig.configure(&(Service::processor(origin) + lines));
    rig.write("http.wasm", bytes("http"));
    let command = format!("plugin try http.wasm --raw --json --allow-http --route {}", rig.name);
    rig.run_on(values, &words(&command), 0).json_lines()
}

/// Records that are fetched while a partition is being taken over run singly, so this waits until that is over.
fn start_and_process(rig: &Rig, value: &str) -> nixie_tests::Nixie {
    let mut nixie = rig.start();
    let partitions = rig.kafka.partitions(&rig.name);
    rig.produce((0..partitions).map(|partition| Record::new(value).on(partition)));
    nixie.expect_metric("nixie_records_total", &[("outcome", "processed")], partitions as u32);
    nixie
}

/// A rig for commands that need no Kafka.
fn offline(name: &str) -> Rig {
    let [nowhere] = nixie_tests::free_addresses();
    Rig::bare(&nowhere, name)
}

/// Makes `NAME.pem` and `NAME.key` in the rig's folder.
fn make_certificate(rig: &Rig, name: &str, flags: &str) {
    let command = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -out {name}.pem -keyout {name}.key {flags}"
    );
    let made = std::process::Command::new("openssl").current_dir(rig.path("")).args(words(&command)).output().unwrap();
    assert!(made.status.success(), "{made:?}");
}

fn server_tls(rig: &Rig, name: &str) -> nixie_tests::Tls {
    let [certificate, key] = ["pem", "key"].map(|ending| rig.path(&format!("{name}.{ending}")));
    nixie_tests::Tls { certificate, key, client_ca: None }
}

/// The findings of `nixie check` that have this code, each as its problem and its fix.
fn findings(rig: &Rig, code: &str) -> Vec<String> {
    let lines = rig.spawn(&["check", "--json"]).wait().json_lines().into_iter().filter(|line| line["code"] == code);
    lines.map(|line| format!("{}; {}", line["problem"].as_str().unwrap(), line["mend"].as_str().unwrap())).collect()
}

/// Kafka's reset tool commits with empty metadata, which erases the pointer to the checkpoint.
fn reset_offset(rig: &Rig, offset: i64) {
    rig.kafka.commit(&rig.name, &rig.name, offset, "");
}

/// Returns a record of a retry topic as the first release wrote it, which kept no checkpoints.
fn in_first_format(mut copy: Record) -> Record {
    assert_eq!(copy.headers.pop().unwrap().0, b"x-retry-indexed");
    let (start, count) = copy.header("x-nixie").rsplit_once("count=").unwrap();
    let opening = format!("{start}count={}", count.parse::<usize>().unwrap() - 1);
    copy.headers.iter_mut().rfind(|(name, _)| name == b"x-nixie").unwrap().1 = Some(opening.into());
    copy
}

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(component(name)).unwrap()
}

fn label(file: &str, bytes: &[u8]) -> String {
    format!("{file}@sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// With one name in it replaced by another of the same length.
fn patched(name: &str, old: &str, new: &str) -> Vec<u8> {
    let mut bytes = bytes(name);
    let places = Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(old.as_bytes())));
    assert!(!places.is_empty(), "{name} has no {old}");
    places.into_iter().for_each(|at| bytes[at..at + old.len()].copy_from_slice(new.as_bytes()));
    bytes
}

/// Values that count from 0, over that many keys.
fn numbered(count: usize, keys: usize) -> impl Iterator<Item = Record> {
    (0..count).map(move |number| Record::keyed(format!("key-{}", number % keys), number.to_string()))
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.u8(..)).collect()
}

fn sorted_numbers(texts: impl IntoIterator<Item = String>) -> Vec<usize> {
    let mut numbers: Vec<_> = texts.into_iter().map(|text| text.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// Each record's value with some of its headers, sorted.
fn summary(records: &[Record], headers: &[&str]) -> Vec<String> {
    let line = |record: &Record| {
        format!("{}: {}", record.text(), headers.iter().map(|name| record.header(name)).collect::<Vec<_>>().join(" "))
    };
    let mut lines: Vec<_> = records.iter().map(line).collect();
    lines.sort();
    lines
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').filter(|word| !word.is_empty()).collect()
}

fn column(rows: &[serde_json::Value], name: &str) -> Vec<String> {
    rows.iter().map(|row| row[name].as_str().unwrap_or_else(|| panic!("{row} has no text {name}")).into()).collect()
}

/// `builtin:json` with a schema, so that a value is parked unless its `n` is a number.
const NEEDS_NUMBER: &str = "processor.plugin = 'builtin:json'\noutputs.out = '{name}.out'\n\
    processor.settings = { output = 'out', schema.properties.n.type = 'number' }\non.corrupt.then = 'dead-letter'\n";
/// A defect is parked at its first attempt.
const AT_ONCE: &str = "on.defect.attempts = 1\n";
/// Many defects in a row are parked, and not taken for a broken deploy.
const NO_DEPLOY_HOLD: &str = "breaker.max_hold = '0s'\n";
/// The probe asks for an endless wait for whatever is no order, and then rejects it. This cuts the wait short.
const NO_HOP: &str = "retry = { backoff = '1ms', max_backoff = '1ms', delays = [], give_up_after = '0s' }\n";
/// With this, such a record goes through one retry topic on its way to the DLT.
const ONE_HOP: &str = "retry = { backoff = '1ms', max_backoff = '1ms', delays = ['20ms'], give_up_after = '0s' }\n\
    breaker.failures = 10000\n";
const ERROR_TYPE: &str = "kafka_dlt-exception-fqcn";
const MESSAGE: &str = "kafka_dlt-exception-message";
const ATTEMPTS: &str = "x-retry-count";
const CLASS: &str = "x-failure-class";

#[track_caller]
fn assert_no_rebalance(log: &str) {
    let mut news = log.lines().filter(|line| line.contains(" partitions ")).peekable();
    assert!(news.peek().is_some() && news.all(|line| line.contains("partitions assigned")), "{log}");
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
