use fastrand::Rng;
use integer_encoding::VarInt;
use serde_json::{Value, json};

use super::*;

fn compile(schema: &Value) -> Schema {
    Schema::compile("AVRO", &schema.to_string(), &[]).unwrap()
}

fn record(fields: &[(&str, Value)]) -> Value {
    let fields = Vec::from_iter(fields.iter().map(|(name, of)| json!({ "name": name, "type": of })));
    json!({ "type": "record", "name": "R", "fields": fields })
}

fn random_schema(random: &mut Rng, depth: u8, is_branch: bool) -> Value {
    let name = format!("T{}", random.u32(..));
    let kind = random.u8([14..15, 0..19, 0..19, 0..19, 0..12][depth as usize].clone());
    let mut child = |is_branch| random_schema(random, depth + 1, is_branch);
    match kind {
        0..9 => {
            ["null", "boolean", "int", "long", "float", "double", "bytes", "string", "string"][kind as usize].into()
        }
        9 => json!({ "type": "enum", "name": name, "symbols": ["NaN", "B"] }),
        10 => json!({ "type": "bytes", "logicalType": "decimal", "precision": 40, "scale": 3 }),
        11 => {
            json!({ "type": "fixed", "name": name, "size": 9, "logicalType": "decimal", "precision": 20, "scale": 20 })
        }
        12 => json!({ "type": "array", "items": child(false) }),
        13 => json!({ "type": "map", "values": child(false) }),
        16.. if !is_branch => Value::from_iter((0..4).map(|_| child(true))),
        _ => record(&["a", "b", "c", "d"].map(|name| (name, child(false)))),
    }
}

