//! The two reference scenarios, checked with Kafka's own tools.

use std::io::Write;
use std::process::{Command, Stdio};

use nixie_tests::{Broker, Client, Record, Rig, free_addresses, nixie, wait_for};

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
    assert_has(&ended.stdout, &["0          2       2\n 1          4       4\n 2          3       3"]);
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

    // The demo plays on the same topics, whatever they hold.
    assert_demo(&rig.spawn(&["demo", "--brokers", &broker.address]).wait().expect_status(0).stdout);
}

#[test]
fn click_stream() {
    let (broker, rig) = (Broker::shared(), Rig::new("click_evt", 1));
    rig.configure(
        "processor = { plugin = 'builtin:json', settings.output = 'clean' }
         outputs.clean = '{name}.out'
         on.corrupt = { attempts = 3, then = 'dead-letter' }
         dead_letter = { topic = '{topic}.dlq', format = 'envelope' }",
    );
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
    assert_eq!(describe_group(broker, "click_evt", "click_evt"), ["0 3 0"]);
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
