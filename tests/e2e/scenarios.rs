//! The two reference scenarios, checked with Kafka's own tools.

use std::collections::HashSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use nixie_tests::{Broker, Client, Record, Reply, Rig, duckdb, free_addresses, nixie, wait_for, wait_until};

use crate::*;

fn console_consume(broker: &Broker, topic: &str, count: usize, flags: &[&str]) -> String {
    let usual = ["--topic", topic, "--from-beginning", "--max-messages", &count.to_string(), "--timeout-ms", "60000"];
    broker.tool("consumer.ConsoleConsumer", &[&usual, flags].concat(), "")
}

/// `PARTITION COMMIT LAG` for each partition of the topic.
fn describe_group(broker: &Broker, group: &str, topic: &str) -> Vec<String> {
    let table = broker.tool("consumer.group.ConsumerGroupCommand", &["--describe", "--group", group], "");
    let rows =
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).filter(|row| row.get(1) == Some(&topic));
    let mut rows: Vec<_> = rows.map(|row| [row[2], row[3], row[5]].join(" ")).collect();
    rows.sort();
    rows
}

fn assert_demo(output: &str) {
    let squeezed: Vec<_> = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(squeezed.iter().filter(|line| line.ends_with(" 1 processed")).count(), 8, "{output}");
    assert_has(
        &squeezed.join("\n"),
        &[
            "3 defect: parked on library.loan.created.DLT",
            "\nx-retry-count 3\n",
            "\ntrace-id ",
            "\nPARTITION COMMIT END\n",
            "payload=out-of-stock 2:",
            "1 rejected: parked on library.loan.created.DLT",
            "1 transient: waits on library.loan.created.retry.1",
            "+ loan-created member=M-999 payload=ok",
            "the record is processed.",
        ],
    );
    let waterfall = squeezed.iter().filter(|line| line.contains('█')).filter_map(|line| line.split(' ').next());
    assert_eq!(
        waterfall.collect::<Vec<_>>().join(" "),
        "process classify wait process classify wait process classify send commit"
    );
}

#[test]
fn the_demo_needs_no_set_up() {
    let ended = nixie(&std::env::temp_dir(), &["demo"], &[], "").wait().expect_status(0);
    assert_demo(&ended.stdout);
    assert_has(
        &ended.stdout,
        &["0          2       2\n 1          4       4\n 2          3       3", "At library.loan.created:1:4 "],
    );
    assert_eq!(ended.stderr, "");
}

#[test]
fn library() {
    let (broker, topic, group) = (Broker::shared(), "library.loan.created", "libraryd-inventory-consumer");
    let rig = Rig::bare(&broker.address, topic);
    rig.kafka.create(topic, 3, &[]);
    let loan = |book| {
        format!(
            "trace-id:trace-{book}\tbook-{book}\tloan-created member=M-00{book} payload={}\n",
            if book == 4 { "bad-payload" } else { "ok" }
        )
    };
    let flags = ["--topic", topic, "--reader-property", "parse.key=true", "--reader-property", "parse.headers=true"];
    broker.tool("ConsoleProducer", &flags, &(0..9).map(loan).collect::<String>());
    rig.configure_whole(&format!(
        "[routes.inventory]\ntopics = ['{topic}']\ngroup = '{group}'\nprocessor.plugin = 'builtin:library'\nretry = {{ max_backoff = '200ms', jitter = 0 }}"
    ));

    let nixie = rig.start();
    let flags = ["--formatter-property", "print.key=true", "--formatter-property", "print.headers=true"];
    assert_has(
        &console_consume(broker, &rig.topic("DLT"), 1, &flags),
        &[
            "trace-id:trace-4,x-nixie:",
            "kafka_dlt-original-partition:1,kafka_dlt-original-offset:1,",
            "kafka_dlt-exception-message:inventory service rejected payload: member M-004 not found,",
            "x-retry-count:3,",
            "\tbook-4\tloan-created member=M-004 payload=bad-payload\n",
        ],
    );
    nixie.stop();
    assert_eq!(describe_group(broker, group, topic), ["0 2 0", "1 4 0", "2 3 0"]);
    assert_eq!(rig.kafka.ends(&rig.topic("DLT")), [1]);

    let fix = "sed 's/M-004 payload=bad-payload/M-999 payload=ok/'";
    let redrive = ["dlt", "redrive", "--to", "source", "--trace-id", "trace-4", "--pipe", fix, "--operator", "on-call"];
    assert_has(&rig.run(&redrive, 0).stdout, &["library.loan.created:1: would succeed", "+ loan-created member=M-999"]);
    rig.run(&[&redrive[..], &["--reason", "wrong member", "--execute"]].concat(), 0);
    let back = rig.kafka.read(topic).into_iter().filter(|record| record.partition == Some(1)).nth(4).unwrap();
    let fixed = "loan-created member=M-999 payload=ok";
    assert_eq!(
        (back.original(), back.header("x-redrive")),
        (Record::keyed("book-4", fixed).with_header("trace-id", "trace-4"), "1")
    );
    let [event] = &rig.ask(&["dlt", "audit", "--trace-id", "trace-4"])[..] else { panic!("there is one event") };
    let hash = |value: &str| hex::encode(Sha256::digest(value));
    for (name, wanted) in [
        ("operator", "on-call"),
        ("reason", "wrong member"),
        ("fix", &format!("pipe {fix}")),
        ("id", "library.loan.created.DLT:0:0"),
        ("new_id", "library.loan.created:1:4"),
        ("value_sha256_before", &hash("loan-created member=M-004 payload=bad-payload")),
        ("value_sha256", &hash(fixed)),
        ("value_base64", &BASE64_STANDARD.encode(fixed)),
    ] {
        assert_eq!(event[name], wanted);
    }
    assert_eq!(describe_group(broker, &format!("{group}.dlt"), &rig.topic("DLT")), ["0 1 0"]);
    rig.catch_up();
    assert_eq!(
        (describe_group(broker, group, topic).remove(1), rig.kafka.count(&rig.topic("DLT"))),
        ("1 5 0".into(), 1)
    );

    // The demo plays on the same topics, whatever they hold.
    assert_demo(&rig.spawn(&["demo", "--brokers", &broker.address]).wait().expect_status(0).stdout);
}

