//! Traces, as a real Jaeger has them.

use std::net::TcpListener;
use std::process::Command;

use nixie_tests::{Jaeger, Record, Reply, Rig, Service, component, free_addresses, wait_for, wait_until};
use serde_json::Value;

use crate::*;

const FAILURE: &str = "x-failure-traceparent";

fn trace_of(traceparent: &str) -> &str {
    traceparent.split('-').nth(1).unwrap()
}

fn span_of(traceparent: &str) -> &str {
    traceparent.split('-').nth(2).unwrap()
}

fn random_trace() -> String {
    format!("{:032x}", fastrand::u128(1 << 127..))
}

fn traced(name: &str) -> Rig {
    Rig::new(name, 1)
        .with_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{}/v1/traces", Jaeger::shared().http))
}

fn count_of(record: &Record, header: &str) -> usize {
    record.headers.iter().filter(|(name, _)| name == header.as_bytes()).count()
}

#[test]
fn one_trace_leads_from_upstream_through_a_retry_topic_and_a_restart_to_the_letter() {
    let (jaeger, rig) = (Jaeger::shared(), Rig::new("traced", 1));
    let service = Service::start(|request| Reply::now(if request.header("nixie-attempt") == "3" { 404 } else { 503 }));
    let configure = |delay: &str, tracing: &str| {
        let lines = format!(
            "owner = 'loans'\non.transient.attempts = 2\nretry = {{ backoff = '10ms', delays = ['{delay}'] }}
             classifier = {{ plugin = 'builtin:rules', settings.rules = [{{ error_type = 'http.404', class = 'rejected' }}] }}
             [tracing]\n{tracing}"
        );
        configure_http(&rig, &service, &lines);
    };
    configure("1h", &format!("endpoint = '{}'", jaeger.http));
    let first = rig.start();
    jaeger.within_upstream_span(|upstream| {
        rig.produce([Record::keyed("MARKER", "MARKER").with_header("traceparent", upstream)]);
    });
    let retry = rig.expect("retry.1", 1).remove(0);
    let first_log = first.stop().stderr;
    configure("1ms", &format!("endpoint = '{}'\nprotocol = 'grpc'\nurl = 'http://jaeger/{{trace_id}}'", jaeger.grpc));
    let second_log = rig.catch_up().stderr;

    let letter = rig.expect("DLT", 1).remove(0);
    let id = trace_of(letter.header(FAILURE));
    let trace = jaeger.trace(id, 16);
    let expected = "POST /loans
  process traced
    POST
    classify
  wait in place
  process traced
    POST
    classify
    send traced.retry.1
    commit traced
  wait traced.retry.1
  process traced.retry.1
    POST
    classify
    send traced.DLT
    commit traced.retry.1";
    assert_eq!(trace.tree().join("\n"), expected);
    assert_eq!(
        [&retry, &letter].map(|record| [count_of(record, "traceparent"), count_of(record, FAILURE)]),
        [[1, 1]; 2]
    );
    assert_eq!(span_of(letter.header("traceparent")), trace.0[0].id);

    let [last, hop, park] =
        ["process traced.retry.1", "send traced.retry.1", "send traced.DLT"].map(|it| trace.named(it)[0]);
    assert_eq!((&*hop.id, &*park.id), (span_of(retry.header(FAILURE)), span_of(letter.header(FAILURE))));
    assert_eq!(last.links, [&*hop.id]);
    assert_ne!(last.tags(["service.instance.id"]), hop.tags(["service.instance.id"]));
    assert_eq!(
        last.tags([
            "span.kind",
            "messaging.system",
            "messaging.operation.type",
            "messaging.consumer.group.name",
            "error.type"
        ]),
        ["consumer", "kafka", "process", "traced", "http.404"]
    );
    assert_eq!(
        park.tags(["span.kind", "messaging.destination.partition.id", "messaging.kafka.offset", "nixie.purpose"]),
        ["producer", "0", "0", "dead-letter"]
    );
    for span in &trace.0[1..] {
        let [attempt, class, error_type] = span.tags(["nixie.attempt", "nixie.class", "nixie.error_type"]);
        let failure = if attempt == "3" { ["rejected", "http.404"] } else { ["transient", "http.503"] };
        assert_eq!([class, error_type], failure, "{span:?}");
        assert_eq!(
            span.tags(["nixie.origin", "nixie.owner", "nixie.processor", "nixie.classifier"]),
            ["traced:0:0", "loans", letter.header("x-processor"), letter.header("x-classifier")]
        );
    }
    let passed_on: Vec<_> = service.requests().iter().map(|request| request.header("traceparent").to_owned()).collect();
    assert_eq!(passed_on, trace.named("POST").iter().map(|span| format!("00-{id}-{}-01", span.id)).collect::<Vec<_>>());

    assert_has(&second_log, &[&format!("trace_id={id} trace_url=\"http://jaeger/{id}\"")]);
    assert!(!format!("{trace:?}{first_log}{second_log}").contains("MARKER"));
}

