//! From edited JSON to Protobuf's bytes. Unknown fields, and each field whose JSON is unchanged, keep their bytes.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::decode::each_item;
use super::wire::{self, Entry, WireType};
use super::{Field, Kind, Label, Message, Protobuf, Shape, time};
use crate::registry::error::{Fit, Misfit};
use crate::registry::json::{Json, earlier_items};
use crate::registry::numbers;

impl Protobuf {
    pub fn encode(&self, message: usize, new: &Json, old: Option<&[u8]>) -> Fit<Vec<u8>> {
        let message = &self.messages[message];
        let object = message.as_object(new)?;
        let mut given = object.fields(message.fields.iter().map(|field| field.name.as_str()))?;
        for field in message.fields.iter().filter(|field| !self.takes_null(field)) {
            given.retain(|name, value| *name != field.name || **value != Json::Null);
        }
        let mut entries = wire::sorted_entries(old.unwrap_or_default())?;
        let mut replaced = BTreeMap::new();
        for field in &message.fields {
            let is_given = |other: &&Field| field.rivals.contains(&other.number) && given.contains_key(&*other.name);
            let own = field.entries(&entries);
            let bytes = match given.get(field.name.as_str()) {
                Some(_) if let Some(other) = message.fields.iter().find(is_given) => {
                    Err(Misfit::new(format_args!("`{}` of the same oneof is set too", other.name)))
                }
                Some(new) => self.changed_field(field, new, own),
                None if field.label == Label::Required => Err(Misfit::new("the field is required, and missing")),
                None => Ok((!own.is_empty()).then(Vec::new)),
            };
            let in_field =
                |misfit: Misfit| if message.shape == Shape::Object { misfit.in_field(&field.name) } else { misfit };
            if let Some(bytes) = bytes.map_err(in_field)? {
                // An earlier value of its oneof must not come to light.
                field.rivals.iter().for_each(|number| _ = replaced.entry(*number).or_default());
                replaced.insert(field.number, bytes);
            }
        }

        entries.retain(|entry| !replaced.contains_key(&entry.number));
        entries.sort_by_key(|entry| entry.position);
        let (mut out, mut replaced) = (Vec::new(), replaced.into_iter().peekable());
        for entry in entries {
            while let Some((_, bytes)) = replaced.next_if(|(number, _)| *number < entry.number) {
                out.extend(bytes);
            }
            out.extend(entry.whole);
        }
        out.extend(replaced.flat_map(|(_, bytes)| bytes));
        Ok(out)
    }

    /// For any other field, null means that it is not set.
    fn takes_null(&self, field: &Field) -> bool {
        let is_any_json = matches!(field.kind, Kind::Message(of) if self.messages[of].shape == Shape::AnyJson);
        field.label != Label::List && (field.kind == Kind::Null || is_any_json)
    }

    /// Returns the field's new entries, or `None` if the old ones stay.
    fn changed_field(&self, field: &Field, new: &Json, old: &[Entry]) -> Fit<Option<Vec<u8>>> {
        if !old.is_empty() && Json::written(|json| self.read_field(field, old, json))? == *new {
            return Ok(None);
        }
        let mut out = Vec::new();
        let mut put = |wire_type, payload: &[u8]| wire::put_entry(&mut out, field.number, wire_type, payload);
        match (field.label, field.kind) {
            (Label::List, _) => match self.items(field, new.items()?, old)? {
                items if field.is_packed && !items.is_empty() => put(WireType::Sized, &items.concat()),
                items => items.iter().for_each(|item| put(field.wire_type, item)),
            },
            (Label::Map, Kind::Message(pair)) => {
                self.pairs(pair, new.entries()?, old)?.iter().for_each(|pair| put(field.wire_type, pair));
            }
            (label, _) => {
                let payload = self.value(field, new, Some(&wire::merged(old)))?;
                let is_default = if field.wire_type == WireType::Sized {
                    payload.is_empty()
                } else {
                    payload.iter().all(|byte| *byte == 0)
                };
                if label != Label::Implicit || !is_default {
                    put(field.wire_type, &payload);
                }
            }
        }
        Ok(Some(out))
    }

