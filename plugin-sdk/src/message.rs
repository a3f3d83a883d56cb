use std::cell::OnceCell;

use serde::Deserialize;

use crate::surrogates::Repaired;
use crate::{Failure, platform};

/// A Kafka header. A null value is distinct from an empty one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub value: Option<Vec<u8>>,
}

impl Header {
    pub fn new(name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }
}

/// Where a record was first read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
}

type Decoded = Result<Option<Vec<u8>>, Failure>;

/// One attempt at one Kafka record. Most parts are copied into the plugin only when asked for.
pub struct Message<'call> {
    pub(crate) record: platform::Record<'call>,
    /// A value that came with its batch needs no decoding.
    pub(crate) batch_value: Option<&'call [u8]>,
    key: OnceCell<Option<Vec<u8>>>,
    value: OnceCell<Option<Vec<u8>>>,
    value_json: OnceCell<Decoded>,
    key_json: OnceCell<Decoded>,
    repaired: Repaired,
}

impl<'call> Message<'call> {
    pub(crate) fn new(record: platform::Record<'call>) -> Self {
        Self {
            record,
            batch_value: None,
            key: OnceCell::new(),
            value: OnceCell::new(),
            value_json: OnceCell::new(),
            key_json: OnceCell::new(),
            repaired: Repaired::default(),
        }
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.key.get_or_init(|| self.record.key()).as_deref()
    }

    /// `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.batch_value.or_else(|| self.value.get_or_init(|| self.record.value()).as_deref())
    }

    /// The value as text, or a `corrupt` failure of type `DESERIALIZE`.
    pub fn text(&self) -> Result<&str, Failure> {
        text_of(self.value())
    }

    /// The value, ready to be parsed as JSON: decoded if it names a schema in a Schema Registry, and otherwise as it is.
    pub fn value_json(&self) -> Result<Option<&[u8]>, Failure> {
        if self.batch_value.is_some() {
            return Ok(self.batch_value);
        }
        self.value_json.get_or_init(|| self.record.value_json()).as_ref().map(Option::as_deref).map_err(Failure::clone)
    }

    /// Like [`Self::value_json`], for the key.
    pub fn key_json(&self) -> Result<Option<&[u8]>, Failure> {
        self.key_json.get_or_init(|| self.record.key_json()).as_ref().map(Option::as_deref).map_err(Failure::clone)
    }

    /// Whether nixie has a Schema Registry. Without one, only framed JSON can be decoded.
    pub fn has_registry(&self) -> bool {
        self.record.has_registry()
    }

    /// The value as JSON, or a `corrupt` failure of type `DESERIALIZE`. Avro and Protobuf are decoded first.
    ///
    /// A byte order mark is passed over. An unpaired surrogate, as JavaScript writes it for half an emoji, is U+FFFD.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Failure> {
        let text = text_of(self.value_json()?)?.trim_start_matches('\u{feff}');
        serde_json::from_str(text).or_else(|error| self.repaired.parse(text.as_bytes(), error)).map_err(unreadable)
    }

    /// The value of the last header of that name.
    pub fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.record.header(name)
    }

    /// The producer's headers, in order.
    pub fn headers(&self) -> Vec<Header> {
        self.record.headers()
    }

    /// The same across retries and redrives.
    pub fn origin(&self) -> Origin {
        self.record.origin()
    }

    /// Counts from 1.
    pub fn attempt(&self) -> u32 {
        self.record.attempt()
    }

    pub fn redrives(&self) -> u32 {
        self.record.redrives()
    }

    /// Sends a new record to one of the route's outputs, if this attempt succeeds.
    pub fn emit(&self, output: &str, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
        self.record.emit(output, key, value, headers);
    }

    /// Sends the original record to one of the route's outputs, if this attempt succeeds.
    pub fn forward(&self, output: &str) {
        self.record.forward(output);
    }
}

fn text_of(value: Option<&[u8]>) -> Result<&str, Failure> {
    let value = value.ok_or_else(|| unreadable("the record is a tombstone: it has no value"))?;
    simdutf8::compat::from_utf8(value).map_err(unreadable)
}

fn unreadable(cause: impl ToString) -> Failure {
    Failure::corrupt("DESERIALIZE", cause)
}
