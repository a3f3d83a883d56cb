//! Protobuf's binary encoding. nixie works on the bytes, so that an edit leaves unknown fields where they are.

mod decode;
mod encode;
mod parse;
mod time;
mod wire;

use std::collections::HashMap;

use integer_encoding::VarInt;

use super::Frame;
use super::error::{Fit, Misfit};
use wire::{Entry, WireType};

/// Messages and enums are known by their indexes, since a message may refer to itself.
pub struct Protobuf {
    messages: Vec<Message>,
    enums: Vec<Enum>,
    /// These are the messages at the top of the registered file, in its order.
    top_level: Vec<usize>,
    /// The schema declares the types that stand for maps, as a descriptor does.
    declares_map_entries: bool,
}

struct Message {
    shape: Shape,
    /// The fields are in the order of their numbers.
    fields: Vec<Field>,
    nested: Vec<usize>,
}

/// How a message looks in JSON.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Object,
    MapEntry,
    /// A wrapper, a `Struct` or a `ListValue` stands for its one field.
    OnlyField,
    /// A `google.protobuf.Value` stands for the field that is set.
    AnyJson,
    Timestamp,
    Duration,
}

struct Field {
    number: u32,
    name: String,
    key: String,
    kind: Kind,
    label: Label,
    /// These are the numbers of the other fields of its `oneof`.
    rivals: Vec<u32>,
    /// This is how one value is written, outside a packed list.
    wire_type: WireType,
    is_packed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Label {
    /// The field has no presence: when it is absent, it has its default.
    Implicit,
    Optional,
    Required,
    List,
    Map,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed(u32),
    ZigZag(u32),
    Unsigned(u32),
    Float,
    Double,
    Bool,
    Text,
    Bytes,
    Null,
    Enum(usize),
    Message(usize),
}

struct Enum {
    names: HashMap<i32, String>,
    numbers: Vec<(String, i32)>,
}

impl Protobuf {
    /// Follows the frame's message indexes, and returns the message's type and its bytes.
    pub fn message_of<'a>(&self, frame: &Frame<'a>) -> Fit<(usize, &'a [u8])> {
        let mut rest = frame.header_rest.unwrap_or(frame.payload);
        let mut next = || {
            let (number, length) = i64::decode_var(rest)?;
            rest = &rest[length..];
            usize::try_from(number).ok()
        };
        let mut follow = || {
            // No indexes stand for the first message.
            let count = next()?;
            let mut found = *self.top_level.get(if count == 0 { 0 } else { next()? })?;
            for _ in 1..count {
                found = self.nested_at(found, next()?)?;
            }
            Some(found)
        };
        let found = follow().ok_or_else(|| Misfit::new("the message indexes name no message of the schema"))?;
        Ok((found, if frame.header_rest.is_some() { frame.payload } else { rest }))
    }

    /// Java counts the types that the schema's text declares. Python also counts those that stand for maps.
    fn nested_at(&self, parent: usize, index: usize) -> Option<usize> {
        let nested = &self.messages[parent].nested;
        let is_no_map = |at: &&usize| self.messages[**at].shape != Shape::MapEntry;
        let (with_maps, without) = (nested.get(index).filter(is_no_map), nested.iter().filter(is_no_map).nth(index));
        if self.declares_map_entries { with_maps.or(without) } else { without.or(with_maps) }.copied()
    }
}

impl Field {
    /// Returns the entries that count for this field, of a message's entries in the order of their numbers.
    fn entries<'e, 'a>(&self, sorted: &'e [Entry<'a>]) -> &'e [Entry<'a>] {
        let own = wire::numbered(sorted, self.number);
        if own.is_empty() || self.rivals.is_empty() {
            return own;
        }
        let rivals = self.rivals.iter().filter_map(|number| wire::numbered(sorted, *number).last());
        let last_rival = rivals.map(|entry| entry.position).max();
        &own[own.partition_point(|entry| Some(entry.position) < last_rival)..]
    }
}