    fn items(&self, field: &Field, new: &[Json], old: &[Entry]) -> Fit<Vec<Vec<u8>>> {
        let (mut payloads, mut olds) = (Vec::new(), Vec::new());
        each_item(field, old, |_, payload| {
            payloads.push(payload);
            Json::written(|json| self.read_value(field, payload, json)).map(|json| olds.push(json))
        })?;
        let item = |(at, was): (usize, Option<usize>)| match was {
            Some(was) if olds[was] == new[at] => Ok(payloads[was].into()),
            _ => self.value(field, &new[at], was.map(|was| payloads[was])).map_err(|misfit| misfit.in_item(at)),
        };
        earlier_items(new, &olds).into_iter().enumerate().map(item).collect()
    }

    fn pairs(&self, pair: usize, new: &[(String, Json)], old: &[Entry]) -> Fit<Vec<Vec<u8>>> {
        let [key, value] = self.pair_of(pair);
        let mut olds = HashMap::new();
        for Entry { payload, .. } in old {
            let sorted = wire::sorted_entries(payload)?;
            olds.insert(Json::written(|json| self.read_field(key, key.entries(&sorted), json))?, *payload);
        }
        let encode = |(name, new): &(String, Json)| {
            let parsed = Json::parse(name.as_bytes()).ok().filter(|json| key.kind != Kind::Text && *json != Json::Null);
            let typed = parsed.unwrap_or_else(|| Json::Text(name.clone()));
            let old = olds.get(&typed).copied();
            let encoded = match new {
                Json::Null if !self.takes_null(value) => Err(new.is_not("a value")),
                _ => self.encode(
                    pair,
                    &Json::Object(vec![(key.name.clone(), typed), (value.name.clone(), new.clone())]),
                    old,
                ),
            };
            encoded.map_err(|misfit| misfit.in_field(name))
        };
        new.iter().map(encode).collect()
    }

    /// Returns the payload of one value.
    fn value(&self, field: &Field, new: &Json, old: Option<&[u8]>) -> Fit<Vec<u8>> {
        let bits = match field.kind {
            Kind::Signed(bits) => numbers::integer(new, numbers::signed(bits))? as u64,
            Kind::ZigZag(bits) => {
                let number = numbers::integer(new, numbers::signed(bits))? as i64;
                (number << 1 ^ number >> 63) as u64
            }
            Kind::Unsigned(bits) => numbers::integer(new, 0..=(1 << bits) - 1)? as u64,
            Kind::Float => numbers::float::<f32>(new)?.to_bits().into(),
            Kind::Double => numbers::float::<f64>(new)?.to_bits(),
            Kind::Bool => new.bool()?.into(),
            Kind::Null if *new == Json::Null => 0,
            Kind::Null => return Err(new.is_not("null")),
            Kind::Enum(_) if matches!(new, Json::Number(_)) => numbers::integer(new, numbers::signed(32))? as u64,
            Kind::Enum(of) => {
                let values = &self.enums[of].numbers;
                let found = values.iter().find(|(name, _)| new.text().is_ok_and(|text| text == name));
                let names = || Vec::from_iter(values.iter().map(|(name, _)| name.as_str())).join(", ");
                found.ok_or_else(|| new.is_not(format_args!("one of {}", names())))?.1 as u64
            }
            Kind::Text => return Ok(new.text()?.into()),
            Kind::Bytes => return new.bytes(),
            Kind::Message(of) => return self.encode(of, new, old),
        };
        Ok(wire::payload_of(bits, field.wire_type))
    }
}

impl Message {
    /// Returns the JSON with the message's own fields, also for a well-known type that is shown otherwise.
    fn as_object<'a>(&self, new: &'a Json) -> Fit<Cow<'a, Json>> {
        let index = match (self.shape, new) {
            (Shape::Object | Shape::MapEntry, _) => return Ok(Cow::Borrowed(new)),
            (Shape::Timestamp | Shape::Duration, _) => return time::to_fields(self.shape, new).map(Cow::Owned),
            (Shape::OnlyField, _) | (Shape::AnyJson, Json::Null) => 0,
            (Shape::AnyJson, Json::Number(_)) => 1,
            (Shape::AnyJson, Json::Text(_)) => 2,
            (Shape::AnyJson, Json::Bool(_)) => 3,
            (Shape::AnyJson, Json::Object(_)) => 4,
            (Shape::AnyJson, Json::Array(_)) => 5,
        };
        Ok(Cow::Owned(Json::Object(vec![(self.fields[index].name.clone(), new.clone())])))
    }
}
