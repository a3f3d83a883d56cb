//! A parked record is the original, byte for byte.

use base64::prelude::{BASE64_STANDARD, Engine};
use nixie_tests::{Broker, Record, Rig};
use sha2::{Digest, Sha256};

use crate::*;

fn odd_records() -> Vec<Record> {
    let fields = [None, Some(Vec::new()), Some(b"\xff\xfe\0".to_vec())];
    let mut records = Vec::new();
    for (key, value) in fields.iter().flat_map(|key| fields.iter().map(move |value| (key.clone(), value.clone()))) {
        let names =
            [&b"trace-id"[..], b"\xff\xfe", b"", b"twice", b"twice", b"traceparent", b"x-nixie", b"x-retry-count"];
        records.extend(fields.iter().map(|header| {
            let headers = names.map(|name| (name.to_vec(), header.clone())).into();
            Record { key: key.clone(), value: value.clone(), headers, partition: None }
        }));
    }
    records.sort();
    records
}

fn originals(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut originals: Vec<_> = records.into_iter().map(|record| record.original()).collect();
    originals.sort();
    originals
}

#[test]
fn odd_bytes_survive_a_retry_topic_and_each_format() {
    for format in ["text", "spring", "envelope"] {
        let rig = Rig::new(&format!("odd-{format}"), 1);
        rig.configure_probe(&format!("{ONE_HOP}dead_letter.format = '{format}'"));
        rig.produce(odd_records());
        rig.catch_up();

        // A record that waits long behind another of its key is copied before its first attempt too.
        let retries = rig.kafka.read(&rig.topic("retry.1")).into_iter().filter(|copy| copy.header(ATTEMPTS) != "0");
        assert_eq!(originals(retries), odd_records());
        let unwrap = |letter: Record| match format {
            "envelope" => Record {
                value: letter.json()["payload_base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap()),
                ..letter
            },
            _ => letter,
        };
        let letters = rig.expect("DLT", 27);
        assert!(letters.iter().all(|letter| letter.header(ATTEMPTS) == "2"));
        assert_eq!(originals(letters.into_iter().map(unwrap)), odd_records());
    }
}

#[test]
fn a_header_name_with_a_nul_and_a_long_list_of_headers_survive() {
    let rig = Rig::new("nul", 1);
    rig.configure_probe(&format!("{ONE_HOP}[kafka.properties]\n'compression.type' = 'none'"));
    let record = (0..99_999)
        .fold(Record::new("odd"), |record, _| record.with_header("h", ""))
        .with_header("before\0after", "value");
    rig.produce([record]);
    rig.catch_up();
    // No client shows these whole, so look at the broker's file. Each field follows twice its length.
    let headers = [b"\x02h\x00".repeat(99_999), b"\x18before\0after\x0avalue\x0ex-nixie".to_vec()].concat();
    let segment = Broker::shared().segment("nul.DLT", 0);
    let start = segment.windows(3).position(|bytes| bytes == b"\x02h\x00").unwrap();
    assert!(segment[start..].starts_with(&headers));
}

#[test]
fn the_origin_is_the_sources_whatever_the_partition_counts() {
    let rig = Rig::new("origin", 6);
    rig.kafka.create("origin.retry.1", 2, &[]);
    rig.configure_probe(&format!("{ONE_HOP}owner = 'team'\ndead_letter.format = 'spring'"));
    rig.produce([Record::new("ok").on(5), Record::new("odd").on(5)]);
    rig.catch_up();
    let (retry, letter) = (&rig.expect("retry.1", 1)[0], &rig.expect("DLT", 1)[0]);
    assert_eq!(
        [
            retry.header("kafka_dlt-original-partition"),
            letter.header("kafka_dlt-original-topic"),
            letter.header("x-owner")
        ],
        ["5", "origin", "team"]
    );
    assert_eq!(letter.header_bytes("kafka_dlt-original-partition"), 5_i32.to_be_bytes());
    assert_eq!(letter.header_bytes("kafka_dlt-original-offset"), 1_i64.to_be_bytes());
    assert_eq!(
        letter.header_bytes("kafka_dlt-original-timestamp"),
        retry.header("kafka_dlt-original-timestamp").parse::<i64>().unwrap().to_be_bytes()
    );
}

#[test]
fn all_four_codecs_are_read_and_written() {
    let rig = Rig::new("codecs", 1);
    for (index, (codec, attribute)) in [("gzip", 1), ("snappy", 2), ("lz4", 3), ("zstd", 4)].into_iter().enumerate() {
        let (value, written) = (format!("ok {}", codec.repeat(1000)), Broker::shared().segment("codecs.out", 0).len());
        rig.kafka.produce_with(&[("compression.type", codec)], "codecs", [Record::new(value.clone())]);
        rig.configure_probe(&format!("[kafka.properties]\n'compression.type' = '{codec}'"));
        rig.catch_up();
        assert_eq!(rig.expect("out", index + 1)[index].text(), value);
        // The low bits of a batch's attributes name its codec.
        assert_eq!(Broker::shared().segment("codecs.out", 0)[written + 22] & 7, attribute, "{codec}");
    }
}

/// As the letter format's page says a reader should.
fn reassemble(rig: &Rig, letter: &Record, prefix: &str) -> Vec<u8> {
    let sha256 = letter.header(&format!("{prefix}-sha256"));
    let mut bytes = vec![0; letter.header(&format!("{prefix}-length")).parse().unwrap()];
    for chunk in rig
        .kafka
        .read(&rig.topic("DLT.overflow"))
        .iter()
        .filter(|chunk| chunk.key.as_deref() == Some(sha256.as_bytes()))
    {
        let start: usize = chunk
            .header("x-nixie-chunk")
            .split(',')
            .find_map(|pair| pair.strip_prefix("start="))
            .unwrap()
            .parse()
            .unwrap();
        let piece = chunk.value.as_ref().unwrap();
        bytes[start..start + piece.len()].copy_from_slice(piece);
    }
    assert_eq!(hex::encode(Sha256::digest(&bytes)), sha256);
    bytes
}

#[test]
fn a_record_too_large_for_the_retry_topic_and_the_dlt_goes_to_overflow() {
    let rig = Rig::new("large", 1);
    // It fits the source only as gzip: lz4 does nothing for letters drawn from four.
    let value: Vec<_> = noise(3_000_000).iter().map(|byte| b"acgt"[*byte as usize % 4]).collect();
    let record = Record::keyed("big", value.clone()).with_header("trace-id", "t");
    rig.kafka.produce_with(&[("compression.type", "gzip")], "large", [record]);
    rig.produce_values(["small"]);
    rig.configure_probe(ONE_HOP);
    rig.catch_up();

    assert_eq!(rig.expect("retry.1", 1)[0].text(), "small");
    let letters = rig.expect("DLT", 2);
    let letter = letters.iter().find(|letter| letter.key.is_some()).unwrap();
    assert_eq!(letter.original(), Record { value: None, ..Record::keyed("big", "").with_header("trace-id", "t") });
    assert_eq!(
        (letter.header("x-overflow-at"), letter.header_bytes("x-overflow-preview")),
        ("large.DLT.overflow:0:0", &value[..256])
    );
    assert!(reassemble(&rig, letter, "x-overflow") == value);
    let (id, value) = (&column(&rig.ask(&words("dlt list --key big")), "id")[0], String::from_utf8(value).unwrap());
    assert!(rig.ask(&["dlt", "show", id])[0]["value"] == *value);
    assert!(rig.run(&["dlt", "show", id], 0).stdout.contains(&value));
}

#[test]
fn records_around_the_size_limit_are_all_parked_whole() {
    const LIMIT: usize = 5000;
    let rig = Rig::new("at-limit", 1);
    rig.kafka.create("at-limit.DLT", 1, &[("max.message.bytes", &LIMIT.to_string())]);
    rig.configure_probe(&format!("{AT_ONCE}ordering = 'partition'"));
    let values = Vec::from_iter((LIMIT - 900..LIMIT).step_by(7).map(|length| [b"scramble ", &*noise(length)].concat()));
    rig.produce(values.iter().cloned().map(Record::new));
    rig.catch_up();

    let letters = rig.expect("DLT", values.len());
    let (whole, spilled): (Vec<_>, Vec<_>) = letters.iter().partition(|letter| letter.value.is_some());
    assert!(!whole.is_empty() && !spilled.is_empty(), "the sizes do not cross the limit");
    let spilled = spilled.into_iter().map(|letter| reassemble(&rig, letter, "x-overflow"));
    let mut parked = Vec::from_iter(whole.into_iter().filter_map(|letter| letter.value.clone()).chain(spilled));
    parked.sort();
    assert!(parked == values);
    assert_eq!(rig.kafka.count("at-limit.out"), 0, "the plugin's changed copies were sent");
}

#[test]
fn chunks_are_written_again_when_their_topic_is_recreated_before_the_letter_gets_through() {
    let rig = Rig::new("new-overflow", 1);
    rig.kafka.create("new-overflow.DLT", 1, &[("max.message.bytes", "100")]);
    rig.configure_probe(AT_ONCE);
    let value = [b"scramble ", &*noise(20_000)].concat();
    rig.produce([Record::new(value.clone())]);
    let mut nixie = rig.start();
    nixie.wait_for_log("partition is blocked");
    rig.kafka.delete("new-overflow.DLT.overflow");
    rig.kafka.create("new-overflow.DLT.overflow", 1, &[]);
    rig.kafka.alter("new-overflow.DLT", "max.message.bytes", "10000");
    assert!(reassemble(&rig, &rig.expect("DLT", 1)[0], "x-overflow") == value);
}

#[test]
fn headers_too_large_for_the_dlt_go_to_overflow_in_chunks_that_fit() {
    let rig = Rig::new("large-head", 1);
    rig.kafka.create("large-head.DLT", 1, &[("max.message.bytes", "20000")]);
    rig.kafka.create("large-head.DLT.overflow", 1, &[("max.message.bytes", "20000")]);
    rig.configure_probe("on.defect.attempts = 1");
    rig.produce([Record::keyed("k", "panic").with_header("blob", noise(100_000))]);
    rig.catch_up();
    let letter = &rig.expect("DLT", 1)[0];
    assert_eq!(reassemble(&rig, letter, "x-overflow"), b"panic");
    assert!(
        reassemble(&rig, letter, "x-overflow-head") == [&b"\x02k\x08blob\xc0\x9a\x0c"[..], &noise(100_000)].concat()
    );
}

#[test]
fn megabytes_of_error_text_leave_one_small_block_on_every_hop() {
    let rig = Rig::new("verbose", 1);
    rig.configure_probe("retry = { backoff = '1ms', delays = ['1ms'] }");
    rig.produce_values(["verbose"]);
    let nixie = rig.start();
    nixie_tests::wait_until("50 hops", || rig.kafka.count("verbose.retry.1") >= 50);
    nixie.stop();
    for hop in rig.kafka.read("verbose.retry.1") {
        assert_eq!((hop.original(), hop.header("kafka_dlt-original-offset")), (Record::new("verbose"), "0"));
        assert_eq!(hop.header(MESSAGE), "é".repeat(2048));
        assert!(hop.header("x-failure-details").len() < 4096);
    }
}