#[test]
fn click_stream() {
    let (broker, rig) = (Broker::shared(), Rig::new("click_evt", 1));
    let route = "group = 'clicks'
         processor = { plugin = 'builtin:json', settings.output = 'clean' }
         outputs.clean = '{name}.out'
         on.corrupt = { attempts = 3, then = 'dead-letter' }
         dead_letter = { topic = '{topic}.dlq', format = 'envelope' }";
    rig.configure(route);
    let nixie = rig.start();
    broker.tool("ConsoleProducer", &["--topic", "click_evt"], "{\"user\":1}\nnot-a-json\n{\"user\":2}\n");

    let filter = r#"select(.error_type=="DESERIALIZE") | [.original_topic, .original_offset, .retry_count, (.payload_base64 | @base64d)]"#;
    let mut jq = Command::new("jq").args(["-c", filter]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    jq.stdin.take().unwrap().write_all(console_consume(broker, "click_evt.dlq", 1, &[]).as_bytes()).unwrap();
    assert_eq!(
        String::from_utf8(jq.wait_with_output().unwrap().stdout).unwrap(),
        "[\"click_evt\",1,3,\"not-a-json\"]\n"
    );
    let mut clean: Vec<_> = console_consume(broker, "click_evt.out", 2, &[]).lines().map(String::from).collect();
    clean.sort();
    assert_eq!(clean, ["{\"user\":1}", "{\"user\":2}"]);
    nixie.stop();
    assert_eq!(describe_group(broker, "clicks", "click_evt"), ["0 3 0"]);

    // The clean clicks go to a service that honours the idempotency key, and the replay is made twice.
    let (mut keys, effects) = (HashSet::new(), Arc::new(Mutex::new(Vec::new())));
    let applied = effects.clone();
    let service = Service::start(move |request| {
        applied
            .lock()
            .unwrap()
            .extend(keys.insert(request.header("idempotency-key").to_owned()).then(|| request.body.clone()));
        Reply::now(200)
    });
    let sink = "[routes.sink]\ntopics = ['click_evt.out']\nprocessor.settings.idempotency_key = ['/user']";
    rig.configure(&format!("{route}\n{sink}\n{}", Service::processor(&service.origin)));
    let nixie = rig.start();
    for state in ["open", "redriven"] {
        rig.run(
            &["dlt", "redrive", "--to", "source", "--state", state, "--pipe", r#"echo '{"user":3}'"#, "--execute"],
            0,
        );
    }
    wait_until("four requests", || service.count() == 4);
    nixie.stop();
    effects.lock().unwrap().sort();
    assert_eq!(*effects.lock().unwrap(), [1, 2, 3].map(|user| format!(r#"{{"user":{user}}}"#)));

    let file = rig.ask(&["dlt", "archive", "archive"])[0]["files"][0].as_str().unwrap().to_owned();
    let day = &file["archive/dt=".len()..][..10];
    let query =
        format!("SELECT error_type, COUNT(*) FROM 'archive/*/*.parquet' WHERE dt = '{day}' GROUP BY error_type");
    assert_eq!(duckdb(&rig.path(""), &query), serde_json::json!([["DESERIALIZE", 1]]));
}

#[test]
fn a_config_can_be_tried_on_the_embedded_broker() {
    let [nowhere] = free_addresses();
    let rig = Rig::bare(&nowhere, "embedded");
    rig.configure_probe("");
    let nixie = rig.spawn(&["run", "--embedded"]);
    let address = wait_for("the address", || Some(nixie.output().strip_suffix('\n')?.rsplit_once(' ')?.1.to_owned()));
    let kafka = Client::new(&address);
    kafka.produce("embedded", ["ok", "fail boom"].map(Record::new));
    assert_eq!(kafka.expect("embedded.out", 1)[0].text(), "ok");
    assert_eq!(summary(&kafka.expect("embedded.DLT", 1), &[ERROR_TYPE]), ["fail boom: boom"]);
    nixie.stop();
}