#[test]
fn a_failure_is_traced_from_its_first_attempt_whatever_its_context() {
    let (jaeger, rig) = (Jaeger::shared(), traced("contexts"));
    rig.configure_probe(ONE_HOP);
    let (ids, span) = ([(); 4].map(|()| random_trace()), "b7ad6b7169203331");
    let odd = |key: &str| Record::keyed(key, "odd");
    rig.produce([
        odd("0").with_header("traceparent", format!("00-{}-{span}-00", ids[0])),
        odd("1").with_header("b3", format!("{}-{span}-0", ids[1])),
        odd("2").with_header("X-B3-TraceId", &*ids[2]).with_header("X-B3-SpanId", span),
        odd("3").with_header("trace-id", &*ids[3]),
        odd("4").with_header("trace-id", "order-4711"),
        odd("5").with_header("traceparent", b"\xff"),
        odd("6"),
    ]);
    rig.catch_up();

    let mut letters = rig.expect("DLT", 7);
    letters.sort();
    let found: Vec<_> = letters.iter().map(|letter| trace_of(letter.header(FAILURE))).collect();
    assert_eq!(found[..4], ids);
    let expected = "process contexts
  classify
  send contexts.retry.1
    wait contexts.retry.1
    process contexts.retry.1
      classify
      send contexts.DLT
      commit contexts.retry.1
  commit contexts";
    for (index, id) in found.iter().enumerate() {
        let trace = jaeger.trace(id, 9);
        assert_eq!(trace.tree().join("\n"), expected, "record {index}");
        assert_eq!(trace.named("process contexts")[0].parent.as_deref(), (index < 3).then_some(span));
    }
    assert_eq!(jaeger.search("nixie.header.trace-id", "order-4711"), [found[4]]);
    assert_eq!(jaeger.search("nixie.origin", "contexts:0:6"), [found[6]]);
}

#[test]
fn a_record_that_runs_again_after_a_crash_stays_in_its_trace() {
    let (jaeger, rig) = (Jaeger::shared(), traced("crashed"));
    let service = Service::start(|_| Reply::now(503));
    let lines =
        "retry = { backoff = '1h', max_backoff = '1h', delays = [] }\n[kafka.properties]\n'group.instance.id' = 'only'";
    configure_http(&rig, &service, lines);
    rig.produce_values(["{}"]);
    let killed = rig.start();
    wait_until("the first attempt's span", || !jaeger.search("nixie.origin", "crashed:0:0").is_empty());
    drop(killed);
    service.answer(|_| Reply::now(404));
    rig.catch_up();

    let trace = jaeger.trace(trace_of(rig.expect("DLT", 1)[0].header(FAILURE)), 8);
    let errors: Vec<_> = trace.named("process crashed").iter().map(|span| span.tags(["error.type"])[0]).collect();
    assert_eq!(errors, ["http.503", "http.404"]);
}

#[test]
fn a_success_has_a_span_only_if_it_is_sampled_and_its_outputs_and_logs_bear_the_trace() {
    let (jaeger, rig) = (Jaeger::shared(), traced("sampled").with_variable("NIXIE_LOG_FORMAT", "json"));
    rig.configure_probe("ordering = 'partition'");
    let [sampled, unsampled, logged] =
        ["01", "00", "00"].map(|it| format!("00-{}-b7ad6b7169203331-{it}", random_trace()));
    let with = |order: &str, traceparent: &str| Record::new(order).with_header("traceparent", traceparent);
    rig.produce([with("emit 1", &unsampled), Record::new("emit 1"), with("ok", &unsampled), with("log 1", &logged)]);
    rig.produce([with("emit 1", &sampled)]);
    let log = rig.catch_up().stderr;

    let trace = jaeger.trace(trace_of(&sampled), 2);
    assert_eq!(trace.tree(), ["process sampled", "  send sampled.out"]);
    assert_eq!(jaeger.search("nixie.route", "sampled"), [trace_of(&sampled)]);
    let outputs = rig.expect("out", 4);
    assert_eq!(outputs.iter().map(|output| count_of(output, "traceparent")).collect::<Vec<_>>(), [1, 0, 1, 1]);
    assert_eq!([0, 2].map(|index| outputs[index].header("traceparent")), [&unsampled; 2]);
    assert_eq!(outputs[3].header("traceparent"), format!("00-{}-{}-01", trace_of(&sampled), trace.0[1].id));

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let said = lines.iter().find(|line| line["message"] == "plugin says").unwrap();
    assert_eq!([&said["level"], &said["route"], &said["trace_id"]], ["INFO", "sampled", trace_of(&logged)]);

    rig.configure_probe("[tracing]\nsuccess_ratio = 1");
    rig.produce_values(["log 0"]);
    rig.catch_up();
    wait_until("a span of the success", || jaeger.search("nixie.origin", "sampled:0:5").len() == 1);
}

