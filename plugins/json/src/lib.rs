//! `builtin:json`: a schema gate and router.

#[cfg(target_arch = "wasm32")]
mod random;
mod schema;

use nixie_sdk::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use schema::Schema;

#[derive(Deserialize)]
#[serde(try_from = "WrittenSettings")]
struct Settings {
    schema: Option<Schema>,
    /// Where a record goes if no route takes it.
    output: Option<String>,
    routes: Vec<Route>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSettings {
    schema: Option<Value>,
    check_formats: Option<bool>,
    output: Option<String>,
    #[serde(default)]
    routes: Vec<Route>,
}

impl TryFrom<WrittenSettings> for Settings {
    type Error = String;

    fn try_from(WrittenSettings { schema, check_formats, output, routes }: WrittenSettings) -> Result<Self, String> {
        Ok(Self { schema: schema.map(|schema| Schema::compile(schema, check_formats)).transpose()?, output, routes })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Route {
    #[serde(deserialize_with = "pointer")]
    pointer: String,
    value: Value,
    output: String,
}

fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    if let Some(output) = route(message, settings)?.or(settings.output.as_deref()) {
        message.forward(output);
    }
    Ok(())
}

/// Checks the value, and finds the first route that takes it.
fn route<'s>(message: &Message, settings: &'s Settings) -> Result<Option<&'s str>, Failure> {
    if message.value_json()?.is_none() {
        return Ok(None);
    }
    // With nothing to look up, the syntax can be checked without building a tree.
    if settings.schema.is_none() && settings.routes.is_empty() {
        return message.json().map(|IgnoredAny| None);
    }
    let value: Value = message.json()?;
    if let Some(schema) = &settings.schema {
        schema.validate(&value)?;
    }
    let route =
        settings.routes.iter().find(|route| value.pointer(&route.pointer).is_some_and(|it| is_same(it, &route.value)));
    Ok(route.map(|route| route.output.as_str()))
}

/// Serializers write the same number as 2 or as 2.0.
fn is_same(one: &Value, other: &Value) -> bool {
    const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    one == other || one.as_f64().is_some_and(|number| number.abs() < MAX_EXACT && Some(number) == other.as_f64())
}

fn pointer<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let pointer = String::deserialize(deserializer)?;
    if pointer.is_empty() || pointer.starts_with('/') {
        return Ok(pointer);
    }
    Err(serde::de::Error::custom(format!("`{pointer}` is not a JSON pointer; write `/{pointer}`")))
}

