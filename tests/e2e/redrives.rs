//! `dlt redrive`: fixes, the dry run and targets.

use nixie_tests::{Record, Reply, Rig, Service};
use serde_json::{Value, json};

use crate::*;

fn of_kind(lines: &[Value], kind: &str) -> Vec<Value> {
    lines.iter().filter(|line| line["kind"] == kind).cloned().collect()
}

#[test]
fn an_export_round_trips_every_byte_to_the_recorded_partition_also_through_overflow() {
    for format in ["text", "spring", "envelope"] {
        let rig = Rig::new(&format!("exact-{format}"), 3);
        rig.kafka.create(&rig.topic("DLT"), 1, &[("max.message.bytes", "20000")]);
        rig.configure_probe(&format!("{NO_HOP}dead_letter.format = '{format}'"));
        let fields = [None, Some(Vec::new()), Some(b"\xff\n\x1b".to_vec())];
        let headers = Vec::from_iter(fields.iter().map(|value| (b"h\xfe".to_vec(), value.clone())));
        let noise = || Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(60_000));
        let pairs = fields.iter().flat_map(|key| fields.iter().map(move |value| (key.clone(), value.clone())));
        let pairs = pairs.chain([(Some(b"large".to_vec()), Some(noise())), (Some(noise()), Some(noise()))]);
        let records = (0..).zip(pairs).map(|(index, (key, value))| Record {
            key,
            value,
            headers: headers.clone(),
            partition: Some(index % 3),
        });
        let mut records = Vec::from_iter(records);
        rig.produce(records.clone());
        rig.catch_up();

        let export = rig.run(&words("dlt export"), 0).stdout;
        rig.write("letters.jsonl", format!("\u{feff}\r\n{}\r\n", export.replace('\n', "\r\n\r\n")));
        let lines = rig.ask(&words("dlt redrive --to source --from letters.jsonl --execute"));
        assert_eq!(lines.last().unwrap()["done"], 11);
        let back = rig.kafka.expect(&rig.name, 22).into_iter().filter(|record| record.headers.len() > 3);
        let mut back = Vec::from_iter(back.map(|record| Record { partition: record.partition, ..record.original() }));
        back.sort();
        records.sort();
        assert!(back == records, "{format}");
    }
}

