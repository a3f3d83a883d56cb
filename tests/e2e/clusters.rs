//! Clusters, groups and machines that are not like the developer's.

use std::fs::File;
use std::io::Read;

use nixie_tests::{Broker, Cluster, Record, Reply, Rig, SecuredBroker, Service, WAIT_TIMEOUT, wait_until};
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::*;

fn has_trouble(troubles: &Value, problem: &str) -> bool {
    troubles.as_array().is_some_and(|troubles| troubles.iter().any(|trouble| trouble["problem"] == problem))
}

/// A test may not change the system's store, so this shows only that it is found.
#[test]
fn tls_with_no_named_authority_loads_the_systems_certificates() {
    let rig = Rig::bare(&SecuredBroker::shared().mutual_address, "system-store");
    rig.configure_probe("[kafka.properties]\n'security.protocol' = 'SSL'\ndebug = 'security'");
    let mut check = rig.spawn_with(&[("NIXIE_LOG", "debug")], &["check"]);
    assert_has(&check.wait_for_log("CA certificate location"), &["Setting default", "/etc/"]);
}

#[test]
fn nixies_topics_inherit_min_insync_replicas_and_check_warns_of_less() {
    let cluster = Cluster::start();
    let rig = Rig::bare(&cluster.addresses, "durable");
    rig.kafka.create("durable", 1, &[("min.insync.replicas", "3")]);
    rig.kafka.create_on("durable.quarantine", &[1], &[("min.insync.replicas", "1")]);
    rig.configure("processor.plugin = 'builtin:json'");
    rig.run(&words("topics --create"), 0);
    for suffix in ["DLT", "retry.1", "retry.2", "DLT.audit", "DLT.overflow", "nixie", "checkpoints"] {
        assert_eq!(rig.kafka.setting(&rig.topic(suffix), "min.insync.replicas"), "3", "{suffix}");
    }
    let [replicas, in_sync] = &findings(&rig, "replication")[..] else { panic!("the quarantine topic has two faults") };
    assert_has(replicas, &["durable.quarantine", "1 of the source's 3 replicas"]);
    assert_has(in_sync, &["durable.quarantine", "min.insync.replicas=1", "set that to 3"]);
}

