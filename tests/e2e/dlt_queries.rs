//! `dlt list`, `show`, `export`, `stats` and `archive`.

use nixie_tests::{Record, Rig, WAIT_TIMEOUT, duckdb, wait_until};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn keys(rig: &Rig, flags: &str) -> String {
    let mut keys = column(&rig.ask(&words(&format!("dlt list {flags}"))), "original_key");
    keys.sort();
    keys.join(" ")
}

#[test]
fn each_filter_finds_its_letters_on_every_route_and_no_offset_moves() {
    let rig = Rig::new("filters", 1);
    rig.kafka.create("filters-2", 1, &[]);
    rig.configure_probe(&(NO_HOP.to_owned() +
        "classifier = { plugin = 'builtin:rules', settings.rules = [{ error_type = 'noise', class = 'harmless' }] }
         [routes.second]\ntopics = ['filters-2']\ngroup = 'filters-2'\nprocessor.plugin = 'builtin:json'
         [tracing]\nurl = 'http://jaeger/{trace_id}'"),
    );
    rig.produce([
        Record::keyed("a", "fail one").with_header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-00")),
        Record::keyed("b", "fail two").with_header("trace-id", "order-7"),
        Record::keyed("c", b"\x1b[2J\xff\nState  forged".to_vec()).with_header("\x1b]0;x", "\u{202e}"),
        Record::keyed("d", "fail noise"),
    ]);
    rig.kafka.produce("filters-2", [Record::keyed("e", "{").with_header("b3", format!("{TRACE}-00f067aa0ba902b7"))]);
    rig.catch_up();
    let letters = rig.expect("DLT", 3);
    let mut cut_short = letters.iter().find(|letter| letter.text() == "fail one").unwrap().clone();
    cut_short.headers.pop();
    rig.kafka.produce(
        "filters.DLT",
        [letters[1].clone(), Record { key: Some("m".into()), ..cut_short }, Record::keyed("n", "bare")],
    );
    let commits = rig.commits();

    let digest = &label("", &bytes("probe"))[8..20];
    for (flags, wanted) in [
        ("", "a b c e m n"),
        ("--route second", "e"),
        (&format!("--trace-id {} --class corrupt --class defect", TRACE.to_uppercase()), "a e m"),
        ("--trace-id order-7", "b"),
        ("--class Rejected", "c"),
        ("--origin filters:0:1 --origin filters-2:0:0", "b e"),
        ("--message order", "c"),
        ("--message # --topic filters-2.quarantine", "e"),
        ("--error-type two --error-type odd --key b --key c", "b c"),
        ("--group filters-2", "e"),
        (&format!("--plugin {digest} --key a --key e"), "a"),
        ("--since 1h --until 2100-01-01 --route second", "e"),
        ("--until 1h", ""),
        ("--state skipped", "d"),
        ("--state all --key d --key a", "a d"),
        ("--id filters.DLT:0:5 --id filters-2.quarantine:0:0", "e n"),
    ] {
        assert_eq!(keys(&rig, flags), wanted, "{flags}");
    }
    assert_eq!(rig.ask(&words("dlt list --limit 2")).len(), 2);
    let row = &rig.ask(&words("dlt list --route second"))[0];
    let fields = ["id", "state", "class", "trace_id", "original_topic", "error_type", "payload_base64"];
    assert_eq!(
        fields.map(|name| &row[name]),
        ["filters-2.quarantine:0:0", "open", "corrupt", TRACE, "filters-2", "DESERIALIZE", "ew=="]
    );
    assert_has(&rig.run(&words("dlt list"), 0).stdout, &["malformed: its x-nixie block is cut short"]);

    let id = |key: &str| column(&rig.ask(&["dlt", "list", "--key", key]), "id").remove(0);
    assert_has(
        &rig.run(&["dlt", "show", &id("a")], 0).stdout,
        &["filters:0:0", &format!("http://jaeger/{TRACE}"), "told to fail", "\n  fail one"],
    );
    let odd = rig.run(&["dlt", "show", &id("c")], 0).stdout;
    assert_has(&odd, &["\n  \\u001b[2J\\xff\n  State  forged", "\\u001b]0;x", "\\u202e"]);
    assert!(!odd.contains(['\x1b', '\u{202e}']) && !odd.contains("\"verdict\":null"));
    assert_has(&rig.run(&words("dlt show filters.DLT.audit:0:0"), 0).stdout, &["skipped", "fail noise"]);
    assert_has(&rig.run(&words("dlt show filters.DLT:0:99"), 1).stderr, &["there is no dead letter filters.DLT:0:99"]);
    assert_has(&rig.run(&words("dlt list --since yesterday"), 2).stderr, &["an age like 90m"]);
    assert_eq!(column(&rig.ask(&words("dlt audit --error-type noise")), "action"), ["skip"]);
    assert_eq!(rig.commits(), commits);
}

#[test]
fn stats_cluster_messages_and_count_by_each_field() {
    let rig = Rig::new("stats", 2);
    rig.configure("processor.plugin = 'builtin:library'\nretry.backoff = '1ms'");
    let loan = |number: i32, payload| {
        let loan = Record::keyed(format!("book-{}", number % 2), format!("member=M-{number} payload={payload}"));
        loan.with_header("release", if number < 4 { "v1" } else { "v2" }).on(number % 2)
    };
    rig.produce((0..5).map(|number| loan(number, "bad")).chain([loan(5, "out-of-stock"), loan(6, "ok")]));
    rig.produce([Record::new(b"\0\0\0\x01\x02avro".to_vec()).on(0)]);
    rig.catch_up();

    let counts = |groups: &Value, name| {
        Vec::from_iter(
            groups.as_array().unwrap().iter().map(|it| format!("{} {}", it["letters"], it[name].as_str().unwrap())),
        )
    };
    let stats = &rig.ask(&words("dlt stats"))[0];
    assert_eq!(counts(&stats["groups"], "value"), ["6 inventory.rejected", "1 DESERIALIZE"]);
    let clusters = counts(&stats["groups"][0]["clusters"], "message")
        .join("\n")
        .replace("inventory service rejected payload: ", "");
    assert_eq!(clusters, "5 member # not found\n1 no copy in stock");
    assert_eq!(
        stats["histogram"].as_array().unwrap().iter().map(|bar| bar["letters"].as_u64().unwrap()).sum::<u64>(),
        7
    );
    assert!(stats["time_to_park_ms"]["max"].is_u64() && stats["redrives"].is_null());
    for (by, wanted) in [
        ("class", "6 defect, 1 corrupt"),
        ("partition", "4 stats:0, 3 stats:1"),
        ("key", "3 book-0, 3 book-1, 1 (none)"),
        ("header:release", "4 v1, 2 v2, 1 (none)"),
        ("schema", "6 (none), 1 258"),
    ] {
        assert_eq!(counts(&rig.ask(&["dlt", "stats", "--by", by])[0]["groups"], "value").join(", "), wanted);
    }
    for (by, start) in [("plugin", "builtin:library@sha256:"), ("hour", "20")] {
        assert!(rig.ask(&["dlt", "stats", "--by", by])[0]["groups"][0]["value"].as_str().unwrap().starts_with(start));
    }
    assert_has(
        &rig.run(&words("dlt stats"), 0).stdout,
        &["7 dead letters: 7 open", "e.g. inventory service", "█", "From first failure"],
    );
}

#[test]
fn a_scan_ends_on_empty_expired_and_transactional_partitions_and_says_what_it_cannot_see() {
    let rig = Rig::new("ragged", 1);
    rig.kafka.create("ragged.dlq", 4, &[]);
    let list = || rig.run(&["dlt", "list", "--json", "--brokers", &rig.brokers, "--topic", "ragged.dlq"], 0);
    assert_eq!(list().stdout, "");
    rig.kafka.produce("ragged.dlq", [Record::keyed("expired", "").on(0)]);
    rig.kafka.delete_below("ragged.dlq", 1);
    rig.kafka.produce_with(&[("transactional.id", "ragged-1")], "ragged.dlq", [Record::keyed("committed", "").on(1)]);
    wait_until("the marker", || rig.kafka.ends("ragged.dlq")[1] == 2);
    let open: BaseProducer =
        rig.kafka.config(&[("transactional.id", "ragged-2"), ("transaction.timeout.ms", "600000")]).create().unwrap();
    open.init_transactions(WAIT_TIMEOUT).and_then(|()| open.begin_transaction()).unwrap();
    open.send(BaseRecord::to("ragged.dlq").key("open").payload("").partition(2)).unwrap();
    open.flush(WAIT_TIMEOUT).unwrap();

    let ended = list();
    assert_eq!(column(&ended.json_lines(), "original_key"), ["committed"]);
    assert_has(&ended.stderr, &["the scan is incomplete", "ragged.dlq:2:0"]);
    let missing = rig.run(&["dlt", "stats", "--brokers", &rig.brokers, "--topic", "ragged.dql"], 1);
    assert_has(&missing.stderr, &["there is no topic `ragged.dql`"]);
}

#[test]
fn an_archive_is_incremental_and_has_every_byte() {
    let rig = Rig::new("archived", 1);
    rig.kafka.create("archived.DLT", 1, &[("max.message.bytes", "20000")]);
    rig.configure_probe(NO_HOP);
    let large = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(100_000));
    rig.produce([
        Record::keyed(b"\xff".to_vec(), b"\xfe".to_vec()).with_header("h", b"\xfd".to_vec()),
        Record::keyed("large", large.clone()),
    ]);
    rig.catch_up();
    let archive = || rig.ask(&words("dlt archive store")).remove(0);
    assert_eq!(archive()["added"], 2);

    // What a kill leaves, a copy on another topic, and one new letter.
    rig.write("store/.unfinished", "PAR1");
    rig.run(&words("dlt quarantine --key large --reason size --execute"), 0);
    rig.produce([Record::default()]);
    rig.catch_up();
    let second = archive();
    assert_eq!([&second["added"], &second["already"]], [1, 2]);
    assert_eq!(archive()["files"], json!([]));

    let query = "SELECT key_base64, length(from_base64(payload_base64)::VARCHAR), md5(from_base64(payload_base64)) = md5('LARGE'), headers->'$[0].value_base64'
                 FROM 'store/*/*.parquet' ORDER BY original_offset";
    let wanted = json!([["/w==", 4, false, "\"/Q==\""], ["bGFyZ2U=", 100_000, true, null], [null, null, null, null]]);
    assert_eq!(duckdb(&rig.path(""), &query.replace("LARGE", &large)), wanted);

    let file = rig.path(second["files"][0].as_str().unwrap());
    std::fs::write(&file, "PAR1").unwrap();
    assert_has(
        &rig.run(&words("dlt archive store"), 1).stderr,
        &[file.file_name().unwrap().to_str().unwrap(), "move it out"],
    );
}
