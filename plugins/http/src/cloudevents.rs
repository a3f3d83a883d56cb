//! CloudEvents 1.0, between the Kafka binding and the HTTP binding. An event keeps its mode.

use nixie_sdk::http::Response;
use nixie_sdk::{Failure, Header};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::encoding::is_token;

/// The HTTP binding wants these encoded, and all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const REQUIRED: [&str; 4] = ["ce-specversion", "ce-id", "ce-source", "ce-type"];
const STRUCTURED: &[u8] = b"application/cloudevents";

/// Returns the attributes as HTTP headers. In structured mode there are none, since the value is the whole event.
pub fn to_http(headers: &[Header], content_type: Option<&[u8]>) -> Result<Vec<(String, Vec<u8>)>, Failure> {
    if content_type.is_some_and(|it| it.to_ascii_lowercase().starts_with(STRUCTURED)) {
        return Ok(Vec::new());
    }
    let mut attributes = Vec::<(String, Vec<u8>)>::new();
    for Header { name, value } in headers {
        let name = name.to_ascii_lowercase();
        // The HTTP binding forbids `ce-datacontenttype`, since `Content-Type` carries that.
        let attribute = name.strip_prefix("ce_").filter(|it| is_token(it) && *it != "datacontenttype");
        if let (Some(attribute), Some(value)) = (attribute, value) {
            let name = format!("ce-{attribute}");
            attributes.retain(|(other, _)| *other != name);
            attributes.push((name, percent_encode(value, ESCAPED).to_string().into()));
        }
    }
    match REQUIRED.iter().find(|required| attributes.iter().all(|(name, value)| name != *required || value.is_empty()))
    {
        Some(missing) => {
            let header = missing.replace('-', "_");
            let problem =
                format!("it is no CloudEvent: it lacks the header `{header}`, and a CloudEvents content type");
            Err(Failure::corrupt("VALIDATION", problem))
        }
        None => Ok(attributes),
    }
}

/// Returns the attributes of a reply in binary mode, as Kafka headers.
pub fn to_kafka(response: &Response) -> Vec<Header> {
    let convert = |(name, value): &(String, Vec<u8>)| {
        let name = format!("ce_{}", name.to_ascii_lowercase().strip_prefix("ce-")?);
        Some(Header::new(name, percent_decode(&unquoted(value)).collect::<Vec<_>>()))
    };
    response.headers.iter().filter_map(convert).collect()
}

/// The HTTP binding lets a sender write a value as a quoted string.
fn unquoted(value: &[u8]) -> Vec<u8> {
    let [b'"', text @ .., b'"'] = value else { return value.into() };
    let mut bytes = text.iter().copied();
    std::iter::from_fn(|| bytes.next().and_then(|byte| if byte == b'\\' { bytes.next() } else { Some(byte) })).collect()
}
