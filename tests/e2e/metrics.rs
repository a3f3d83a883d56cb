//! Metrics and health, on the admin listener and over OTLP.

use std::fs;
use std::net::TcpListener;

use nixie_tests::{Record, Reply, Rig, Service, component, free_addresses, wait_until, web};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use prost::Message;

use crate::*;

#[test]
fn each_outcome_is_counted_and_a_swap_shows() {
    let rig = Rig::new("counted", 1);
    fs::copy(component("probe-classifier"), rig.path("judge.wasm")).unwrap();
    rig.configure_probe("owner = \"a \\\"team\\\"\\n\"\nclassifier.plugin = 'judge.wasm'\non.defect = { attempts = 1, retry_topics = true }\nretry.delays = ['1h']");
    let mut nixie = rig.start();
    let orders = [
        "ok",
        "log 0",
        "fail dead-letter",
        "fail quarantine",
        "fail quarantine",
        "fail out",
        "fail skip",
        "fail panic",
    ];
    rig.produce_values(orders);
    for (outcome, count) in
        [("processed", 2), ("dead_lettered", 1), ("quarantined", 2), ("diverted", 1), ("skipped", 1), ("retried", 1)]
    {
        let labels = [("route", "counted"), ("owner", r#"a \"team\"\n"#), ("topic", "counted"), ("outcome", outcome)];
        nixie.expect_metric("nixie_records_total", &labels, count);
    }
    nixie.expect_metric("nixie_failures_total", &[("class", "rejected"), ("error_type", "quarantine")], 2);
    nixie.expect_metric("nixie_time_to_park_seconds_count", &[("class", "rejected")], 4);
    nixie.expect_metric("nixie_plugin_call_seconds_count", &[("role", "processor")], 8);
    nixie.expect_metric("nixie_plugin_call_seconds_count", &[("role", "classifier")], 6);
    nixie.expect_metric("nixie_consecutive_parked", &[("partition", "0")], 4);
    nixie.expect_metric("nixie_consecutive_parked_peak", &[("partition", "0")], 4);
    nixie.expect_metric("nixie_lag_records", &[("topic", "counted")], 0);
    nixie.expect_metric("nixie_lag_records", &[("topic", "counted.retry.1")], 1);
    rig.produce_values(["ok"]);
    nixie.expect_metric("nixie_consecutive_parked", &[("partition", "0")], 0);

    fs::write(rig.path("judge.wasm"), "not wasm").unwrap();
    nixie.expect_metric("nixie_plugin_swaps_total", &[("result", "refused")], 1);
    fs::copy(component("library-classifier"), rig.path("judge.wasm")).unwrap();
    let swapped = nixie.wait_for_log("plugin swapped");
    let digest = swapped.rsplit_once("judge.wasm@").unwrap().1.trim_end_matches('"');
    nixie.expect_metric("nixie_plugin_swaps_total", &[("result", "swapped")], 1);
    nixie.expect_metric("nixie_plugin_info", &[("plugin", "judge.wasm"), ("digest", digest)], 1);
    nixie.expect_metric("nixie_plugin_info", &[("role", "classifier")], 1);
}

#[test]
fn an_error_type_for_each_record_makes_a_bounded_number_of_series() {
    let rig = Rig::new("invented", 1);
    rig.configure_probe(&format!("{AT_ONCE}{NO_DEPLOY_HOLD}ordering = 'partition'"));
    rig.produce((0..3000).map(|number| Record::new(format!("fail type-{number}"))).chain([Record::new("panic")]));
    let mut nixie = rig.start();
    nixie.expect_metric("nixie_failures_total", &[("error_type", "nixie.trap")], 1);
    nixie.expect_metric("nixie_failures_total", &[("error_type", "other")], 2900);
    assert_eq!(nixie.get("/metrics").1.lines().filter(|line| line.starts_with("nixie_failures_total")).count(), 102);
}

#[test]
fn a_held_route_is_ready_and_its_lag_grows_although_it_is_paused() {
    let (rig, service) = (Rig::new("held", 1), Service::start(|_| Reply::now(503)));
    configure_http(
        &rig,
        &service,
        "max_pending = '64KiB'\nbreaker = { failures = 1, probe = '50ms' }\nretry = { delays = [], backoff = '1ms', max_backoff = '1ms' }",
    );
    let mut nixie = rig.start();
    rig.produce(numbered(500, 1));
    nixie.expect_metric("nixie_route_held", &[("reason", "breaker")], 1);
    nixie.expect_metric("nixie_stuck_offset", &[("partition", "0"), ("reason", "fills_max_pending")], 0);
    rig.produce(numbered(200, 1));
    nixie.expect_metric("nixie_lag_records", &[], 700);
    assert_eq!([nixie.get("/healthz").0, nixie.get("/readyz").0, nixie.get("/other").0], [200, 200, 404]);

    service.answer(|_| Reply::now(200));
    nixie.expect_metric("nixie_lag_records", &[], 0);
    nixie.expect_metric("nixie_route_held", &[], 0);
    assert!(!nixie.get("/metrics").1.contains("nixie_stuck_offset"));
}

#[test]
fn it_is_alive_but_not_ready_while_it_starts_and_while_it_stops() {
    let [nowhere, admin] = free_addresses();
    let statuses = || ["/healthz", "/readyz"].map(|path| web::get(&admin, path, &[]));
    let expect = |phase: &str| {
        wait_until(phase, || statuses() == [Some((200, "ok\n".into())), Some((503, format!("{phase}\n")))]);
    };
    let rig = Rig::bare(&nowhere, "starting").with_variable("NIXIE_ADMIN__LISTEN", &admin);
    rig.configure_probe("");
    let starting = rig.spawn(&["run"]);
    expect("starting");
    drop(starting);

    let rig = Rig::new("stopping", 1).with_variable("NIXIE_ADMIN__LISTEN", &admin);
    let service = Service::start(|_| Reply::never());
    configure_http(&rig, &service, "processor.timeout = '1h'");
    rig.produce_values(["{}"]);
    let stopping = rig.start();
    wait_until("a call in flight", || service.count() == 1);
    stopping.signal("TERM");
    expect("stopping");
}

#[test]
fn an_address_that_is_taken_is_an_error_also_as_json() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::new("taken", 1).with_variable("NIXIE_ADMIN__LISTEN", &taken.local_addr().unwrap().to_string());
    rig.configure_probe("");
    let ended = rig.spawn(&["run", "--log-format", "json"]).wait().expect_status(1);
    let line: serde_json::Value = serde_json::from_str(&ended.stderr).unwrap();
    assert_eq!(line["level"], "ERROR");
    assert_has(line["message"].as_str().unwrap(), &["cannot listen on 127.0.0.1:", "change `admin.listen`"]);
}

#[test]
fn metrics_are_exported_over_otlp_to_the_last_record() {
    let collector = Service::start(|_| Reply::now(200));
    let rig = Rig::new("pushed", 1)
        .with_variable("NIXIE_ADMIN__LISTEN", "off")
        .with_variable("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.origin)
        .with_variable("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=s3cret");
    rig.configure_probe("");
    rig.produce_values(["log 0"; 7]);
    assert!(!rig.catch_up().stderr.contains("s3cret"));

    let export = collector.requests().pop().unwrap();
    assert_eq!((&*export.path, export.header("x-api-key")), ("/v1/metrics", "s3cret"));
    let export = ExportMetricsServiceRequest::decode(export.bytes).unwrap();
    let metrics = &export.resource_metrics[0].scope_metrics[0].metrics;
    let data = |name: &str| metrics.iter().find(|metric| metric.name == name).and_then(|metric| metric.data.as_ref());
    let (Some(Data::Sum(records)), Some(Data::Histogram(calls))) = (data("nixie.records"), data("nixie.plugin.call"))
    else {
        panic!("{metrics:?}")
    };
    let counted: Vec<_> =
        records.data_points.iter().filter_map(|it| it.value).filter(|it| *it != Value::AsInt(0)).collect();
    assert_eq!((counted, calls.data_points.iter().map(|it| it.count).sum::<u64>()), (vec![Value::AsInt(7)], 7));
}
