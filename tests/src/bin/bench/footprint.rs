//! Small jobs beside much data, whose time and memory must follow the job and not the data.

use std::time::{Duration, Instant};

use nixie_tests::{Api, Broker, Record, Reply, Rig, Service};
use reqwest::Method;
use serde_json::json;

use crate::dlt::with_letters;
use crate::spread::report;
use crate::usage::{peak_megabytes, resident_megabytes};

const LETTERS: i64 = 1_000_000;
const LARGE_RECORDS: i32 = 64;
const LARGE_BYTES: usize = 10_000_000;
const IDLE: Duration = Duration::from_secs(20);

pub fn run(broker: &Broker, runs: u8) {
    let measure = |what, once: &dyn Fn(u8) -> f64| report(what, &Vec::from_iter((0..runs).map(once)));
    println!("\nmedian (lowest to highest) of {runs} runs");
    let many_routes = with_routes(broker, 40);
    measure("status of 40 routes, seconds", &|_| seconds(|| assert_eq!(many_routes.ask(&["status"]).len(), 40)));

    let rig = with_letters(&broker.address, "footprint", LETTERS);
    measure("dlt export | head -1, seconds", &|_| {
        seconds(|| assert_eq!(rig.spawn_script(r#""$0" dlt export | head -1"#).wait().json_lines().len(), 1))
    });
    measure("a refused dry run, peak MB", &|_| refused_dry_run(&rig));
    measure("10 routes of other groups, peak MB", &|_| other_groups(&rig));

    let service = Service::start(|_| Reply::after(3000, 200)).without_history();
    let rig = with_large_records(broker);
    let (peaks, idle): (Vec<_>, Vec<_>) = (0..runs).map(|run| large_calls(&rig, &service, run)).unzip();
    report("64 calls of 10 MB, peak MB", &peaks);
    report("then idle for 20 s, resident MB", &idle);
}

fn seconds(job: impl FnOnce()) -> f64 {
    let start = Instant::now();
    job();
    start.elapsed().as_secs_f64()
}

fn route_table(name: &str, source: &str) -> String {
    format!("[routes.{name}]\ntopics = ['{source}']\nstart = 'latest'\nprocessor.plugin = 'builtin:json'\n")
}

fn with_routes(broker: &Broker, count: usize) -> Rig {
    let rig = Rig::bare(&broker.address, "routes");
    let names = Vec::from_iter((0..count).map(|number| format!("route-{number}")));
    names.iter().for_each(|name| rig.kafka.create(name, 3, &[]));
    rig.configure_whole(&String::from_iter(names.iter().map(|name| route_table(name, name))));
    rig.catch_up();
    rig
}

fn refused_dry_run(rig: &Rig) -> f64 {
    let mut console = rig.spawn(&["console"]);
    let order = json!({ "action": "redrive", "filter": {}, "to": "route" });
    let (_, answer) = Api::new(&console.console(), None).send(Method::POST, "/api/v1/dry-runs", Some(&order));
    assert!(answer.contains("over 512 MiB"), "{answer}");
    let peak = peak_megabytes(console.id()).expect("the console runs");
    console.stop();
    peak
}

/// The routes share the DLT with the group that has filled it.
fn other_groups(filled: &Rig) -> f64 {
    let rig = Rig::bare(&filled.brokers, "other-groups");
    let names = Vec::from_iter((0..10).map(|number| format!("other-{number}")));
    let tables = names.iter().map(|name| route_table(name, &filled.name) + "retry.delays = []\n");
    rig.configure_whole(&String::from_iter(tables));
    let mut nixie = rig.start();
    names.iter().for_each(|name| nixie.expect_metric("nixie_open_letters", &[("route", name)], 0));
    let peak = peak_megabytes(nixie.id()).expect("nixie runs");
    nixie.stop();
    peak
}

fn with_large_records(broker: &Broker) -> Rig {
    let rig = Rig::bare(&broker.address, "large");
    rig.kafka.create("large", LARGE_RECORDS, &[("max.message.bytes", &(LARGE_BYTES + 100_000).to_string())]);
    (0..LARGE_RECORDS).for_each(|partition| rig.produce([Record::new(vec![b'x'; LARGE_BYTES]).on(partition)]));
    rig
}

fn large_calls(rig: &Rig, service: &Service, run: u8) -> (f64, f64) {
    let group = format!("large-{run}");
    let limits = "max_pending = '1GiB'\nprocessor.timeout = '1m'";
    rig.configure(&format!("group = '{group}'\n{}{limits}", Service::processor(&service.origin)));
    let nixie = rig.start();
    rig.wait_for_group(&group);
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
    std::thread::sleep(IDLE);
    let megabytes = (peak_megabytes(nixie.id()).expect("nixie runs"), resident_megabytes(nixie.id()));
    nixie.stop();
    megabytes
}
