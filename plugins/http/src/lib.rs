//! `builtin:http`: sends each record to a service.

mod cloudevents;
mod encoding;
mod field;
mod parts;
mod settings;
mod url_template;

use nixie_sdk::http::{Request, Response};
use nixie_sdk::prelude::*;
use sha2::{Digest, Sha256};

use encoding::{percent_encoded, printable};
use parts::Parts;
use settings::Settings;

/// `nixie dlt redrive --new-idempotency-keys` sets this header of the record.
const IDEMPOTENCY_SUFFIX: &str = "x-idempotency-suffix";
const JSON: &[u8] = b"application/json";

fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    let parts = Parts::new(message, settings.decode != Some(false));
    let request = request(&parts, settings)?;
    let response = if settings.output.is_some() { request.send() } else { request.status_only().send() }?;
    let is_own_type_refused =
        response.status == 415 && has_own_content_type(message, settings) && parts.decoded_value()?.is_none();
    let response = response.error_for_status();
    let response = response.map_err(|it| if is_own_type_refused { it.with_hint(Class::Rejected) } else { it })?;
    if let Some(output) = &settings.output {
        emit(message, output, &response, settings);
    }
    Ok(())
}

fn has_own_content_type(message: &Message, settings: &Settings) -> bool {
    content_type(&message.headers()).is_some()
        && !settings.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type"))
}

fn request(parts @ Parts { message, .. }: &Parts, settings: &Settings) -> Result<Request, Failure> {
    let (method, url) = settings.endpoint(message.value().is_none());
    let origin = message.origin();
    let mut request = Request::new(method, url.fill(parts)?)
        .header("Kafka-Topic", origin.topic)
        .header("Kafka-Partition", origin.partition.to_string())
        .header("Kafka-Offset", origin.offset.to_string())
        .header("Kafka-Tombstone", message.value().is_none().to_string())
        .header("Nixie-Attempt", message.attempt().to_string())
        .header("Idempotency-Key", idempotency_key(message, &settings.idempotency_key)?);
    if let Some(key) = message.key() {
        request = request.header("Kafka-Key", percent_encoded(key));
    }

    let headers = message.headers();
    let has_body = !matches!(method, "GET" | "HEAD") && (method != "DELETE" || message.value().is_some());
    let decoded = if has_body { parts.decoded_value()? } else { None };
    let own_type = content_type(&headers);
    let content_type = if decoded.is_some() { own_type.filter(|it| is_json(it)).or(Some(JSON)) } else { own_type };
    if settings.cloudevents {
        request.headers.extend(cloudevents::to_http(&headers, content_type)?);
    }
    // A CloudEvent's content type is one of its attributes, so none is made up for it.
    if let Some(content_type) = content_type.or((!settings.cloudevents).then_some(JSON)).filter(|_| has_body) {
        request = request.header("Content-Type", content_type);
    }
    let forwarded =
        settings.forward_headers.iter().filter_map(|(from, to)| Some((to, printable(message.header(from)?))));
    for (name, value) in forwarded.chain(settings.headers.iter().map(|(name, value)| (name, value.clone().into()))) {
        // A server may refuse a header that comes twice.
        request.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        request = request.header(name, value);
    }
    Ok(request.body(decoded.or(message.value()).filter(|_| has_body).unwrap_or_default()))
}

fn is_json(content_type: &[u8]) -> bool {
    let essence = content_type.split(|byte| *byte == b';').next().unwrap_or_default();
    essence.trim_ascii().to_ascii_lowercase().ends_with(b"json")
}

/// Spring Cloud Stream calls the header `contentType`, and may write it as a JSON string.
fn content_type(headers: &[Header]) -> Option<&[u8]> {
    let named = |name| headers.iter().rfind(|header| header.name.eq_ignore_ascii_case(name))?.value.as_deref();
    let value = ["content-type", "contentType", "ce_datacontenttype"].into_iter().find_map(named)?;
    let value = if let [b'"', text @ .., b'"'] = value { text } else { value };
    let is_media_type = value.first().is_some_and(u8::is_ascii_alphabetic) && value.contains(&b'/');
    (is_media_type && encoding::is_printable(value)).then_some(value)
}

/// The business key if there is one. Otherwise the origin and the value's hash, so that a repeat has the
/// same key and a repaired record has a new one.
fn idempotency_key(message: &Message, pointers: &[String]) -> Result<String, Failure> {
    let mut parts = Vec::new();
    if pointers.is_empty() || message.value().is_none() {
        let origin = message.origin();
        let hash = Sha256::digest(message.value().unwrap_or_default());
        parts.push(format!("{}:{}:{}:{}", origin.topic, origin.partition, origin.offset, hex::encode(&hash[..16])));
    } else {
        for pointer in pointers {
            let missing =
                || Failure::corrupt("VALIDATION", format!("the value has no {pointer} for its idempotency key"));
            parts.push(percent_encoded(
                field::text(field::find(message.json()?, pointer)?.ok_or_else(missing)?)?.as_bytes(),
            ));
        }
    }
    parts.extend(message.header(IDEMPOTENCY_SUFFIX).map(|suffix| percent_encoded(&suffix)));
    Ok(parts.join(":"))
}

