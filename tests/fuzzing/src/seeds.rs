//! Where each target starts: the frozen samples, and examples of what has none.

use std::fs;

use nixie_core::checkpoint::Link;

use crate::input;

pub type Seeds = Vec<Vec<u8>>;

const CHECKPOINT: &str = include_str!("../../../host/core/checkpoint/samples/v1-checkpoint.hex");
const COMMAND: &str = include_str!("../../../host/core/checkpoint/samples/v1-command.json");
const CONTROL: &str = include_str!("../../../host/core/control/samples/v1.tsv");
const FORWARDER_KEY: &str = "%08%03%12%02in%18%02%20%22%28%80%d0%95%ff%bc%31%32%01k";

pub fn letters() -> Seeds {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../host/core/letter/samples")).unwrap();
    let mut samples = Vec::from_iter(folder.map(|file| fs::read(file.unwrap().path()).unwrap()));
    samples.sort();
    samples
}

pub fn encoded_headers() -> Seeds {
    letters().iter().map(|sample| input::content(&input::fields(sample)).encoded_key_and_headers()).collect()
}

/// Returns the samples as the user's own records, each with a failure.
pub fn failures() -> Seeds {
    let failure = b"(timestamp)\t1700000000000\n(offset)\t258\n(attempts)\t3\n(text)\tno such member\n(choice)\t7\n";
    letters().into_iter().chain(foreign_letters()).map(|sample| [&sample[..], failure].concat()).collect()
}

pub fn foreign_letters() -> Seeds {
    let letter = |key: &str, value: &str, prefix: &str, pairs: &str| {
        let evidence = pairs.split_whitespace().map(|pair| format!("{prefix}{}\n", pair.replace('=', "\t")));
        format!("(key)\t{key}\n(value)\t{value}\ntrace-id\tt-1\n{}", String::from_iter(evidence)).into_bytes()
    };
    let dialects = [
        ("__connect.errors.", "connector.name=sink exception.class.name=E exception.message=m exception.stacktrace=s"),
        ("__streams.errors.", "exception=E message=m stacktrace=s"),
        ("__dlq.errors.", "group=g delivery.count=5 message=m"),
        ("dead-letter-", "cause-class-name=E reason=m topic=old offset=1"),
        ("source_", "consumer_group=g attempts=4 trace_id=t-2"),
        ("original_", "consumer_group=g attempts=4"),
        ("kafka_dlt-original-", "consumer-group=g timestamp=1700000000000"),
    ];
    let spring = "kafka_original-topic=in kafka_original-partition=%00%00%00%02 kafka_exception-fqcn=E \
        kafka_original-offset=%00%00%00%00%00%00%01%02 kafka_original-timestamp=%00%00%01%8b%cf%e5h%00 \
        retry_topic-attempts=%04";
    let redriven = "x-nixie=MARKER kafka_dlt-original-topic=in kafka_dlt-original-partition=2 \
        kafka_dlt-original-offset=7 x-redrive=1 __streams.errors.topic=in __streams.errors.offset=34";
    let redriven = String::from_utf8(letter("k", "v", "", redriven)).unwrap();
    let envelope = r#"{"original_topic":"in","original_partition":2,"original_offset":34,"original_key":"k","consumer_group":"g","payload_base64":"dg=="}"#;
    let others = [
        letter("k", "v", "", spring),
        letter("k", "v", "original_", "partition=2 offset=34"),
        letter("(null)", "(null)", "__dlq.errors.", "topic=in partition=2 offset=34"),
        letter("(null)", envelope, "", "dlq_src_offset=34"),
        letter(FORWARDER_KEY, "v", "", ""),
        redriven.replace("MARKER", "version=1,kind=redrive,topic=in,count=4").into(),
    ];
    let with_origin = |(prefix, rest)| letter("k", "v", prefix, &format!("topic=in partition=2 offset=34 {rest}"));
    dialects.into_iter().map(with_origin).chain(others).collect()
}

pub fn forwarder_keys() -> Seeds {
    input::fields(FORWARDER_KEY.as_bytes()).into_iter().map(|field| field.name).collect()
}