fn long(number: i64) -> Vec<u8> {
    number.encode_var_vec()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

/// It writes what JSON cannot tell apart: NaN with a payload, padded decimals, and blocks of any size.
fn random_value(random: &mut Rng, schema: &Value, marker: &str) -> Vec<u8> {
    let mut noise = |length| Vec::from_iter((0..length).map(|_| random.u8(..)));
    if let Some(branches) = schema.as_array() {
        let index = random.usize(..branches.len());
        return [long(index as i64), random_value(random, &branches[index], marker)].concat();
    }
    match schema.as_str().or(schema["type"].as_str()).unwrap() {
        "null" => Vec::new(),
        "boolean" => vec![random.u8(..2)],
        "int" => long(random.i32(..).into()),
        "long" => long(random.i64(..) >> random.u8(..64)),
        "float" => (random.u32(..) | if random.bool() { 0x7f80_0000 } else { 0 }).to_le_bytes().into(),
        "double" => (random.u64(..) | if random.bool() { 0x7ff0 << 48 } else { 0 }).to_le_bytes().into(),
        "bytes" => sized(&[vec![0, 0], noise(12)].concat()),
        "fixed" => noise(9),
        "string" => sized([marker, marker, "NaN", "é\"\n"][random.usize(..4)].as_bytes()),
        "enum" => long(random.i64(0..2)),
        "record" => schema["fields"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| random_value(random, &it["type"], marker))
            .collect(),
        kind => {
            let count = random.u8(..4);
            let item = |number: u8| match kind {
                "map" => [sized(&[b'z' - number]), random_value(random, &schema["values"], marker)].concat(),
                _ => random_value(random, &schema["items"], marker),
            };
            let items = Vec::from_iter((0..count).map(item));
            let mut bytes = match has_marker(&items.concat()) {
                true => [long(items.len() as i64), items.concat()].concat(),
                false => items.iter().flat_map(|item| [long(-1), sized(item)].concat()).collect(),
            };
            bytes.push(0);
            bytes
        }
    }
}

#[test]
fn what_was_not_edited_keeps_its_bytes() {
    let edited = (0..2000).filter(|seed| {
        let schema = random_schema(&mut Rng::with_seed(*seed), 0, false);
        let values = MARKERS.map(|marker| random_value(&mut Rng::with_seed(*seed), &schema, marker));
        assert_only_markers_change(&compile(&schema), &values, *seed)
    });
    assert!(edited.count() > 800);
}

#[test]
fn each_type_is_written_as_it_is_read() {
    let decimal =
        json!({ "type": "fixed", "name": "D", "size": 4, "logicalType": "decimal", "precision": 5, "scale": 2 });
    for (of, json, bytes) in [
        (json!("long"), "-9223372036854775808", "ffffffffffffffffff01"),
        (json!("float"), "0.1", "cdcccc3d"),
        (json!("double"), r#""-Infinity""#, "000000000000f0ff"),
        (json!(["null", "bytes"]), r#""AP8=""#, "020400ff"),
        (json!("bytes"), r#""AP8=""#, "00ff"),
        (decimal, "-0.05", "fffffffb"),
        (json!({ "type": "map", "values": "boolean" }), r#"{"b":true,"a":false}"#, "0402620102610000"),
    ] {
        let schema = compile(&of);
        assert_eq!(hex::encode(encode(&schema, &[0x80; 3], json).unwrap()), bytes);
        assert_eq!(decode(&schema, &hex::decode(bytes).unwrap()).unwrap(), json);
    }
}

#[test]
fn an_edited_union_keeps_its_branch_also_when_items_move() {
    let schema = compile(&json!({ "type": "array", "items": ["null", "int", "long", "string"] }));
    let edit = |json| hex::encode(encode(&schema, &hex::decode("040202040400").unwrap(), json).unwrap());
    assert_eq!([edit("[1,3]"), edit("[2]"), edit("[2,1,5]")], ["040202040600", "02040400", "0604040202020a00"]);
    assert_eq!([edit(r#"[{"long":1},2]"#), edit(r#"[null,"2"]"#)], ["040402040400", "040006023200"]);
}

#[test]
fn a_fix_that_does_not_fit_is_refused_by_field() {
    let price = json!({ "type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2 });
    let line = record(&[("n", json!(["null", "int"])), ("unit price", price)]);
    let schema = compile(&record(&[("lines", json!({ "type": "array", "items": ["null", line] }))]));
    for (line, refusal) in [
        (r#"{"n":2147483648,"unit price":1}"#, ".n`, it must be a whole number from -2147483648 to 2147483647"),
        (r#"{"n":1.5,"unit price":1}"#, ".n`, it must be a whole number"),
        (
            r#"{"unit price":1.005}"#,
            r#"."unit price"`, it must be a number with up to 2 digits before the point and 2"#,
        ),
        (r#"{"unit price":100}"#, r#"."unit price"`, it must be a number"#),
        (r#"{"n":1}"#, r#"."unit price"`, the field is missing"#),
        (r#"{"m":1}"#, ".m`, the schema has no such field"),
        (r#"{"n":1,"n":2}"#, ".n`, the field is given twice"),
    ] {
        let found = encode(&schema, &[0], &format!(r#"{{"lines":[null,{line}]}}"#)).unwrap_err();
        assert!(found.starts_with(&format!("at `.lines[1]{refusal}")), "{found}");
    }
}

#[test]
fn a_small_value_cannot_take_much_time_or_memory() {
    let doubling = (0..40).fold(json!("null"), |inner, level| {
        let again = if level == 0 { json!("null") } else { json!(format!("L{}", level - 1)) };
        json!({ "type": "record", "name": format!("L{level}"), "fields": [{ "name": "a", "type": inner }, { "name": "b", "type": again }] })
    });
    for (of, bytes, cause) in [
        (json!({ "type": "array", "items": "null" }), long(i64::MAX), "as JSON it would be over 1 MiB"),
        (doubling, Vec::new(), "as JSON it would be over 1 MiB"),
        (record(&[("next", json!("R"))]), Vec::new(), "nested more than 100 deep"),
        (json!("string"), long(i64::MAX), "the bytes end too soon"),
        (json!("int"), vec![2, 0], "1 bytes are left over"),
    ] {
        let found = decode(&compile(&of), &bytes).unwrap_err();
        assert!(found.ends_with(cause), "{found}");
    }
}

#[test]
fn a_name_is_found_in_its_namespace_and_in_a_reference() {
    let text = json!({ "type": "enum", "name": "Kind", "namespace": "a.b", "symbols": ["X", "Y"] }).to_string();
    let mut root = record(&[("near", json!("Kind")), ("far", json!({ "type": "a.b.Kind" }))]);
    root["namespace"] = "a.b".into();
    let schema = Schema::compile("AVRO", &root.to_string(), &[Source { name: "a.b.Kind".into(), text }]).unwrap();
    assert_eq!(decode(&schema, &[0, 2]).unwrap(), r#"{"near":"X","far":"Y"}"#);
    assert!(Schema::compile("AVRO", &root.to_string(), &[]).is_err());
}

#[test]
fn a_lone_decimal_has_no_length_and_a_whole_number_prefers_an_integer_branch() {
    let compile = |text| Schema::compile("AVRO", text, &[]).unwrap();
    let price = compile(r#"{"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}"#);
    assert_eq!(decode(&price, &[4, 0xd2]).unwrap(), "12.34");
    assert_eq!(encode(&price, &[4, 0xd2], "5.17").unwrap(), [2, 5]);

    let number = compile(r#"["null", "double", "long"]"#);
    assert_eq!(decode(&number, &encode(&number, &[0], "9007199254740993").unwrap()).unwrap(), "9007199254740993");
}