#[test]
fn a_refused_write_a_refused_output_and_a_failed_classifier_show_in_the_trace() {
    let (jaeger, rig) = (Jaeger::shared(), traced("refused"));
    rig.kafka.create("refused.DLT", 1, &[("max.message.bytes", "100")]);
    let classifier = component("probe-classifier");
    rig.configure_probe(&format!("on.defect.attempts = 1\nclassifier.plugin = '{}'", classifier.display()));
    rig.produce([Record::keyed("MARKER", "emit 2000000"), Record::keyed("MARKER 2", "fail panic")]);
    let mut nixie = rig.start();
    nixie.wait_for_log("partition is blocked");
    rig.kafka.alter("refused.DLT", "max.message.bytes", "1000000");
    let letters = rig.expect("DLT", 2);
    nixie.stop();

    let mut seen = Vec::new();
    for letter in &letters {
        let id = trace_of(letter.header(FAILURE));
        let trace =
            wait_for("the commit", || Some(jaeger.trace(id, 1)).filter(|it| !it.named("commit refused").is_empty()));
        assert!(!format!("{trace:?}").contains("MARKER"));
        assert_eq!(trace.tree().iter().filter(|line| !line.starts_with(' ')).count(), 1, "{:?}", trace.tree());
        seen.extend(trace.0.iter().map(|span| format!("{}: {}", span.name, span.tags(["error.type"])[0])));
    }
    for span in [
        "process refused: nixie.output-refused",
        "classify: nixie.trap",
        "send refused.DLT: nixie.write-failed",
        "send refused.DLT: ",
    ] {
        assert!(seen.iter().any(|seen| seen == span), "`{span}` is not in {seen:?}");
    }
}

