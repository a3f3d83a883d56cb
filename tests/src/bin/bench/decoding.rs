//! What a record costs as Avro and as Protobuf, beside the same record as JSON.

use nixie_tests::{Broker, FakeRegistry, Record, Rig, framed};
use serde_json::json;

use crate::spread::report;
use crate::usage::cpu_seconds;

const RECORDS: usize = 1_000_000;
const TEXTS: [(&str, &str); 4] = [
    ("member", "member-48211"),
    ("title", "The Left Hand of Darkness, a reissue"),
    ("branch", "north"),
    ("note", "Picked up at the desk, and to be returned to any branch"),
];
const NUMBERS: [(&str, u64); 4] =
    [("id", 9_007_199_254_740_993), ("copies", 2), ("days", 21), ("at", 1_772_373_600_000)];

pub fn run(broker: &Broker, runs: u8) {
    let fields =
        || TEXTS.iter().map(|(name, _)| (*name, "string")).chain(NUMBERS.iter().map(|(name, _)| (*name, "long")));
    let avro = json!({ "type": "record", "name": "Loan", "fields": Vec::from_iter(fields().map(|(name, of)| json!({ "name": name, "type": of }))) });
    let proto =
        fields().zip(1..).map(|((name, of), number)| format!("{} {name} = {number};", of.replace("long", "int64")));
    let proto = format!("syntax = 'proto3'; message Loan {{ {} }}", String::from_iter(proto));
    let schemas = [
        ("/schemas/ids/1", json!({ "schema": avro.to_string() })),
        ("/schemas/ids/2", json!({ "schemaType": "PROTOBUF", "schema": proto })),
    ];
    let registry = FakeRegistry::start(None, "", &schemas);
    let rigs = [("json", as_json()), ("avro", as_avro()), ("protobuf", as_protobuf())].map(|(name, value)| {
        let rig = Rig::bare(&broker.address, name);
        rig.kafka.create(name, 6, &[]);
        rig.produce((0..RECORDS).map(|number| Record::keyed(format!("book-{}", number % 100_000), value.clone())));
        rig
    });

    println!("\nµs of CPU for a record; median (lowest to highest) of {runs} runs");
    for (gate, settings) in [("syntax", "{}"), ("schema", "{ schema.properties.copies.minimum = 1 }")] {
        let table = |run| {
            let processor = format!("processor = {{ plugin = 'builtin:json', settings = {settings} }}");
            format!("group = '{{name}}-{gate}-{run}'\n{processor}\n[registry]\nurl = '{}'", registry.service.origin)
        };
        let one_run = |run| rigs.each_ref().map(|rig| measure(rig, &table(run), &format!("{}-{gate}-{run}", rig.name)));
        let samples = Vec::from_iter((0..runs).map(one_run));
        for (at, rig) in rigs.iter().enumerate() {
            report(&format!("{gate} gate, {}", rig.name), &Vec::from_iter(samples.iter().map(|sample| sample[at])));
        }
    }
}

fn measure(rig: &Rig, table: &str, group: &str) -> f64 {
    rig.configure(table);
    let nixie = rig.start();
    let at_start = cpu_seconds(nixie.id());
    rig.wait_for_group(group);
    let seconds = cpu_seconds(nixie.id()) - at_start;
    nixie.stop();
    assert_eq!(["DLT", "quarantine"].map(|suffix| rig.kafka.count(&rig.topic(suffix))), [0, 0]);
    seconds * 1e6 / RECORDS as f64
}

fn as_json() -> Vec<u8> {
    let texts = TEXTS.iter().map(|(name, text)| format!(r#""{name}":"{text}""#));
    let numbers = NUMBERS.iter().map(|(name, number)| format!(r#""{name}":{number}"#));
    format!("{{{}}}", Vec::from_iter(texts.chain(numbers)).join(",")).into()
}

fn as_avro() -> Vec<u8> {
    let texts = TEXTS.iter().flat_map(|(_, text)| [varint(2 * text.len() as u64), text.as_bytes().into()]);
    framed(1, &Vec::from_iter(texts.chain(NUMBERS.iter().map(|(_, number)| varint(2 * number))).flatten()))
}

fn as_protobuf() -> Vec<u8> {
    let texts = TEXTS.iter().map(|(_, text)| (2, [varint(text.len() as u64), text.as_bytes().into()].concat()));
    let fields = texts.chain(NUMBERS.iter().map(|(_, number)| (0, varint(*number)))).zip(1..);
    let entries = fields.flat_map(|((wire_type, payload), number)| [vec![number << 3 | wire_type], payload].concat());
    framed(2, &Vec::from_iter([0].into_iter().chain(entries)))
}

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}
