//! Records that no sane producer writes.

use nixie_tests::{Record, Rig};

use crate::*;

/// One copy for each header of the block and each kind of damage.
fn damaged(record: &Record) -> Vec<Record> {
    let start = record.headers.iter().rposition(|(name, _)| name == b"x-nixie").unwrap();
    let damages = [None, Some(&b""[..]), Some(b"\xff\xfe"), Some(b"-1"), Some(b"99999999999999999999")];
    let damage = |(at, value): (usize, Option<&[u8]>)| {
        let mut record = Record { partition: None, ..record.clone() };
        record.headers[at].1 = value.map(Vec::from);
        record
    };
    (start..record.headers.len()).flat_map(|at| damages.map(|value| (at, value))).map(damage).collect()
}

#[test]
fn damage_to_any_header_of_a_block_loses_no_record_and_stops_no_command() {
    let rig = Rig::new("damaged", 1);
    rig.configure_probe(&format!("{ONE_HOP}owner = 'team'"));
    rig.produce_values(["odd"]);
    rig.catch_up();
    rig.run(&words("dlt redrive --to source --execute"), 0);
    rig.catch_up();
    let [redriven, retried, letter] = ["damaged", "damaged.retry.1", "damaged.DLT"]
        .map(|topic| Record { value: Some("ok".into()), ..rig.kafka.read(topic).pop().unwrap() });
    let [redriven, retried, letter] = [redriven, in_first_format(retried), letter].map(|record| damaged(&record));
    // Such a block says that the record is another group's.
    let is_foreign = |record: &&Record| {
        let group = record.headers.iter().rfind(|(name, _)| name == b"kafka_dlt-original-consumer-group");
        group.unwrap().1.as_ref().is_some_and(|group| group.starts_with(b"-") || group.starts_with(b"9"))
    };
    let own = redriven.iter().chain(&retried).filter(|record| !is_foreign(record)).count();
    rig.produce(redriven);
    rig.kafka.produce("damaged.retry.1", retried);
    // The retry topics are searched only when the commit points to no checkpoint.
    reset_offset(&rig, rig.commits()[0]);
    rig.catch_up();
    rig.expect("out", own);

    rig.kafka.produce("damaged.DLT", letter);
    for command in ["dlt list", "dlt export", "dlt stats", "dlt redrive --to source", "dlt discard --reason test"] {
        let ended = rig.spawn(&words(command)).wait();
        assert!(matches!(ended.status, Some(0 | 1)) && !ended.stdout.is_empty(), "{command}: {ended:?}");
    }
}

#[test]
fn commands_escape_bytes_that_are_not_text() {
    let rig = Rig::new("not-text", 1);
    rig.configure_probe("");
    let odd = |start: &str| [start.as_bytes(), b"\xff\xfe\x1b[2J"].concat();
    rig.produce([Record::keyed(odd("key"), odd("scramble ")).with_header(odd("name"), odd("value"))]);
    rig.catch_up();
    let escaped = |start: &str| format!("{start}\\xff\\xfe\\u001b[2J");
    let shown = rig.run(&words("dlt show not-text.DLT:0:0"), 0).stdout;
    assert_has(&shown, &[&escaped("key"), &escaped("scramble "), &escaped("name"), &escaped("value")]);
    for command in ["dlt list", "dlt stats --by key", "dlt export", "dlt redrive --to source"] {
        assert!(!rig.run(&words(command), 0).stdout.contains('\x1b'), "{command}");
    }
}

#[test]
fn any_timestamp_is_kept_and_delays_nothing() {
    let rig = Rig::new("times", 1);
    rig.kafka.alter("times", "message.timestamp.after.max.ms", &i64::MAX.to_string());
    rig.configure_probe(&format!("{ONE_HOP}ordering = 'partition'"));
    let times = [1, 4_900_000_000_000, i64::MAX / 2];
    let (producer, record) = (rig.kafka.producer(&[]), Record::new("odd"));
    for time in times {
        producer.send(record.native("times").timestamp(time)).map_err(|(error, _)| error).unwrap();
    }
    rdkafka::producer::Producer::flush(&producer, nixie_tests::WAIT_TIMEOUT).unwrap();
    rig.catch_up();

    let letters = rig.ask(&["dlt", "list"]);
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter["original_timestamp"].as_i64().unwrap())), times);
    for command in
        ["dlt show times.DLT:0:2", "dlt stats", "dlt redrive --to source --execute", "dlt audit", "dlt archive old"]
    {
        rig.run(&words(command), 0);
    }
}