#[test]
fn a_dead_or_silent_collector_holds_up_nothing_and_dropped_spans_are_counted() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let [dead] = free_addresses();
    let silent_address = silent.local_addr().unwrap().to_string();
    for (name, address, protocol, reason) in [
        ("dead-collector", &dead, "http/protobuf", "export_failed"),
        ("silent-collector", &silent_address, "http/protobuf", "queue_full"),
        ("silent-grpc", &silent_address, "grpc", "queue_full"),
    ] {
        // Longer than the tests' timeout, so whatever waited for an export would fail this.
        let rig = Rig::new(name, 1)
            .with_variable("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
            .with_variable("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .with_variable("OTEL_BSP_MAX_QUEUE_SIZE", "100");
        rig.configure_probe(&format!("{AT_ONCE}{NO_DEPLOY_HOLD}[tracing]\nendpoint = 'http://{address}'"));
        rig.produce_values(["fail boom"; 500]);
        let mut nixie = rig.start();
        rig.wait_for_no_lag();
        nixie.wait_for_metric("nixie_dropped_spans_total", &[("reason", reason)], |dropped| dropped > 0.0);
        let warning =
            if address == &dead { "the collector does not take an export" } else { "the last spans were dropped" };
        assert_has(&nixie.stop().stderr, &[warning]);
        rig.expect("DLT", 500);
    }
}

#[test]
fn with_the_sdk_disabled_nothing_is_exported_and_a_letter_still_names_its_trace() {
    let collector = Service::start(|_| Reply::now(200));
    let rig = Rig::new("disabled", 1).with_variable("OTEL_SDK_DISABLED", "true");
    rig.configure_probe(&format!("on.defect.attempts = 1\n[tracing]\nendpoint = '{}'", collector.origin));
    let upstream = format!("00-{}-b7ad6b7169203331-01", random_trace());
    rig.produce([Record::keyed("k", "fail a").with_header("traceparent", &*upstream), Record::keyed("k", "fail b")]);
    rig.catch_up();

    let letters = rig.expect("DLT", 2);
    assert_eq!(letters[0].header(FAILURE), upstream);
    assert!(letters[1].header(FAILURE).ends_with("-00") && trace_of(letters[1].header(FAILURE)).len() == 32);
    assert_eq!(collector.count(), 0);
}

#[test]
fn both_protocols_reach_a_collector_that_wants_tls_and_a_client_certificate() {
    let rig = Rig::new("collector-tls", 1);
    let [certificate, key] = ["own.pem", "own.key"].map(|file| rig.path(file).display().to_string());
    let made = Command::new("openssl")
        .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=collector".split(' '))
        .args(["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"])
        .args(["-out", &certificate, "-keyout", &key])
        .output();
    assert!(made.unwrap().status.success());
    let jaeger =
        Jaeger::start(&format!("tls: {{ cert_file: {certificate}, key_file: {key}, client_ca_file: {certificate} }}"));
    let rig = rig
        .with_variable("OTEL_EXPORTER_OTLP_CERTIFICATE", &certificate)
        .with_variable("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate)
        .with_variable("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key)
        .with_variable("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .with_variable("OTEL_SERVICE_NAME", "loans")
        .with_variable("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test");

    for (count, (protocol, url)) in (1..).zip([("http/protobuf", &jaeger.http), ("grpc", &jaeger.grpc)]) {
        let tracing = format!("[tracing]\nprotocol = '{protocol}'\nendpoint = '{}'", url.replace("http:", "https:"));
        rig.configure_probe(&format!("on.defect.attempts = 1\n{tracing}"));
        rig.produce_values(["fail boom"]);
        let nixie = rig.start();
        let trace = jaeger.trace(trace_of(rig.expect("DLT", count)[count - 1].header(FAILURE)), 4);
        assert_eq!(trace.0[0].tags(["service.name", "deployment.environment.name"]), ["loans", "test"]);
        nixie.stop();
    }
}

#[test]
fn a_redrive_is_a_span_in_the_records_trace_and_so_is_what_follows() {
    let (rig, id) = (traced("traced-redrive"), random_trace());
    rig.configure_probe("on.defect.attempts = 1");
    rig.produce([Record::new("fail boom").with_header("traceparent", format!("00-{id}-00f067aa0ba902b7-00"))]);
    rig.catch_up();
    rig.run(&["dlt", "redrive", "--to", "source", "--pipe", "echo sleep 1", "--batch", "b", "--execute"], 0);
    rig.catch_up();
    let expected = "process traced-redrive
  classify
  send traced-redrive.DLT
    redrive traced-redrive
      process traced-redrive
        commit traced-redrive
  commit traced-redrive";
    let trace = Jaeger::shared().trace(&id, 7);
    assert_eq!(trace.tree().join("\n"), expected);
    let tags = trace.named("redrive traced-redrive")[0].tags(["nixie.letter", "nixie.batch", "messaging.kafka.offset"]);
    assert_eq!(tags, ["traced-redrive.DLT:0:0", "b", "1"]);
    assert_eq!(count_of(&rig.kafka.expect("traced-redrive", 2)[1], "traceparent"), 1);
}

#[test]
fn one_trace_spans_two_retry_topics_a_restart_the_dlt_and_a_redrive() {
    let (rig, id) = (traced("traced-life"), random_trace());
    let service = Service::start(|request| Reply::now(if request.header("nixie-attempt") == "3" { 404 } else { 503 }));
    let upstream = format!("00-{id}-00f067aa0ba902b7-01");
    configure_http(&rig, &service, "retry.delays = ['1ms', '1h']\non.transient.attempts = 1");
    rig.produce([Record::new("one").with_header("traceparent", upstream.clone())]);
    let nixie = rig.start();
    rig.expect("retry.2", 1);
    nixie.stop();
    configure_http(&rig, &service, "retry.delays = ['1ms', '1ms']");
    rig.catch_up();
    service.answer(|_| Reply::now(200));
    rig.run(&words("dlt redrive --to route --execute"), 0);
    rig.catch_up();

    let topics = ["retry.1", "retry.2", "DLT", "checkpoints"].map(|suffix| rig.topic(suffix));
    let copies = topics.iter().flat_map(|topic| rig.kafka.read(topic)).filter(|record| record.text() == "one");
    let seen = copies.map(|copy| (count_of(&copy, "traceparent"), copy.header("traceparent") == upstream));
    assert_eq!(Vec::from_iter(seen), [(1, true); 4]);
    let traces = Vec::from_iter(service.requests().iter().map(|call| trace_of(call.header("traceparent")).to_owned()));
    assert_eq!(traces, [id.as_str(); 4]);
    wait_until("every span", || Jaeger::shared().trace(&id, 1).named("POST").len() == 4);
}
