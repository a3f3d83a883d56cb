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
#[serde(deny_unknown_fields)]
struct Settings {
    schema: Option<Schema>,
    /// Where a record goes if no route takes it.
    output: Option<String>,
    #[serde(default)]
    routes: Vec<Route>,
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
    if message.value().is_none() {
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
    let route = settings.routes.iter().find(|route| value.pointer(&route.pointer) == Some(&route.value));
    Ok(route.map(|route| route.output.as_str()))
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