nixie_sdk::export!(process, settings = Settings);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(settings: Value, message: Message<'static>) -> Result<Vec<String>, Failure> {
        process(&message, &serde_json::from_value(settings).unwrap())?;
        Ok(message.sent().into_iter().map(|sent| sent.output).collect())
    }

    #[test]
    fn what_is_not_json_is_corrupt() {
        for value in [&b"not-a-json"[..], b"", b"{} {}", b"\"\xff\xfe\""] {
            let failure = run(json!({}), Message::fake(value)).unwrap_err();
            assert_eq!((failure.error_type.as_str(), failure.hint), ("DESERIALIZE", Some(Class::Corrupt)));
        }
    }

    #[test]
    fn a_schema_violation_names_the_field() {
        let settings = json!({ "schema": { "properties": { "copies": { "minimum": 1 } } } });
        assert_eq!(run(settings.clone(), Message::fake(r#"{"copies":1}"#)), Ok(vec![]));
        let failure = run(settings, Message::fake(r#"{"copies":0}"#)).unwrap_err();
        assert_eq!((failure.error_type.as_str(), failure.hint), ("VALIDATION", Some(Class::Corrupt)));
        assert!(failure.message.contains("/copies"), "{}", failure.message);
    }

    #[test]
    fn every_price_is_a_multiple_of_a_cent() {
        let settings = serde_json::from_value(json!({ "schema": { "multipleOf": 0.01 } })).unwrap();
        for cents in (1..=2000).chain([123_456_789_012]) {
            let price = format!("{}.{:02}", cents / 100_u64, cents % 100);
            assert_eq!(process(&Message::fake(price.clone()), &settings), Ok(()), "{price}");
        }
        assert!(process(&Message::fake("0.015"), &settings).is_err());
    }

    #[test]
    fn what_real_serializers_write_passes() {
        let values = [
            "\u{feff}{\"n\":1}",
            "{\r\n  \"n\": 1.0\r\n}\r\n",
            r#"{"n":1E+2,"n":2}"#,
            r#"{"n":123456789012345678901}"#,
            r#"{"n":-0.0,"text":"half an emoji: \ud83d"}"#,
        ];
        for settings in [json!({}), json!({ "schema": { "properties": { "n": { "type": "integer" } } } })] {
            for value in values {
                assert_eq!(run(settings.clone(), Message::fake(value)), Ok(vec![]), "{value}");
            }
        }
    }

    #[test]
    fn schemas_load_as_other_validators_take_them() {
        let number = json!({ "type": "number" });
        for mut schema in [
            json!({ "$id": "loan-1.0.json", "$defs": { "n": number }, "properties": { "n": { "$ref": "#/$defs/n" } } }),
            json!({ "$id": "urn:example:loan", "definitions": { "n": number }, "properties": { "n": { "$ref": "#/definitions/n" } } }),
            json!({ "$schema": "http://json-schema.org/draft-04/schema#", "id": "loan.json" }),
            json!({ "$schema": "http://json-schema.org/draft-07/schema" }),
            json!({ "$schema": "https://json-schema.org/draft-07/schema#" }),
            json!({ "$schema": "http://json-schema.org/schema#" }),
            json!({ "$schema": "https://json-schema.org/draft/2019-09/schema", "x-owner": "loans" }),
            json!({ "patternProperties": { "^(?!n)\\w+$": false } }),
        ] {
            schema.as_object_mut().unwrap().entry("properties").or_insert(json!({ "n": number }));
            for settings in [json!({ "schema": schema }), json!({ "schema": format!("\u{feff}{schema}\r\n") })] {
                assert_eq!(run(settings.clone(), Message::fake(r#"{"n":1}"#)), Ok(vec![]), "{schema}");
                assert!(run(settings, Message::fake(r#"{"n":"1"}"#)).is_err(), "{schema}");
            }
        }
    }

    #[test]
    fn formats_are_checked_under_the_older_drafts_or_on_request() {
        let is_checked = |settings| run(settings, Message::fake(r#""yesterday""#)).is_err();
        assert!(!is_checked(json!({ "schema": { "format": "date-time" } })));
        assert!(is_checked(json!({ "schema": { "format": "date-time" }, "check_formats": true })));
        let draft_7 = "http://json-schema.org/draft-07/schema#";
        assert!(is_checked(json!({ "schema": { "$schema": draft_7, "format": "date-time" } })));
    }

    #[test]
    fn a_route_takes_a_number_in_any_spelling_and_no_neighbour_of_a_large_one() {
        let output = |wanted: u64, value: &str| {
            run(json!({ "routes": [{ "pointer": "", "value": wanted, "output": "a" }] }), Message::fake(value)).unwrap()
        };
        assert_eq!(output(2, "2.0"), ["a"]);
        assert_eq!(output(9_007_199_254_740_993, "9007199254740993"), ["a"]);
        assert!(output(9_007_199_254_740_993, "9007199254740992").is_empty());
    }

    #[test]
    fn routes_come_before_the_output_and_tombstones_go_on() {
        let settings =
            json!({ "output": "rest", "routes": [{ "pointer": "/kind", "value": "buy", "output": "sales" }] });
        assert_eq!(run(settings.clone(), Message::fake(r#"{"kind":"buy"}"#)).unwrap(), ["sales"]);
        assert_eq!(run(settings.clone(), Message::fake(r#"{"kind":"view"}"#)).unwrap(), ["rest"]);
        assert_eq!(run(settings, Message::fake_tombstone()).unwrap(), ["rest"]);
    }

    #[test]
    fn a_broken_schema_or_pointer_is_refused() {
        let refusal = |settings| serde_json::from_value::<Settings>(settings).err().unwrap().to_string();
        assert!(refusal(json!({ "schema": { "type": "objct" } })).contains("/type"));
        assert!(refusal(json!({ "routes": [{ "pointer": "kind", "value": 1, "output": "a" }] })).contains("`/kind`"));
    }
}
