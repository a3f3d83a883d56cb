use std::path::Path;

use super::*;
use crate::kafka::Settings;

const MINIMAL: &str = r#"
[kafka]
brokers = "localhost:9092"

[routes.my-route]
topics = ["orders"]
processor.plugin = "plugins/check.wasm"
"#;

fn parse(text: &str, file: &str, environment: &[(&str, &str)]) -> anyhow::Result<Config> {
    let environment = environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let config = Config::parse(text, Path::new(file), &environment)?;
    Settings::new(&config.kafka)?;
    Ok(config)
}

fn message(text: &str) -> String {
    format!("{:#}", parse(text, "nixie.toml", &[]).err().expect("it is refused"))
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let config = parse(MINIMAL, "etc/nixie.toml", &[]).unwrap();
    let (route, policy) = (&config.routes["my-route"], config.routes["my-route"].policy());
    assert_eq!((route.group(), route.processor.plugin.as_str()), ("my-route", "etc/plugins/check.wasm"));
    let topics =
        [route.retry_topic("t", 2), route.dead_letter_topic("t"), route.quarantine_topic("t"), route.audit_topic("t")];
    assert_eq!(topics, ["t.retry.2", "t.DLT", "t.quarantine", "t.DLT.audit"]);
    assert_eq!((policy.concurrency, policy.max_pending, policy.delays), (64, 64 << 20, vec![10_000, 300_000]));
    assert_eq!((policy.give_up_after, policy.breaker_failures, policy.breaker_probe), (3_600_000, 20, 1000));
}

#[test]
fn partition_order_has_no_retry_topics_by_default() {
    let config = parse(&format!("{MINIMAL}ordering = 'partition'"), "nixie.toml", &[]).unwrap();
    assert!(config.routes["my-route"].delays().is_empty());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let yaml = "kafka:\n  brokers: [a:1, b:2]\n\nroutes:\n  my-route:\n    topics: [orders]\n    processor: {plugin: x.wasm}\n";
    for (text, file) in [(MINIMAL, "nixie.toml"), (yaml, "nixie.yaml"), (yaml, "NIXIE.YML")] {
        for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(parse(&saved, file, &[]).unwrap().routes["my-route"].topics, ["orders"]);
        }
    }
}

#[test]
fn variables_override_keys_and_secrets_stay_text() {
    let text = format!("{MINIMAL}owner = '${{TEAM}}-$${{x}}'");
    let environment = [
        ("TEAM", "007"),
        ("NIXIE_KAFKA__BROKERS", "b:1"),
        ("NIXIE_KAFKA__PROPERTIES__SASL_PASSWORD", "007"),
        ("NIXIE_ROUTES__MY_ROUTE__CONCURRENCY", "7"),
        ("NIXIE_ROUTES__MY_ROUTE__RETRY__DELAYS", r#"["1s"]"#),
        ("NIXIE_PORT", "tcp://10.0.0.1:9464"),
    ];
    let config = parse(&text, "nixie.toml", &environment).unwrap();
    let route = &config.routes["my-route"];
    assert_eq!((config.kafka.brokers.as_str(), config.kafka.properties["sasl.password"].as_str()), ("b:1", "007"));
    assert_eq!((route.owner.as_deref(), route.concurrency, route.delays()), (Some("007-${x}"), 7, vec![1000]));
}

/// Each case is a line added to the route, then its message.
#[test]
fn a_bad_route_is_refused_with_its_key_and_the_fix() {
    let lines: Vec<_> = include_str!("refusals.txt").lines().filter(|line| !line.is_empty()).collect();
    for case in lines.chunks(2) {
        assert_eq!(message(&format!("{MINIMAL}{}", case[0])), case[1]);
    }
}

#[test]
fn a_bad_value_from_a_variable_names_the_variable() {
    let error = parse(MINIMAL, "nixie.toml", &[("NIXIE_ROUTES__MY_ROUTE__CONCURRENCY", "many")]).err().unwrap();
    assert!(format!("{error:#}").starts_with("the variable NIXIE_ROUTES__MY_ROUTE__CONCURRENCY: `routes.my-route."));
}

#[test]
fn a_bad_address_or_url_is_refused_with_its_key_and_the_fix() {
    for (line, key, fix) in [
        ("admin.listen = ':9464'", "admin.listen", r#"like "127.0.0.1:9464""#),
        ("tracing.endpoint = 'localhost:4318'", "tracing.endpoint", r#"like "http://localhost:4318""#),
        ("tracing.endpoint = 'http://localhost:4318/v1/traces'", "tracing.endpoint", "remove /v1/traces"),
        ("tracing.protocol = 'gprc'", "tracing.protocol", "did you mean `grpc`?"),
        ("tracing.success_ratio = 10", "tracing.success_ratio", "from 0 to 1"),
        ("tracing.url = 'http://localhost:16686'", "tracing.url", "contains {trace_id}"),
    ] {
        let message = message(&format!("{line}\n{MINIMAL}"));
        assert!(message.starts_with(&format!("`{key}`: ")) && message.contains(fix), "{message}");
    }
}

#[test]
fn a_property_that_would_break_a_promise_is_refused() {
    let with = |property: &str| format!("{MINIMAL}[kafka.properties]\n{property}");
    for property in [
        "enable.auto.commit = true",
        "acks = 1",
        "'topic.acks' = 0",
        "'auto.offset.reset' = 'latest'",
        "'group.id' = 'g'",
    ] {
        assert!(message(&with(property)).ends_with("; remove it"), "{property}");
    }
    assert!(message(&with("'sasl.pasword' = 'hunter2'")).contains("No such configuration property"));
    assert!(
        parse(&with("acks = 'all'\n'message.max.bytes' = 50000000\n'group.protocol' = 'consumer'"), "nixie.toml", &[])
            .is_ok()
    );
}

#[test]
fn no_message_quotes_a_secret() {
    for line in [
        "'sasl.pasword' = 'hunter2'",
        "'sasl.password' = hunter2",
        "'sasl.password' = ['hunter2']",
        "'sasl.jaas.config' = 'hunter2'",
    ] {
        let message = message(&format!("{MINIMAL}[kafka.properties]\n{line}"));
        assert!(!message.contains("hunter2"), "{message}");
    }
}
