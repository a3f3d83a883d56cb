//! TLS, SASL and ACLs on a real broker, and secrets.

use std::collections::BTreeMap;

use nixie_tests::{Record, Reply, Rig, SecuredBroker, Service, wait_until};

use crate::*;

const PASSWORD: &str = SecuredBroker::PASSWORD;

/// The daemon reaches it at `address`, with these properties. Its source has a good record and two bad ones.
fn secured(name: &str, address: &str, properties: &str) -> Rig {
    let mut rig = Rig::bare(&SecuredBroker::shared().broker.address, name).with_variable("PASSWORD", PASSWORD);
    [name, &rig.topic("out")].into_iter().for_each(|topic| rig.kafka.create(topic, 1, &[]));
    let too_large = Record::new([b"scramble ", &*noise(20_000)].concat());
    rig.kafka.create(&rig.topic("DLT"), 1, &[("max.message.bytes", "10000")]);
    rig.produce([Record::new("ok"), Record::new("odd"), too_large]);
    rig.brokers = address.into();
    configure(&rig, properties);
    rig
}

fn configure(rig: &Rig, properties: &str) {
    rig.configure_probe(&format!("{ONE_HOP}[kafka.properties]\n{properties}"));
}

fn sasl(mechanism: &str, user: &str) -> String {
    format!(
        "'security.protocol' = 'SASL_SSL'\n'ssl.ca.location' = '{}'\n'sasl.mechanism' = '{mechanism}'
         'sasl.username' = '{user}'\n'sasl.password' = '${{PASSWORD}}'",
        SecuredBroker::shared().file("ca.pem")
    )
}

fn mutual() -> String {
    let [authority, own, key] = ["ca.pem", "client.pem", "client.key"].map(|file| SecuredBroker::shared().file(file));
    format!(
        "'security.protocol' = 'SSL'\n'ssl.ca.location' = '{authority}'\n'ssl.key.password' = '${{PASSWORD}}'
         'ssl.certificate.location' = '{own}'\n'ssl.key.location' = '{key}'"
    )
}

/// Exactly what `nixie topics` lists for these rigs.
fn grant(rigs: &[Rig], users: &[String]) {
    let mut resources = BTreeMap::<_, Vec<String>>::new();
    for needed in rigs.iter().flat_map(|rig| rig.ask(&["topics"])) {
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        let operations = needed["acls"].as_array().unwrap().iter().map(|acl| format!("--operation={}", text(acl)));
        let resource = format!("--{}={}", text(&needed["resource"]), text(&needed["name"]));
        resources.entry(Vec::from_iter(operations)).or_default().push(resource);
    }
    for (operations, resources) in resources {
        let users = users.iter().map(|user| format!("--allow-principal=User:{user}"));
        SecuredBroker::shared().add_acls(users.chain(operations).chain(resources));
    }
}

/// A crash may repeat a write, so repeats are left out.
fn assert_all_settled(rig: &Rig) {
    let mut attempts =
        Vec::from_iter(rig.kafka.read(&rig.topic("DLT")).iter().map(|it| it.header(ATTEMPTS).to_owned()));
    attempts.sort();
    attempts.dedup();
    assert_eq!((attempts, rig.commits()), (vec!["1".into(), "2".into()], vec![3]), "{}", rig.name);
    assert_eq!(rig.kafka.read(&rig.topic("out"))[0].text(), "ok");
}

#[test]
fn each_way_to_log_in_serves_with_the_listed_acls() {
    let SecuredBroker { sasl_address, mutual_address, .. } = SecuredBroker::shared();
    let rigs = [
        secured("by-plain", sasl_address, &sasl("PLAIN", "plain-0")),
        secured("by-scram-256", sasl_address, &sasl("SCRAM-SHA-256", "scram")),
        secured("by-scram-512", sasl_address, &sasl("SCRAM-SHA-512", "scram")),
        secured("by-certificate", mutual_address, &mutual()),
    ];
    assert_has(&rigs[0].run(&["run"], 1).stderr, &["`by-plain` may not be used", "nixie topics"]);
    grant(&rigs, &["plain-0", "scram", "CN=client"].map(String::from));
    for rig in rigs {
        let log = rig.catch_up().stderr;
        assert!(!log.contains(PASSWORD) && !log.contains("trouble"), "{log}");
        assert_all_settled(&rig);
        for command in ["check", "status", "dlt export"] {
            assert!(!format!("{:?}", rig.run(&words(command), 0)).contains(PASSWORD));
        }
    }
}

