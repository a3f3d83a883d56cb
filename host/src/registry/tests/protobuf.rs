use fastrand::Rng;
use integer_encoding::VarInt;

use super::*;

const NODE: &str = r#"syntax = "proto3";
    message Node {
      enum Kind { NONE = 0; SOME = 1; }
      string text = 1; int64 big = 2; double real = 3; float small = 4; bytes blob = 5; Kind kind = 6; repeated sint32 numbers = 7;
      Node child = 10; repeated Node children = 11; map<int32, Node> named = 12;
      oneof choice { uint64 count = 13; bool flag = 14; }
    }"#;

fn compile(text: &str) -> Schema {
    Schema::compile("PROTOBUF", text, &[]).unwrap()
}

fn varint(number: u64, value: u64) -> Vec<u8> {
    [(number << 3).encode_var_vec(), value.encode_var_vec()].concat()
}

fn sized(number: u64, payload: &[u8]) -> Vec<u8> {
    [&(number << 3 | 2).encode_var_vec(), &payload.len().encode_var_vec(), payload].concat()
}

/// The first byte says that it is the first message of its file.
fn first(entries: &[Vec<u8>]) -> Vec<u8> {
    [vec![0], entries.concat()].concat()
}

/// It writes what JSON does not show: unknown fields, defaults, repeats, NaN with a payload, and any order.
fn random_node(random: &mut Rng, depth: u8, marker: &str) -> Vec<u8> {
    let mut entries = Vec::new();
    for number in [1, 2, 2, 3, 4, 5, 6, 7, 7, 8, 9, 10, 11, 11, 11, 12, 13, 14, 99] {
        let (is_set, bits) = (random.u8(..5) < 3 - depth / 2, random.u64(..) >> random.u8(..64));
        let mut child = || random_node(random, depth + 1, marker);
        entries.push(match number {
            _ if !is_set || (depth == 3 && (10..=12).contains(&number)) => continue,
            1 => sized(1, [marker, marker, "", "é\"\n"][bits as usize % 4].as_bytes()),
            3 => [&[3 << 3 | 1][..], &(bits | ((bits % 2) * 0x7ff0) << 48).to_le_bytes()].concat(),
            4 => [&[4 << 3 | 5][..], &(bits as u32).to_le_bytes()].concat(),
            5 | 8 => sized(number, &bits.to_le_bytes()),
            7 if bits % 2 == 0 => sized(7, &[1, 2, 3]),
            9 => [vec![9 << 3 | 3], varint(1, bits), vec![9 << 3 | 4]].concat(),
            10 | 11 => sized(number, &child()),
            12 => sized(12, &[varint(1, bits % 3), sized(2, &child())].concat()),
            _ => varint(number, bits),
        });
    }
    if !has_marker(&entries.concat()) {
        random.shuffle(&mut entries);
    }
    entries.concat()
}

#[test]
fn what_was_not_edited_keeps_its_bytes() {
    let schema = compile(NODE);
    let edited = (0..500).filter(|seed| {
        let values = MARKERS.map(|marker| first(&[random_node(&mut Rng::with_seed(*seed), 0, marker)]));
        assert_only_markers_change(&schema, &values, *seed)
    });
    assert!(edited.count() > 300);
}

#[test]
fn unknown_fields_follow_their_items_and_a_cleared_oneof_stays_clear() {
    let schema = compile(NODE);
    let child = |text: &str, big, unknown| {
        sized(11, &[sized(1, text.as_bytes()), varint(2, big), varint(99, unknown)].concat())
    };
    let old = first(&[child("a", 1, 71), child("b", 2, 72), varint(13, 5), varint(14, 1)]);
    let shown: serde_json::Value = serde_json::from_str(&decode(&schema, &old).unwrap()).unwrap();
    assert_eq!((&shown["flag"], shown.get("count")), (&true.into(), None));

    let mut second = shown["children"][1].clone();
    second["big"] = 3.into();
    let edited = serde_json::json!({ "children": [second] }).to_string();
    assert_eq!(encode(&schema, &old, &edited).unwrap(), first(&[child("b", 3, 72)]));
}

