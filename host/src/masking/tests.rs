use std::sync::LazyLock;

use serde_json::json;

use super::*;

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::default);
static MASK: LazyLock<Mask> = LazyLock::new(|| {
    let table = json!({ "fields": ["/card", "/items/*/pin"], "headers": ["Authorization"], "patterns": [r"\w+@\w+\.org", r"^\d{9}$"] });
    serde_json::from_value(table).unwrap()
});

fn masker_of(value: &[u8]) -> Masker<'static> {
    Masker::new(&MASK, &REGISTRY, &[&Content::new(None, Some(value), [])])
}

fn shown(value: &str) -> String {
    let masked = masker_of(value.as_bytes()).value(value.as_bytes());
    assert_eq!(masked.restore(&masked.shown), value.as_bytes());
    String::from_utf8(markers::MARKER.replace_all(&masked.shown, &b"#$2"[..]).into()).unwrap()
}

#[test]
fn fields_and_patterns_are_hidden_in_every_shape_and_the_rest_keeps_its_text() {
    for (value, wanted) in [
        (r#"{"card": {"n": 4111}, "id": 9007199254740993}"#, r##"{"card": "#1", "id": 9007199254740993}"##),
        (
            r#"{"items":[{"pin":1},{"pin":2}],"card":3,"card":4}"#,
            r##"{"items":[{"pin":"#1"},{"pin":"#2"}],"card":"#3","card":"#4"}"##,
        ),
        (r#"{"note":"ask a@b.org now","to":"a\u0040c.org"}"#, r##"{"note":"ask #1 now","to":"#2"}"##),
        (r#"{"card":"41112222","again":41112222}"#, r##"{"card":"#1","again":"#2"}"##),
        ("\u{feff}[{\"c\\u0061rd\":1}]\r\n", "\u{feff}[{\"c\\u0061rd\":\"#1\"}]\r\n"),
        (r#""{\"card\":1}""#, r##""#1""##),
        (r#"{"card": "4111"#, "#1"),
        (r#"{"a":"[masked:0000-7]"}"#, r##"{"a":"#1"}"##),
        (r#"{"a":"123456789","b":123456780,"c":"9876543210"}"#, r##"{"a":"#1","b":"#2","c":"9876543210"}"##),
        ("", ""),
    ] {
        assert_eq!(shown(value), wanted);
    }
}

#[test]
fn an_echo_is_hidden_in_the_key_the_headers_and_a_message() {
    let headers = [(&b"authorization"[..], &b"Bearer t0ken"[..]), (b"copy", b"4111-2222-3333"), (b"kind", b"7")];
    let headers = headers.map(|(name, value)| Header { name, value: Some(value) });
    let value = br#"{"card":"4111-2222-3333","items":[{"pin":12},{"pin":"Abc\"d"}]}"#;
    let record = Content::new(Some(b"of-4111-2222-3333"), Some(value), headers);
    let masker = Masker::new(&MASK, &REGISTRY, &[&record]);
    let masked = masker.record(&record);
    assert_eq!(masked.key().unwrap(), b"of-[masked]");
    let values = Vec::from_iter(masked.headers().map(|header| header.value.unwrap()));
    assert_eq!(values, [MASKED.as_bytes(), MASKED.as_bytes(), b"7"]);
    assert_eq!(
        masker.message(r#"t0ken: pin 12, not 123 or ABC"D, for x@y.org and 4111-2222-3…"#),
        "[masked]: pin [masked], not 123 or [masked], for [masked] and [masked]…"
    );
    assert_eq!(masker.details(br#"{"pin":12,"at":3}"#).unwrap(), br#"{"pin":"[masked]","at":3}"#);
}

#[test]
fn a_value_that_cannot_be_read_is_not_given_away_by_its_message() {
    assert_eq!(masker_of(br#"{"card": 41112222,"#).message("EOF after 41112222"), "EOF after [masked]");
    assert_eq!(masker_of(b"\0\0\0\0\x07avro").message("card 41112222"), MASKED);
    let keyed = Content::new(Some(b"41112222"), Some(b"\0\0\0\0\x07avro"), []);
    assert_eq!(Masker::new(&MASK, &REGISTRY, &[&keyed]).key(&keyed).unwrap(), MASKED.as_bytes());
}

#[test]
fn a_marker_brings_its_own_bytes_wherever_an_edit_moves_it() {
    let value = br#"{"items":[{"pin":1.0},{"pin":"two"}]}"#;
    let masked = masker_of(value).value(value);
    let shown: serde_json::Value = serde_json::from_slice(&masked.shown).unwrap();
    let edited = json!([shown["items"][1], { "pin": "new" }, shown["items"][0]]).to_string();
    assert_eq!(masked.restore(edited.as_bytes()), br#"[{"pin":"two"},{"pin":"new"},{"pin":1.0}]"#);
    let inside_text = format!(r#""x{}""#, shown["items"][0]["pin"].as_str().unwrap());
    assert!(has_marker(&masked.restore(inside_text.as_bytes())) && has_marker(&masked.restore(b"[masked:0000-1]")));
    let other = br#"{"card":1}"#;
    assert!(has_marker(&masker_of(other).value(other).restore(&masked.shown)));
    assert!(has_masked_text(&masked.restore(&masked.shown.to_ascii_uppercase())));
}

#[test]
fn any_damaged_value_is_restored_whole_and_does_not_show_the_field() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut value = br#"{"to":"a@b.org","items":[{"pin":1}],"x":"\u00e9\n","card":"41112222"}"#.to_vec();
        let at = random.usize(..value.len() - 19);
        value[at] = *random.choice(br#""\{}[]:,a1 "#).unwrap();
        let masked = masker_of(&value).value(&value);
        assert_eq!(masked.restore(&masked.shown), value);
        assert!(!String::from_utf8_lossy(&masked.shown).contains("41112222"), "{}", value.escape_ascii());
    }
}