#[test]
fn a_wrong_password_or_certificate_is_named_and_no_secret_is_shown() {
    let cluster = SecuredBroker::shared();
    let wrong = |properties: String| properties.replace("${PASSWORD}", "wrong-secret");
    let no_certificate = mutual().lines().take(2).collect::<Vec<_>>().join("\n");
    let refusals = [
        (&cluster.sasl_address, wrong(sasl("PLAIN", "plain-0")), 1, "check the `sasl.*` properties"),
        (&cluster.sasl_address, wrong(sasl("SCRAM-SHA-512", "scram")), 1, "check the `sasl.*` properties"),
        (&cluster.sasl_address, sasl("PLAIN", "plain-0").replace("ca.pem", "stranger.pem"), 1, "ssl.ca.location"),
        (&cluster.mutual_address, no_certificate, 1, "certificate"),
        (&cluster.mutual_address, wrong(mutual()), 2, "ssl.key"),
        (&format!("user:wrong-secret@{}", cluster.sasl_address), String::new(), 2, "takes no credentials"),
    ];
    let runs = refusals.map(|(address, properties, status, cause)| {
        let rig = Rig::bare(address, "refused").with_variable("PASSWORD", PASSWORD);
        configure(&rig, &properties);
        (rig.spawn(&["run"]), rig, status, cause)
    });
    for (nixie, _rig, status, cause) in runs {
        let refusal = nixie.wait().expect_status(status).stderr;
        assert!(refusal.contains(cause) && !refusal.contains("-secret"), "{refusal}");
    }
}

#[test]
fn each_missing_acl_is_named_and_loses_nothing() {
    let missing = [
        ("Read", "topic", "", "grant Read on the topic `{name}`"),
        ("Read", "topic", ".retry.1", "grant Read"),
        ("Read", "topic", ".checkpoints", "grant Read"),
        ("Read", "group", "", "grant Read on the group `{name}`"),
        ("Write", "topic", ".out", "grant Write"),
        ("Write", "topic", ".retry.1", "grant Write"),
        ("Write", "topic", ".checkpoints", "grant Write"),
        ("Write", "topic", ".DLT", "grant Write"),
        ("Write", "topic", ".DLT.overflow", "grant Write"),
        ("DescribeConfigs", "topic", ".DLT", "grant DescribeConfigs"),
        ("Create", "topic", ".quarantine", "grant Create"),
    ];
    let (cluster, users) =
        (SecuredBroker::shared(), Vec::from_iter((0..=missing.len()).map(|at| format!("plain-{at}"))));
    let rig = |user| secured(&format!("lacks-{user}"), &cluster.sasl_address, &sasl("PLAIN", user));
    let rigs = Vec::from_iter(users[1..].iter().map(String::as_str).map(rig));
    grant(&rigs, &users);
    for (((operation, kind, suffix, fix), rig), user) in missing.into_iter().zip(rigs).zip(&users[1..]) {
        let name = format!("{}{suffix}", rig.name);
        if (operation, suffix) == ("Read", ".retry.1") {
            // A retry topic is read only for a record that is not in memory.
            rig.kafka.create(&name, 1, &[]);
            rig.kafka.produce(&name, [Record::new("ok")]);
        }
        let denial = [format!("--deny-principal=User:{user}"), format!("--operation={operation}")];
        cluster.add_acls(denial.into_iter().chain([format!("--{kind}={name}")]));
        let mut nixie = rig.spawn(&["run"]);
        assert_has(&nixie.wait_for_log(&fix.replace("{name}", &rig.name)), &[&format!("`{name}`")]);
        if !nixie.has_ended() {
            nixie.signal("TERM");
        }
        nixie.wait();

        configure(&rig, &sasl("PLAIN", &users[0]));
        rig.catch_up();
        assert_all_settled(&rig);
    }
}

#[test]
fn a_secret_in_the_settings_is_in_no_log_status_metric_span_letter_or_control_record() {
    let (service, collector) = (Service::start(|_| Reply::now(404)), Service::start(|_| Reply::now(200)));
    let rig = Rig::new("secrets", 1).with_variable("TOKEN", PASSWORD);
    let Service { origin, .. } = &service;
    rig.configure(&format!(
        "processor = {{ plugin = 'builtin:http', allow_http = ['{origin}'], settings = {{ url = '{origin}/in?token=${{TOKEN}}', headers.authorization = 'Bearer ${{TOKEN}}' }} }}
         [tracing]\nendpoint = '{}'",
        collector.origin
    ));
    rig.produce_values(["one"]);
    let mut nixie = rig.start();
    rig.wait_for_no_lag();
    assert_eq!(service.requests()[0].header("authorization"), format!("Bearer {PASSWORD}"));
    wait_until("the spans", || collector.requests().iter().any(|export| export.body.contains("POST")));

    let mut shown = vec![nixie.get("/metrics").1];
    let commands = ["status --json", "check", "topics", "plugin list --json", "dlt show secrets.DLT:0:0 --json"];
    shown.extend(commands.map(|command| format!("{:?}", rig.run(&words(command), 0))));
    shown.extend(rig.kafka.read("secrets.nixie").iter().map(Record::text));
    shown.push(nixie.stop().stderr);
    shown.extend(collector.requests().into_iter().map(|export| export.body));
    for lines in ["processor.settings.blurt = 'Bearer ${TOKEN}'", "concurrency = '${TOKEN}'", "owner = ${TOKEN}"] {
        rig.configure_probe(lines);
        shown.push(rig.run(&["check"], 2).stderr);
    }
    shown.into_iter().for_each(|text| assert!(!text.contains(PASSWORD), "{text}"));
}