#[test]
fn a_bad_fix_or_file_or_id_is_named_before_anything_is_sent() {
    let rig = Rig::new("bad-fixes", 1);
    rig.configure("processor.plugin = 'builtin:library'");
    rig.produce([Record::keyed("a", r#"{"n": 1}"#), Record::keyed("b", "$(touch injected)")]);
    rig.catch_up();
    let export = rig.run(&words("dlt export"), 0).stdout;
    rig.write("key.jsonl", export.replace(r#""key":"b""#, r#""key":"c""#));
    rig.write("broken.jsonl", format!("{export}\n{{\"id\": "));
    rig.write("twice.jsonl", export.repeat(2));
    rig.write("object.jsonl", r#"{"id": "bad-fixes.quarantine:0:0", "value": {"n": 2}}"#);
    rig.write("unknown.jsonl", format!("{export}{}", r#"{"id": "bad-fixes.quarantine:0:7", "value": ""}"#));
    for (flags, status, cause) in [
        (&["--jq", ".n = 2"][..], 1, "its value is not JSON"),
        (&["--jq", ".n = (", "--key", "a"], 2, "fix the expression"),
        (&["--jq", "nothing", "--key", "a"], 2, "`nothing`"),
        (&["--jq", ".n.m", "--key", "a"], 1, "--jq fails"),
        (&["--jq", "., .", "--key", "a"], 1, "several results"),
        (&["--pipe", "grep '\"n' || { echo no n >&2; exit 3; }"], 1, "exit status: 3: no n"),
        (&["--pipe", "true"], 1, "writes nothing"),
        (&["--from", "key.jsonl"], 1, "changes its key"),
        (&["--from", "broken.jsonl"], 2, "broken.jsonl, line 4"),
        (&["--from", "twice.jsonl"], 2, "line 3"),
        (&["--from", "object.jsonl"], 2, "tojson"),
        (&["--from", "unknown.jsonl"], 1, "there is no dead letter bad-fixes.quarantine:0:7"),
        (&["--id", "elsewhere:0:0"], 1, "there is no dead letter elsewhere:0:0"),
    ] {
        assert_has(&rig.run(&[&words("dlt redrive --to source --execute"), flags].concat(), status).stderr, &[cause]);
    }
    assert_has(
        &rig.run(&words("dlt redrive --to-topic bad-fixes.DLT --execute"), 1).stderr,
        &["a topic that nixie keeps for dead letters"],
    );
    assert_has(&rig.run(&words("dlt redrive --execute"), 2).stderr, &["--to"]);
    assert_eq!([&rig.name, &rig.topic("DLT.audit")].map(|topic| rig.kafka.count(topic)), [2, 0]);

    rig.run(&["dlt", "redrive", "--to", "source", "--execute", "--key", "b", "--pipe", "cat; echo ' piped'"], 0);
    assert_eq!(rig.kafka.expect(&rig.name, 3)[2].text(), "$(touch injected) piped");
    assert!(!rig.path("injected").exists());
}

#[test]
fn a_dry_run_shows_changes_predicts_warns_and_writes_nothing() {
    let rig = Rig::bare(&nixie_tests::Broker::shared().address, "dry");
    rig.kafka.create("dry", 1, &[("max.message.bytes", "30000"), ("cleanup.policy", "compact")]);
    rig.kafka.create("dry.out", 1, &[]);
    rig.write("plugin.wasm", bytes("example-rust-processor"));
    rig.configure("processor = { plugin = 'plugin.wasm', settings.output = 'valid' }\noutputs.valid = '{name}.out'");
    let loan = |key: &str, copies: i32, id: u64| Record::keyed(key, format!(r#"{{"id": {id}, "copies": {copies}}}"#));
    rig.produce([
        loan("book-1", 1, 0),
        loan("book-1", 0, u64::MAX),
        loan("book-1", 2, 2),
        loan("book-2", 0, 3),
        loan("book-3", 0, 4),
    ]);
    rig.catch_up();
    rig.kafka.commit("dry-neighbour", "dry", 1, "");
    rig.kafka.grow("dry", 50);

    let fix = r#"if .id == 3 then . elif .id == 4 then .note = "x" * 40000 else .copies = 1 end"#;
    let command = ["dlt", "redrive", "--to", "source", "--jq", fix];
    let lines = rig.ask(&command);
    let letters = of_kind(&lines, "letter");
    assert_eq!(letters[0]["after"], format!(r#"{{"id":{},"copies":1}}"#, u64::MAX));
    let outcomes = letters.iter().map(|it| json!([it["changed"], it["prediction"]["outcome"]]));
    assert_eq!(Value::from_iter(outcomes), json!([[true, "succeeds"], [false, "fails"], [true, "fails"]]));
    let warnings =
        of_kind(&lines, "warning").into_iter().map(|it| format!("{} {}", it["code"].as_str().unwrap(), it["letters"]));
    assert_eq!(
        Vec::from_iter(warnings).join(", "),
        "unchanged 1, partitions 3, compacted 3, oversize 1, newer-records 1, other-groups 3"
    );
    assert_has(
        &rig.run(&command, 0).stdout,
        &[
            "  - {\"id\": 18",
            "  + {\"id\":18",
            "would fail again as rejected, loan.empty",
            "`dry-neighbour`",
            "Dry run",
        ],
    );

    let execute = [&command[..], &["--execute"]].concat();
    assert_has(&rig.run(&execute, 1).stderr, &["is compacted", "--force"]);
    assert_eq!(["dry", "dry.out", "dry.DLT.audit"].map(|topic| rig.kafka.count(topic)), [5, 2, 0]);
    rig.run(&[&execute[..], &["--force"]].concat(), 0);
    assert_eq!(rig.kafka.ends("dry")[0], 8);
}

#[test]
fn a_record_that_kafka_refuses_stays_open_and_holds_back_its_key_alone() {
    let rig = Rig::new("refusing", 1);
    rig.kafka.create("refusing.small", 1, &[("max.message.bytes", "5000")]);
    rig.configure_probe(NO_HOP);
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(20_000));
    rig.produce([Record::keyed("a", "1"), Record::keyed("a", noise), Record::keyed("a", "3"), Record::keyed("b", "4")]);
    rig.catch_up();
    let ended = rig.run(&words("dlt redrive --to-topic refusing.small --execute"), 1);
    assert_has(&ended.stdout, &["max.message.bytes", "2 dead letters redriven; 1 refused by Kafka; 1 not sent"]);
    assert_eq!(Vec::from_iter(rig.expect("small", 2).iter().map(Record::text)), ["1", "4"]);
    assert_eq!(column(&rig.ask(&words("dlt list")), "state"), ["open", "open"]);
}

#[test]
fn a_dry_run_calls_no_service_and_does_not_take_that_for_a_missing_grant() {
    let (rig, service) = (Rig::new("dry-http", 1), Service::start(|_| Reply::now(404)));
    configure_http(&rig, &service, "");
    rig.produce_values(["gone"]);
    rig.catch_up();
    let ended = rig.run(&words("dlt redrive --to route --json"), 0);
    assert_eq!(of_kind(&ended.json_lines(), "letter")[0]["prediction"]["outcome"], "unknown");
    assert_eq!((ended.stderr.as_str(), service.count()), ("", 1));
}

#[test]
fn only_the_group_that_failed_takes_a_redrive_and_its_output_is_anybodys() {
    let (rig, service) = (Rig::new("addressed", 1), Service::start(|_| Reply::now(200)));
    rig.configure_probe(&format!(
        "retry.delays = ['1h']\non.defect.attempts = 1\n[routes.neighbour]\ntopics = ['addressed', 'addressed.out']\ngroup = 'addressed-2'\n{}",
        Service::processor(&service.origin)
    ));
    rig.produce_values(["fail first", "fail second"]);
    rig.catch_up();
    for (target, error_type) in [("route", "first"), ("source", "second")] {
        rig.run(
            &["dlt", "redrive", "--to", target, "--error-type", error_type, "--pipe", "sed s/fail/ok/", "--execute"],
            0,
        );
    }
    assert_eq!(
        ["addressed", "addressed.checkpoints", "addressed.retry.1"].map(|topic| rig.kafka.count(topic)),
        [3, 1, 0]
    );
    rig.catch_up();
    assert!(rig.expect("out", 2).iter().all(|output| output.headers.is_empty()));
    rig.catch_up();
    let mut seen = service.accepted();
    seen.sort();
    assert_eq!(seen, ["fail first", "fail second", "ok first", "ok second"]);
}
