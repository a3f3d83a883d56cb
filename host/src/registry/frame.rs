//! Confluent's wire format: a schema's id before the payload, or in a header.

use std::fmt;
use std::str::FromStr;

use crate::record::Content;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub part: Part,
    pub id: SchemaId,
    /// This is the whole key or value, which ends with the payload.
    pub whole: &'a [u8],
    /// This is what follows the id in a header, where Protobuf has its message indexes.
    pub header_rest: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl Part {
    pub fn name(self) -> &'static str {
        ["key", "value"][self as usize]
    }

    pub fn header(self) -> &'static str {
        ["__key_schema_id", "__value_schema_id"][self as usize]
    }

    pub fn of(self, content: &Content) -> Option<&[u8]> {
        if self == Self::Key { content.key() } else { content.value() }
    }
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn of(content: &'a Content, part: Part) -> Option<Self> {
        Self::new(part, part.of(content)?, content.header(part.header()))
    }

    /// A header wins over a prefix, as in Confluent's deserializers.
    pub fn new(part: Part, whole: &'a [u8], header: Option<&'a [u8]>) -> Option<Self> {
        if let Some((id, rest)) = header.and_then(split_id) {
            return Some(Self { part, id, whole, header_rest: Some(rest), payload: whole });
        }
        // No schema has the id 0, and a small number that Java's `LongSerializer` wrote begins that way.
        let (id @ SchemaId::Number(1..), payload) = split_id(whole)? else { return None };
        Some(Self { part, id, whole, header_rest: None, payload })
    }

    /// Returns what comes before `body`, which is the payload or the end of it.
    pub(super) fn before(&self, body: &[u8]) -> &'a [u8] {
        &self.whole[..self.whole.len() - body.len()]
    }
}

fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(*guid), rest)),
        _ => None,
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Guid(guid) => {
                [0..4, 4..6, 6..8, 8..10, 10..16].map(|at| hex::encode(&guid[at])).join("-").fmt(formatter)
            }
        }
    }
}

impl FromStr for SchemaId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self::Number).or_else(|_| hex::FromHex::from_hex(text.replace('-', "")).map(Self::Guid))
    }
}
