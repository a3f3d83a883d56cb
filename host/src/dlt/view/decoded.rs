//! A dead letter's key and value as JSON, if they name a schema.

use serde::Serialize;

use crate::record::Content;
use crate::registry::{DecodeError, Frame, Outage, Part, Registry};

/// The JSON is in strings, so that no tool rounds its numbers on the way.
#[derive(Default, Serialize)]
pub struct Decoded {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_json: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_json: Option<String>,
    /// This says why a value that names a schema has no JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_problem: Option<String>,
    #[serde(skip)]
    pub outage: Option<Outage>,
}

impl Decoded {
    /// A key that does not decode is no problem, since a plain binary one may look framed.
    pub fn of(registry: &Registry, record: &Content) -> Self {
        let value = registry.decode_blocking(record, Part::Value);
        let outage_of = |decoded: &_| if let Err(DecodeError::Outage(it)) = decoded { Some(it.clone()) } else { None };
        let key = if outage_of(&value).is_none() { registry.decode_blocking(record, Part::Key) } else { Ok(None) };
        let outage = outage_of(&value).or_else(|| outage_of(&key));
        Self {
            schema_id: Frame::of(record, Part::Value).map(|frame| frame.id.to_string()),
            key_json: key.ok().flatten(),
            schema_problem: value.as_ref().err().map(DecodeError::to_string),
            value_json: value.ok().flatten(),
            outage,
        }
    }
}