/// A response with nothing in it is left out, since a record with no value would be a tombstone.
fn emit(message: &Message, output: &str, response: &Response, settings: &Settings) {
    let mut headers = if settings.cloudevents { cloudevents::to_kafka(response) } else { Vec::new() };
    let value = Some(&response.body[..]).filter(|body| !body.is_empty());
    if value.is_some() || !headers.is_empty() {
        headers.extend(response.header("content-type").map(|value| Header::new("content-type", value)));
        message.emit(output, message.key(), value, &headers);
    }
}

nixie_sdk::export!(process, settings = Settings);

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use nixie_sdk::testing::{requests, serve};
    use serde_json::{Value, json};

    use super::*;

    fn sent(mut settings: Value, message: &Message) -> Result<Request, Failure> {
        serve(|_| Ok(Response::new(204, "")));
        settings.as_object_mut().unwrap().entry("url").or_insert("http://a/loans".into());
        process(message, &serde_json::from_value(settings).unwrap())?;
        Ok(requests().remove(0))
    }

    fn headers_sent(settings: Value, message: &Message) -> Result<BTreeMap<String, String>, Failure> {
        let headers = sent(settings, message)?.headers.into_iter();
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
    fn a_number_in_a_key_is_its_own_text() {
        let key = |value: &str| headers_sent(json!({ "idempotency_key": ["/ids/1"] }), &Message::fake(value)).unwrap();
        for number in ["123456789012345678901", "123456789012345678902", "10.10", "-1e400"] {
            assert_eq!(key(&format!(r#"{{"ids": [0, {number} ]}}"#))["Idempotency-Key"], number);
        }
    }

    #[test]
    fn what_is_filled_in_changes_neither_the_origin_nor_the_rest_of_the_path() {
        let settings = json!({ "url": "http://a/{header:tenant}/users/{key}?v={/a~1b/0}" });
        let url = |key: &str, value: &str| {
            let message = Message::fake(value).with_key(key).with_header("tenant", "@b:1");
            sent(settings.clone(), &message).map(|request| request.url).map_err(|failure| failure.hint)
        };
        assert_eq!(
            url("x/y?z#é", r#"{"a/b":["1&w=2"]}"#).unwrap(),
            "http://a/%40b%3A1/users/x%2Fy%3Fz%23%C3%A9?v=1%26w%3D2"
        );
        assert_eq!(url("a..b", r#"{"a/b":[""]}"#).unwrap(), "http://a/%40b%3A1/users/a..b?v=");
        for key in ["", "/", ";", ".", "..", "../admin", r"x\..", "..;x"] {
            assert_eq!(url(key, r#"{"a/b":[1]}"#), Err(Some(Class::Corrupt)), "{key}");
        }
        for value in ["{}", r#"{"a/b":[null]}"#, r#"{"a/b":[{}]}"#, r#"{"a/b":7}"#, "no JSON"] {
            assert_eq!(url("k", value), Err(Some(Class::Corrupt)), "{value}");
        }
    }

    #[test]
    fn a_records_content_type_counts_unless_the_settings_have_one() {
        let content_type = |settings, name, value: &str| {
            headers_sent(settings, &Message::fake("").with_header(name, value)).unwrap()["Content-Type"].clone()
        };
        assert_eq!(content_type(json!({}), "Content-Type", "text/csv"), "text/csv");
        assert_eq!(content_type(json!({}), "contentType", r#""text/csv""#), "text/csv");
        assert_eq!(content_type(json!({}), "content-type", "a/b\r\nEvil: 1"), "application/json");
        assert_eq!(content_type(json!({ "headers": { "Content-Type": "a/b" } }), "content-type", "text/csv"), "a/b");
    }

    #[test]
    fn a_415_is_the_records_fault_only_if_the_type_is_its_own() {
        serve(|_| Ok(Response::new(415, "")));
        let hint = |headers: Value, message: &Message| {
            let settings = serde_json::from_value(json!({ "url": "http://a", "headers": headers })).unwrap();
            process(message, &settings).unwrap_err().hint.unwrap()
        };
        let csv = Message::fake("").with_header("content-type", "text/csv");
        assert_eq!(hint(json!({}), &csv), Class::Rejected);
        assert_eq!(hint(json!({ "Content-Type": "a/b" }), &csv), Class::Systemic);
        assert_eq!(hint(json!({}), &Message::fake("")), Class::Systemic);
    }

    #[test]
    fn settings_that_would_fail_every_record_are_refused() {
        for settings in [
            json!({ "url": "localhost:80" }),
            json!({ "url": "http://a/b c" }),
            json!({ "url": "http://a/s?q=\"{key}\"" }),
            json!({ "url": "http://a/s?n>5" }),
            json!({ "url": "http://{key}/b" }),
            json!({ "url": "http://a{key}" }),
            json!({ "url": "http://a/{id}" }),
            json!({ "url": "http://a/{key" }),
            json!({ "url": "http://a/#{key}" }),
            json!({ "url": "http://a", "method": "FETCH IT" }),
            json!({ "url": "http://a/{/id}", "tombstone": { "method": "DELETE" } }),
            json!({ "url": "http://a", "forward_headers": { "a": "Host" } }),
            json!({ "url": "http://a", "headers": { "Authorization": "token\n" } }),
            json!({ "url": "http://a", "headers": { "Host": "b" } }),
            json!({ "url": "http://a", "forward_headers": ["a b"] }),
            json!({ "url": "http://a", "idempotency_key": ["id"] }),
        ] {
            assert!(serde_json::from_value::<Settings>(settings.clone()).is_err(), "{settings}");
        }
    }
}