#[test]
fn the_soft_limit_on_open_files_is_raised_and_a_low_hard_one_is_named() {
    let (rig, service) = (Rig::new("open-files", 1), Service::start(|_| Reply::after(500, 200)));
    configure_http(&rig, &service, "concurrency = 300\nprocessor.timeout = '1m'");
    rig.produce(numbered(600, 600));
    let ended = rig.spawn_script(r#"ulimit -Sn 100; exec "$0" run --until-caught-up"#).wait().expect_status(0);
    assert!(service.count() == 600 && !ended.stderr.contains("open files"), "{}", ended.stderr);
    let check = rig.spawn_script(r#"ulimit -n 200; exec "$0" check"#).wait();
    assert_has(&check.stdout, &["may open 200 files", "raise the hard limit"]);
}

#[test]
fn a_static_member_that_restarts_with_one_more_source_reads_it() {
    let rig = Rig::new("one-more-source", 2);
    rig.kafka.create(&rig.topic("new"), 2, &[]);
    let configure = |topics: &str| {
        let plugin = component("probe").display().to_string();
        rig.configure_whole(&format!(
            "properties.'group.instance.id' = 'one'\n[routes.{{name}}]\ntopics = [{topics}]\nprocessor.plugin = '{plugin}'\noutputs.out = '{{name}}.out'"
        ));
    };
    configure("'{name}'");
    rig.produce_values(["ok"]);
    rig.catch_up();
    rig.kafka.produce(&rig.topic("new"), [Record::new("ok").on(0), Record::new("ok").on(1)]);
    configure("'{name}', '{name}.new'");
    let mut nixie = rig.start();
    rig.expect("out", 3);
    nixie.expect_metric("nixie_unowned_partitions", &[], 0);
}

#[test]
fn waiting_records_on_a_retry_topic_that_is_renamed_or_deleted_are_named_and_a_dropped_delay_still_runs() {
    let (rig, service) = (Rig::new("lost-retries", 1), Service::start(|_| Reply::now(500)));
    let configure =
        |retry: &str| configure_http(&rig, &service, &format!("on.transient.attempts = 1\nretry = {{ {retry} }}"));
    configure("delays = ['10ms', '10ms', '8s']");
    rig.produce([Record::keyed("a", "1")]);
    let nixie = rig.start();
    rig.expect("retry.3", 1);
    nixie.stop();

    configure("delays = ['10ms', '10ms', '8s'], topic = '{topic}.again.{n}'");
    rig.run(&words("topics --create"), 0);
    let parts = ["1 records wait on `lost-retries.again.3`, which has only 0", "`retry.topic`"];
    assert_has(&findings(&rig, "waiting-missing")[0], &parts);
    assert_has(&rig.run(&["status"], 0).stdout, &parts);

    service.answer(|_| Reply::now(200));
    configure("delays = ['10ms']");
    assert_eq!(findings(&rig, "waiting-missing"), [""; 0]);
    rig.kafka.delete(&rig.topic("retry.2"));
    rig.catch_up();
    assert_eq!(service.accepted(), ["1"]);
}

#[test]
fn a_retry_topic_that_is_made_again_is_used_from_its_start() {
    let rig = Rig::new("new-retry-topic", 1);
    rig.configure_probe(ONE_HOP);
    rig.produce_values(["odd"; 3]);
    let _nixie = rig.start();
    rig.expect("DLT", 3);
    rig.wait_for_no_lag();
    rig.kafka.delete(&rig.topic("retry.1"));
    rig.run(&words("topics --create"), 0);
    rig.produce_values(["odd"]);
    rig.expect("DLT", 4);
    rig.expect("retry.1", 1);
}

#[test]
fn a_deleted_source_is_a_named_fault_in_the_status_the_metrics_and_the_api() {
    let rig = Rig::new("deleted-source", 1);
    rig.configure_probe("");
    let mut nixie = rig.start();
    nixie.expect_metric("nixie_missing_sources", &[], 0);
    let api = nixie_tests::Api::new(&nixie.admin(), None);
    assert_eq!(api.get("/routes")["routes"][0]["troubles"], json!([]));
    rig.kafka.delete(&rig.name);
    nixie.expect_metric("nixie_missing_sources", &[], 1);
    assert_has(&nixie.wait_for_log("source is missing"), &["`deleted-source` does not exist"]);
    let status = rig.run(&["status"], 0).stdout;
    assert!(
        status.contains("lag unknown") && status.contains("source is missing") && !status.contains("running"),
        "{status}"
    );
    wait_until("the overview", || has_trouble(&api.get("/routes")["routes"][0]["troubles"], "source is missing"));
    assert!(api.get("/routes")["routes"][0]["lag"].is_null());
}

#[test]
fn records_behind_an_open_transaction_count_as_lag_with_their_cause() {
    let rig = Rig::new("open-transaction", 1);
    rig.configure_probe("");
    let long_ago = (std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() - 300_000) as i64;
    let plain = rig.kafka.producer(&[]);
    plain.send(Record::new("ok").native(&rig.name).timestamp(long_ago)).map_err(|(error, _)| error).unwrap();
    plain.flush(WAIT_TIMEOUT).unwrap();
    let producer = rig.kafka.producer(&[("transactional.id", "hanging"), ("transaction.timeout.ms", "600000")]);
    producer.init_transactions(WAIT_TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(Record::new("ok").native(&rig.name).timestamp(long_ago)).map_err(|(error, _)| error).unwrap();
    producer.flush(WAIT_TIMEOUT).unwrap();
    rig.produce_values(["ok"; 999]);
    let mut nixie = rig.start();
    nixie.expect_metric("nixie_lag_records", &[("topic", &rig.name)], 1000);
    let status = rig
        .wait_for_status("the cause", |status| has_trouble(&status["instances"][0]["troubles"], "transaction is open"));
    assert!(status["lag"] == 1000 && has_trouble(&status["troubles"], "transaction is open"), "{status}");
    nixie.stop();

    reset_offset(&rig, 500);
    assert_eq!(findings(&rig, "out-of-range"), [""; 0]);
    assert_has(&findings(&rig, "open-transaction")[0], &["open-transaction:0:1 keeps 1000 records"]);
}

#[test]
fn a_young_transaction_explains_the_lag_and_is_no_trouble() {
    let rig = Rig::new("young-transaction", 1);
    rig.configure_probe("");
    rig.produce_values(["ok"]);
    rig.catch_up();
    let producer = rig.kafka.producer(&[("transactional.id", "young")]);
    producer.init_transactions(WAIT_TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(Record::new("ok").native(&rig.name)).map_err(|(error, _)| error).unwrap();
    producer.flush(WAIT_TIMEOUT).unwrap();
    let status = rig.run(&["status"], 0).stdout;
    assert!(status.contains("lag 1 (1 behind an open transaction)") && !status.contains("is open"), "{status}");
    assert_eq!(findings(&rig, "open-transaction"), [""; 0]);
}

#[test]
fn a_stalled_reader_of_stderr_stops_neither_commits_nor_sigterm() {
    let [admin] = nixie_tests::free_addresses();
    let rig =
        Rig::new("stalled-stderr", 1).with_variable("NIXIE_LOG", "debug").with_variable("NIXIE_ADMIN__LISTEN", &admin);
    rig.configure_probe(&format!("{AT_ONCE}{NO_DEPLOY_HOLD}"));
    rig.produce_values(["fail x"; 5000]);
    rig.spawn_script("mkfifo log").wait().expect_status(0);
    let nixie = rig.spawn_script(r#"exec "$0" run 2>log"#);
    let mut log = File::open(rig.path("log")).unwrap();
    rig.wait_for_no_lag();
    let (_, metrics) = nixie_tests::web::get(&admin, "/metrics", &[]).unwrap();
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("nixie_dropped_log_lines_total ")).unwrap();
    assert!(dropped.parse::<u32>().unwrap() > 0);
    nixie.stop();
    assert!(log.read(&mut [0; 1]).unwrap() > 0);
}

#[test]
fn an_undecodable_batch_on_a_letter_audit_or_control_topic_is_named() {
    for (name, suffix, command) in
        [("bad-dlt", "DLT", "dlt list"), ("bad-audit", "DLT.audit", "dlt list"), ("bad-control", "nixie", "status")]
    {
        let rig = Rig::new(name, 1);
        rig.configure_probe("");
        rig.run(&words("topics --create"), 0);
        rig.kafka.produce(&rig.topic(suffix), [Record::keyed("k", "v").on(0)]);
        Broker::shared().damage_last_batch(&rig.topic(suffix));
        rig.kafka.produce(&rig.topic(suffix), [Record::keyed("k", "v").on(0)]);
        assert_has(&rig.run(&words(command), 1).stderr, &[&format!("{name}.{suffix}:0:0 cannot be read")]);
    }
}

#[test]
fn check_waits_for_the_coordinator_of_a_broker_that_has_just_started() {
    let broker = Broker::cold(&[], "offsets.topic.num.partitions=50", &[]);
    let rig = Rig::bare(&broker.address, "cold");
    rig.kafka.create("cold", 1, &[]);
    rig.configure("processor.plugin = 'builtin:json'");
    assert_has(&rig.run(&["check"], 0).stdout, &["has no offsets"]);
}

#[test]
fn a_group_may_have_a_name_that_no_topic_may_have() {
    let rig = Rig::new("odd-group", 1);
    rig.configure_probe(&format!("group = 'team:orders é'\n{ONE_HOP}dead_letter.topic = '{{group}}.DLT'"));
    rig.produce_values(["odd", "ok"]);
    rig.catch_up();
    rig.wait_for_group("team:orders é");
    let letter = &rig.ask(&words("dlt list"))[0];
    assert!(
        letter["id"].as_str().unwrap().starts_with("team_orders__-") && letter["consumer_group"] == "team:orders é",
        "{letter}"
    );
    rig.run(&words("dlt redrive --to route --pipe echo\tok --execute"), 0);
    rig.catch_up();
    rig.expect("out", 2);
    rig.run(&words("pause odd-group"), 0);
}
