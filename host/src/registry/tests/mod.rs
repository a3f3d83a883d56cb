mod avro;
mod protobuf;

use super::schema::{Schema, Source};
use super::*;

const PREFIX: &[u8] = b"\0\0\0\0\x07";
/// A random value is made twice from one seed, with each of these in some of its strings.
const MARKERS: [&str; 2] = ["MARK-old", "MARK-edited"];

fn has_marker(bytes: &[u8]) -> bool {
    bytes.windows(5).any(|window| window == b"MARK-")
}

fn decode(schema: &Schema, payload: &[u8]) -> Result<String, String> {
    let whole = [PREFIX, payload].concat();
    let json = schema.decode(&Frame::new(Part::Value, &whole, None).unwrap()).map_err(|misfit| misfit.to_string())?;
    serde_json::from_slice::<serde::de::IgnoredAny>(&json).unwrap();
    Ok(String::from_utf8(json).unwrap())
}

fn encode(schema: &Schema, old: &[u8], json: &str) -> Result<Vec<u8>, String> {
    let whole = [PREFIX, old].concat();
    let new = schema.encode(&Frame::new(Part::Value, &whole, None).unwrap(), json.as_bytes());
    Ok(new.map_err(|misfit| misfit.to_string())?.strip_prefix(PREFIX).unwrap().into())
}

/// Returns whether there was anything to edit.
#[track_caller]
fn assert_only_markers_change(schema: &Schema, [old, new]: &[Vec<u8>; 2], seed: u64) -> bool {
    let edited = decode(schema, old).unwrap().replace(MARKERS[0], MARKERS[1]);
    assert_eq!(hex::encode(encode(schema, old, &edited).unwrap()), hex::encode(new), "seed {seed}: {edited}");

    let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), old.clone());
    for _ in 0..damaged.len().min(4) {
        damaged[random.usize(..old.len())] = random.u8(..);
        if let Ok(again) = encode(schema, &damaged, &edited) {
            assert!(decode(schema, &again).is_ok(), "seed {seed}");
        }
    }
    old != new
}

#[test]
fn a_header_wins_over_a_prefix_and_a_small_long_is_no_frame() {
    let id = |value, header| Frame::new(Part::Key, value, header).map(|it| (it.id.to_string(), it.payload.len()));
    let guid = [&[1][..], &[0xab; 16]].concat();
    assert_eq!(id(b"\0\0\0\0\x07ab", None), Some(("7".into(), 2)));
    assert_eq!(id(b"\0\0\0\0\x07ab", Some(b"\0\0\0\0\x09")), Some(("9".into(), 7)));
    assert_eq!(id(b"\0\0\0\0\x07ab", Some(&guid)), Some(("abababab-abab-abab-abab-abababababab".into(), 7)));
    assert_eq!([id(b"\0\0\0\0\0\0\0\x2a", None), id(b"\0\0\0", None), id(b"{}", Some(b"7"))], [None, None, None]);
    assert_eq!("abababab-abab-abab-abab-abababababab".parse(), Ok(SchemaId::Guid([0xab; 16])));
}

#[test]
fn json_is_checked_against_its_schema_and_its_references() {
    let member = Source { name: "member.json".into(), text: r#"{"properties": {"id": {"type": "integer"}}}"#.into() };
    let text = r#"{"properties": {"members": {"items": {"$ref": "member.json"}}, "at": {"format": "date"}}}"#;
    let schema = Schema::compile("JSON", text, &[member]).unwrap();
    let value = r#"{"members": [{"id": 9007199254740993}], "at": "soon"}"#;
    assert_eq!(decode(&schema, value.as_bytes()).unwrap(), value);
    let refusal = encode(&schema, value.as_bytes(), r#"{"members": [{"id": "7"}]}"#).unwrap_err();
    assert!(refusal.starts_with("at `.members[0].id`, "), "{refusal}");

    let reads_file = Schema::compile("JSON", r#"{"$ref": "file:///etc/passwd"}"#, &[]).unwrap();
    assert!(matches!(reads_file, Schema::Json(None)));
}

#[test]
fn json_that_the_validator_would_misjudge_or_never_finish_passes() {
    let price =
        Schema::compile("JSON", r#"{"items": {"type": ["number", "string"], "multipleOf": 0.01}}"#, &[]).unwrap();
    assert!(decode(&price, b"[19.99, 0.07]").is_ok() && decode(&price, br#"["\ud83d"]"#).is_ok());
    assert!(decode(&price, b"[null]").is_err() && decode(&price, b"[1").is_err());
    assert_eq!(encode(&price, b"[null]", "[1]").unwrap(), b"[1]");

    let branch = |op| format!(r##"{{"properties": {{"op": {{"const": {op}}}, "x": {{"$ref": "#"}}}}}}"##);
    let tree = Schema::compile("JSON", &format!(r#"{{"oneOf": [{}, {}]}}"#, branch(1), branch(2)), &[]).unwrap();
    assert!(matches!(tree, Schema::Json(None)));
}

#[test]
fn an_item_is_taken_to_have_moved_only_if_that_explains_more_than_an_edit_in_place() {
    let earlier = |old: &str, new: &str| {
        let [old, new] = [old, new].map(|text| json::Json::parse(text.as_bytes()).unwrap());
        Vec::from_iter(json::earlier_items(new.items().unwrap(), old.items().unwrap()).into_iter().flatten())
    };
    assert_eq!(earlier("[1, 2]", "[2, 3]"), [0, 1]);
    assert_eq!(earlier("[1, 2]", "[2, 1]"), [1, 0]);
    assert_eq!(earlier(r#"[{"n":1,"t":0}, {"n":2,"t":0}]"#, r#"[{"n":2,"t":0}, {"n":3,"t":0}]"#), [0, 1]);
    assert_eq!(earlier(r#"[{"n":1,"id":7}, {"n":2,"id":8}]"#, r#"[{"n":2,"id":8}, {"n":3,"id":7}]"#), [1, 0]);
}

#[test]
fn numbers_are_scaled_exactly_or_not_at_all() {
    let unscaled = |text, scale| numbers::unscaled(text, scale).map(|number| number.to_string());
    assert_eq!(unscaled("-12345678901234567890.5", 2).unwrap(), "-1234567890123456789050");
    assert_eq!([unscaled("1.50e1", 0).unwrap(), unscaled("-0.05", 2).unwrap()], ["15", "-5"]);
    assert_eq!([unscaled("0.125", 2), unscaled("1e999999999", 0)], [None, None]);
    assert_eq!(
        [numbers::scaled("-5", 2), numbers::scaled("1250", 2), numbers::scaled("7", 0)],
        ["-0.05", "12.50", "7"]
    );
}
