//! `builtin:http`: posts each record's value to a service.

mod settings;

use nixie_sdk::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;
use sha2::{Digest, Sha256};

use settings::Settings;

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Only the start of a response is of use, but reading an ordinary one whole keeps its connection.
const RESPONSE_BYTES: usize = 256 * 1024;

fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    let origin = message.origin();
    let mut request = http::post(&settings.url)
        .header("Kafka-Topic", origin.topic)
        .header("Kafka-Partition", origin.partition.to_string())
        .header("Kafka-Offset", origin.offset.to_string())
        .header("Kafka-Tombstone", message.value().is_none().to_string())
        .header("Nixie-Attempt", message.attempt().to_string())
        .header("Idempotency-Key", idempotency_key(message, &settings.idempotency_key)?);
    if let Some(key) = message.key() {
        request = request.header("Kafka-Key", encode(key));
    }
    for (name, value) in &settings.headers {
        request = request.header(name, value.as_str());
    }
    for name in &settings.forward_headers {
        if let Some(value) = message.header(name) {
            request = request.header(name, printable(value));
        }
    }
    if !request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
        request = request.header("Content-Type", "application/json");
    }
    request.body(message.value().unwrap_or_default()).read_at_most(RESPONSE_BYTES).send()?.error_for_status()?;
    Ok(())
}

/// The business key if there is one. Otherwise the origin and the value's hash, so that a repeat has the
/// same key and a repaired record has a new one.
fn idempotency_key(message: &Message, pointers: &[String]) -> Result<String, Failure> {
    if pointers.is_empty() || message.value().is_none() {
        let origin = message.origin();
        let hash = Sha256::digest(message.value().unwrap_or_default());
        return Ok(format!("{}:{}:{}:{}", origin.topic, origin.partition, origin.offset, hex::encode(&hash[..16])));
    }
    let value: Value = message.json()?;
    let parts = pointers.iter().map(|pointer| match value.pointer(pointer) {
        None | Some(Value::Null) => {
            Err(Failure::corrupt("VALIDATION", format!("the value has no {pointer} for its idempotency key")))
        }
        Some(Value::String(text)) => Ok(encode(text.as_bytes())),
        Some(other) => Ok(encode(other.to_string().as_bytes())),
    });
    Ok(parts.collect::<Result<Vec<_>, _>>()?.join(":"))
}

/// A Kafka header may hold any bytes, an HTTP header may not.
fn printable(value: Vec<u8>) -> Vec<u8> {
    if value.iter().all(|byte| (b' '..=b'~').contains(byte)) { value } else { encode(&value).into_bytes() }
}

fn encode(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

nixie_sdk::export!(process, settings = Settings);

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use nixie_sdk::testing::{requests, serve};
    use serde_json::json;

    use super::*;

    fn headers_sent(mut settings: Value, message: &Message) -> Result<BTreeMap<String, String>, Failure> {
        serve(|_| Ok(http::Response::new(204, "")));
        settings["url"] = "http://127.0.0.1:1/loans".into();
        process(message, &serde_json::from_value(settings).unwrap())?;
        let headers = requests().remove(0).headers.into_iter();
        Ok(headers.map(|(name, value)| (name, String::from_utf8(value).unwrap())).collect())
    }

    #[test]
    fn record_bytes_stay_text_in_headers() {
        let message = Message::fake("{}").with_key(*b"a b\xff").with_header("tenant", "x\r\nEvil: 1");
        let headers = headers_sent(json!({ "forward_headers": ["tenant", "absent"] }), &message).unwrap();
        assert_eq!(headers["Kafka-Key"], "a%20b%FF");
        assert_eq!(headers["tenant"], "x%0D%0AEvil%3A%201");
        assert!(!headers.contains_key("absent"));
    }

    #[test]
    fn the_default_idempotency_key_follows_the_value_and_not_the_attempt() {
        let key = |message: Message| headers_sent(json!({}), &message).unwrap()["Idempotency-Key"].clone();
        assert_eq!(key(Message::fake("a")), key(Message::fake("a").with_attempt(2)));
        assert_ne!(key(Message::fake("a")), key(Message::fake("b")));
    }

    #[test]
    fn a_business_key_comes_from_pointers() {
        let settings = json!({ "idempotency_key": ["/user", "/n"] });
        let headers = headers_sent(settings.clone(), &Message::fake(r#"{"user":"a:b","n":7}"#)).unwrap();
        assert_eq!(headers["Idempotency-Key"], "a%3Ab:7");
        assert_eq!(headers_sent(settings, &Message::fake("{}")).unwrap_err().hint, Some(Class::Corrupt));
    }

    #[test]
    fn settings_that_would_fail_every_record_are_refused() {
        for settings in [
            json!({ "url": "localhost:80" }),
            json!({ "url": "http://a/b c" }),
            json!({ "url": "http://a", "headers": { "Authorization": "token\n" } }),
            json!({ "url": "http://a", "headers": { "Host": "b" } }),
            json!({ "url": "http://a", "forward_headers": ["a b"] }),
            json!({ "url": "http://a", "idempotency_key": ["id"] }),
        ] {
            assert!(serde_json::from_value::<Settings>(settings.clone()).is_err(), "{settings}");
        }
    }
}