pub fn events() -> Seeds {
    let values = letters().into_iter().filter_map(|sample| input::fields(&sample).swap_remove(1).value);
    values.filter(|value| value.starts_with(br#"{"version""#)).collect()
}

pub fn commit_metadata() -> Seeds {
    ["nixie1:7:AQIBrAI", "nixie1:0:AAEBAQEB", "nixie2:7:52:40-51:0,3:AQIBrAI", "nixie2:0:0:::"].map(Vec::from).into()
}

/// Returns the sample, its body alone, and a claim with nothing waiting.
pub fn checkpoints() -> Seeds {
    let sample = hex::decode(CHECKPOINT.trim()).unwrap();
    let body = Link::decode(&sample).unwrap().1.to_vec();
    let claim = [&[1, 0, 1, 1, 2, 2, 6][..], &[0; 22]].concat();
    vec![sample, body, claim]
}

pub fn log_records() -> Seeds {
    let record = |value: &str, headers: &str| format!("(key)\torders:5\n(value)\t{value}\n{headers}\n").into_bytes();
    let checkpoint = String::from_iter(hex::decode(CHECKPOINT.trim()).unwrap().iter().map(|it| format!("%{it:02x}")));
    let redrive = "x-nixie\tversion=1,kind=redrive,topic=billing.checkpoints,count=6\n\
        kafka_dlt-original-topic\torders\nkafka_dlt-original-partition\t5\nkafka_dlt-original-offset\t258\n\
        kafka_dlt-original-consumer-group\tbilling\nx-redrive\t1\nx-redrive-for\torders:5";
    vec![
        record(&checkpoint, "x-nixie-checkpoint\t1"),
        record("?", "x-nixie-checkpoint\t2"),
        record(COMMAND.trim(), "x-nixie-command\t1"),
        record(r#"{"action":"now","targets":[{"key_hash":0,"offset":0,"rank":-2}]}"#, "x-nixie-command\t1"),
        record("v", redrive),
    ]
}

pub fn control_records() -> Seeds {
    CONTROL.lines().map(Vec::from).collect()
}

pub fn control_topics() -> Seeds {
    let live = CONTROL.lines().find(|line| line.contains(r#""probation_until""#)).unwrap();
    let report = CONTROL.lines().find(|line| line.starts_with("instance/")).unwrap();
    let rollbacks = String::from_iter((0..6).map(|id| live.replace("000000a1", &id.to_string()) + "\n"));
    let more = format!("{CONTROL}{}\n{rollbacks}pause\t(null)\nchunk/0/0\tbytes\n", report.replace("host-7", "host-8"));
    vec![CONTROL.into(), more.into()]
}

pub fn chunks() -> Seeds {
    let run = "whole\t0123456789\nversion=1,start=0,length=10\t0123\nversion=1,start=2,length=10\t23456789\n";
    let frozen = input::content(&input::fields(include_bytes!("../../../host/core/letter/samples/v1-chunk.txt")));
    let place = frozen.header("x-nixie-chunk").unwrap();
    let last = [b"whole\t0123456789abcdefghij\nversion=1,start=0,length=20\t0123456789abcdef\n", place, b"\tghij"];
    vec![run.into(), last.concat()]
}

pub fn trace_headers() -> Seeds {
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let span = "b7ad6b7169203331";
    let headers = [
        format!("traceparent\t00-{trace}-{span}-01\ntracestate\tcongo=t61r,a@b=c"),
        format!("TraceParent\t00-{trace}-{span}-00"),
        format!("traceparent\t01-{trace}-{span}-01-more"),
        format!("b3\t{trace}-{span}-d-{span}"),
        format!("X-B3-TraceId\t{span}\nX-B3-SpanId\t{span}\nX-B3-Sampled\t0\nX-B3-Flags\t1"),
        format!("x-b3-traceid\t{trace}\nx-b3-spanid\t{span}\nx-b3-sampled\ttrue"),
        format!("trace-id\t{trace}"),
    ];
    headers.map(|headers| format!("(key)\n(value)\n{headers}\n").into()).into()
}