#[test]
fn each_type_is_written_as_it_is_read() {
    for (of, json, bytes) in [
        ("int32", "-1", "08ffffffffffffffffff01"),
        ("uint64", "18446744073709551615", "08ffffffffffffffffff01"),
        ("sint64", "-9223372036854775808", "08ffffffffffffffffff01"),
        ("sfixed32", "-2", "0dfeffffff"),
        ("double", "-0.0", "090000000000000080"),
        ("string", r#""""#, ""),
        ("optional bool", "false", "0800"),
        ("repeated fixed32", "[1,2]", "0a080100000002000000"),
        ("map<bool, string>", r#"{"true":"a"}"#, "0a050801120161"),
        ("google.protobuf.Timestamp", r#""1969-12-31T23:59:59.000000001Z""#, "0a0d08ffffffffffffffffff011001"),
        ("google.protobuf.Timestamp", r#"{"seconds":0,"nanos":1000000000}"#, "0a06108094ebdc03"),
        ("google.protobuf.Duration", r#""10.000000002s""#, "0a04080a1002"),
        ("google.protobuf.Int32Value", "0", "0a00"),
        ("google.protobuf.Struct", r#"{"a":[null]}"#, "0a0d0a0b0a0161120632040a020800"),
        ("google.type.Date", r#"{"year":1,"month":0,"day":0}"#, "0a020801"),
    ] {
        let imports = ["timestamp", "duration", "wrappers", "struct"]
            .map(|name| format!("import 'google/protobuf/{name}.proto';"));
        let text = format!(
            "syntax = 'proto3'; {} import 'google/type/date.proto'; message M {{ {of} f = 1; }}",
            imports.concat()
        );
        let (schema, json) = (compile(&text), format!(r#"{{"f":{json}}}"#));
        let encoded = encode(&schema, &[0, 0xff], &json).unwrap();
        assert_eq!(hex::encode(&encoded[1..]), bytes, "{of}");
        assert_eq!(decode(&schema, &encoded).unwrap(), json);
    }
}

#[test]
fn what_does_not_fit_is_refused_by_field() {
    let schema = compile(NODE);
    for (json, refusal) in [
        (r#"{"children":[{"big":"7"}]}"#, "at `.children[0].big`, it must be a whole number"),
        (r#"{"named":{"x":{}}}"#, "at `.named.x`, it must be a whole number"),
        (r#"{"kind":"MANY"}"#, "at `.kind`, it must be one of NONE, SOME"),
        (r#"{"small":1e39}"#, "at `.small`, it must be a number that fits in 32 bits"),
        (r#"{"count":1,"flag":true}"#, "at `.count`, `flag` of the same oneof is set too"),
        (r#"{"child":{"Text":""}}"#, "at `.child.Text`, the schema has no such field"),
    ] {
        let found = encode(&schema, &[0], json).unwrap_err();
        assert!(found.starts_with(refusal), "{found}");
    }
    let deep = (0..200).fold(Vec::new(), |inner, _| sized(10, &inner));
    for (bytes, cause) in [
        (first(&[sized(2, b"7")]), "at `.big`, the bytes are of another type"),
        (first(&[deep]), "nested more than 100 deep"),
        (first(&[vec![9 << 3 | 3; 100_000]]), "the bytes end too soon"),
        (vec![2, 2], "the message indexes name no message of the schema"),
    ] {
        let found = decode(&schema, &bytes).unwrap_err();
        assert!(found.ends_with(cause), "{found}");
    }
}

/// Confluent's registry gives a schema from Java with its map types spelled out, and with options of its own.
#[test]
fn a_schema_as_confluents_registry_words_it_is_read() {
    let known = include_str!("../protobuf/known_imports.txt").lines().filter(|line| line.ends_with(".proto"));
    let schema = compile(&format!(
        r#"syntax = "proto2"; {}
        message Other {{}}
        message Outer {{
          message Inner {{
            repeated TagsEntry tags = 1;
            required int32 id = 2 [(confluent.field_meta) = {{ tags: ["PII"] }}];
            optional group Part = 3 {{ optional bool is = 1; }}
            message TagsEntry {{ option map_entry = true; optional string key = 1; optional int32 value = 2; }}
          }}
        }}"#,
        String::from_iter(known.map(|name| format!("import '{name}';")))
    ));
    let value =
        [vec![4, 2, 0], sized(1, &[sized(1, b"a"), varint(2, 1)].concat()), varint(2, 7), vec![27, 8, 1, 28]].concat();
    let json = r#"{"tags":{"a":1},"id":7,"part":{"is":true}}"#;
    assert_eq!(decode(&schema, &value).unwrap(), json);
    assert_eq!(encode(&schema, &[4, 2, 0], json).unwrap(), value);
    assert_eq!(decode(&schema, &[4, 2, 0]).unwrap_err(), "at `.id`, the field is required, and missing");
}
