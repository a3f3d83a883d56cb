//! From Protobuf's bytes to JSON.

use super::wire::{self, Entry, WireType};
use super::{Field, Kind, Label, Message, Protobuf, Shape, time};
use crate::registry::error::{Fit, Misfit};
use crate::registry::json_writer::JsonWriter;

impl Protobuf {
    pub fn decode(&self, message: usize, bytes: &[u8], json: &mut JsonWriter) -> Fit {
        let Message { shape, fields, .. } = &self.messages[message];
        let sorted = wire::sorted_entries(bytes)?;
        match shape {
            Shape::OnlyField => self.read_field(&fields[0], fields[0].entries(&sorted), json),
            Shape::AnyJson => {
                let set = fields.iter().find(|field| !field.entries(&sorted).is_empty()).unwrap_or(&fields[0]);
                self.read_field(set, set.entries(&sorted), json)
            }
            Shape::Timestamp | Shape::Duration if let Some(text) = time::to_text(*shape, &sorted) => {
                json.text(text.as_bytes())
            }
            _ => json.nested(b"{}", |json| {
                fields.iter().try_for_each(|field| {
                    let written = match (field.entries(&sorted), field.label) {
                        ([], Label::Optional) => Ok(()),
                        ([], Label::Required) => Err(Misfit::new("the field is required, and missing")),
                        (entries, _) => json.next().and_then(|()| {
                            json.raw(&field.key);
                            self.read_field(field, entries, json)
                        }),
                    };
                    written.map_err(|misfit| misfit.in_field(&field.name))
                })
            }),
        }
    }

    /// With no entries, it writes the field's default.
    pub(super) fn read_field(&self, field: &Field, entries: &[Entry], json: &mut JsonWriter) -> Fit {
        match (field.label, field.kind) {
            (Label::List, _) => json.nested(b"[]", |json| {
                each_item(field, entries, |index, payload| {
                    json.next()?;
                    self.read_value(field, payload, json).map_err(|misfit| misfit.in_item(index))
                })
            }),
            (Label::Map, Kind::Message(pair)) => json.nested(b"{}", |json| {
                let [key, value] = self.pair_of(pair);
                each_item(field, entries, |_, payload| {
                    let sorted = wire::sorted_entries(payload)?;
                    let quote = if matches!(key.kind, Kind::Text) { "" } else { "\"" };
                    json.next()?;
                    json.raw(quote);
                    self.read_field(key, key.entries(&sorted), json)?;
                    json.raw(quote);
                    json.raw(":");
                    self.read_field(value, value.entries(&sorted), json)
                })
            }),
            _ if entries.iter().any(|entry| entry.wire_type != field.wire_type) => Err(other_type()),
            (_, Kind::Message(_)) => self.read_value(field, &wire::merged(entries), json),
            _ => self.read_value(field, entries.last().map_or(&[], |entry| entry.payload), json),
        }
    }

    pub(super) fn read_value(&self, field: &Field, payload: &[u8], json: &mut JsonWriter) -> Fit {
        let bits = || wire::bits(payload, field.wire_type);
        let unzigzag = |bits: u64| (bits >> 1) as i64 ^ -((bits & 1) as i64);
        match field.kind {
            Kind::Signed(32) => json.scalar(bits() as i32),
            Kind::Signed(_) => json.scalar(bits() as i64),
            Kind::ZigZag(32) => json.scalar(unzigzag((bits() as u32).into())),
            Kind::ZigZag(_) => json.scalar(unzigzag(bits())),
            Kind::Unsigned(32) => json.scalar(bits() as u32),
            Kind::Unsigned(_) => json.scalar(bits()),
            Kind::Float => json.float(f32::from_bits(bits() as u32)),
            Kind::Double => json.float(f64::from_bits(bits())),
            Kind::Bool => json.scalar(bits() != 0),
            Kind::Text => json.text(payload)?,
            Kind::Bytes => json.base64(payload),
            Kind::Null => json.raw("null"),
            Kind::Enum(of) => match self.enums[of].names.get(&(bits() as i32)) {
                Some(name) => json.scalar(name),
                None => json.scalar(bits() as i32),
            },
            Kind::Message(of) => self.decode(of, payload, json)?,
        }
        Ok(())
    }

    pub(super) fn pair_of(&self, map_entry: usize) -> [&Field; 2] {
        [0, 1].map(|at| &self.messages[map_entry].fields[at])
    }
}

/// A list of numbers may come packed or not, whatever its schema says.
pub(super) fn each_item<'a>(field: &Field, entries: &[Entry<'a>], mut read: impl FnMut(usize, &'a [u8]) -> Fit) -> Fit {
    let mut indexes = 0..;
    let mut next = |payload| read(indexes.next().unwrap_or_default(), payload);
    for Entry { wire_type, payload, .. } in entries {
        match wire_type {
            _ if *wire_type == field.wire_type => next(payload)?,
            WireType::Sized if field.wire_type != WireType::Group => {
                let mut packed = *payload;
                while !packed.is_empty() {
                    next(wire::take_payload(&mut packed, field.wire_type)?)?;
                }
            }
            _ => return Err(other_type()),
        }
    }
    Ok(())
}

/// Protobuf's libraries would show the default, which is a wrong value where the schema is the writer's own.
fn other_type() -> Misfit {
    Misfit::new("the bytes are of another type")
}
