//! Edited JSON as a tree, in which numbers keep their text and objects their order.

use std::collections::{HashMap, HashSet};
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{Fit, Misfit};
use super::json_writer::{JsonWriter, MAX_DEPTH};

/// Beyond this many pairs, edited items are matched by their position alone.
const MAX_COMPARED_PAIRS: usize = 1_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Json {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn parse(text: &[u8]) -> Fit<Self> {
        let raw = serde_json::from_slice(without_bom(text));
        raw.and_then(|raw| Self::of_raw(raw, 0)).map_err(|error| Misfit::new(format_args!("it is not JSON ({error})")))
    }

    /// Returns what a decoder writes for a part of a value that it has already read whole.
    pub fn written(write: impl FnOnce(&mut JsonWriter) -> Fit) -> Fit<Self> {
        let mut writer = JsonWriter::with_largest_limit();
        write(&mut writer)?;
        Self::parse(&writer.finish()?)
    }

    fn of_raw(raw: &RawValue, depth: usize) -> serde_json::Result<Self> {
        let text = raw.get();
        let child = |raw| Self::of_raw(raw, depth + 1);
        Ok(match text.as_bytes()[0] {
            b'[' | b'{' if depth >= MAX_DEPTH => return Err(serde::de::Error::custom("it is nested too deeply")),
            b'[' => {
                Self::Array(serde_json::from_str::<Vec<_>>(text)?.into_iter().map(child).collect::<Result<_, _>>()?)
            }
            b'{' => {
                let fields = fields_in_order(text)?.into_iter();
                Self::Object(fields.map(|(name, raw)| Ok((name, child(raw)?))).collect::<serde_json::Result<_>>()?)
            }
            b'"' => Self::Text(serde_json::from_str(text)?),
            b'n' => Self::Null,
            b't' | b'f' => Self::Bool(text == "true"),
            _ => Self::Number(text.into()),
        })
    }

    pub fn is_not(&self, wanted: impl fmt::Display) -> Misfit {
        let found = match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "this number",
            Self::Text(_) => "this string",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
        };
        Misfit::new(format_args!("it must be {wanted}, and not {found}"))
    }

    pub fn bool(&self) -> Fit<bool> {
        if let Self::Bool(is_true) = self { Ok(*is_true) } else { Err(self.is_not("true or false")) }
    }

    pub fn text(&self) -> Fit<&str> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.is_not("a string")) }
    }

    pub fn bytes(&self) -> Fit<Vec<u8>> {
        let bytes = self.text().ok().and_then(|text| BASE64_STANDARD.decode(text).ok());
        bytes.ok_or_else(|| self.is_not("bytes in padded base64"))
    }

    pub fn items(&self) -> Fit<&[Self]> {
        if let Self::Array(items) = self { Ok(items) } else { Err(self.is_not("an array")) }
    }

    pub fn entries(&self) -> Fit<&[(String, Self)]> {
        if let Self::Object(entries) = self { Ok(entries) } else { Err(self.is_not("an object")) }
    }

    /// Returns an object's fields by name. Each must be one of `known`, and come once.
    pub fn fields<'n>(&self, known: impl Iterator<Item = &'n str>) -> Fit<HashMap<&str, &Self>> {
        let known = HashSet::<&str>::from_iter(known);
        let mut fields = HashMap::new();
        for (name, value) in self.entries()? {
            if !known.contains(name.as_str()) {
                return Err(Misfit::new("the schema has no such field").in_field(name));
            }
            if fields.insert(name.as_str(), value).is_some() {
                return Err(Misfit::new("the field is given twice").in_field(name));
            }
        }
        Ok(fields)
    }

    /// A value that is no object counts as one field with no name.
    fn edited_fields(&self, old: &Self) -> Vec<&str> {
        match (self, old) {
            _ if self == old => Vec::new(),
            (Self::Object(own), Self::Object(old)) => {
                let old = HashSet::<&(String, Self)>::from_iter(old);
                own.iter().filter(|field| !old.contains(field)).map(|(name, _)| name.as_str()).collect()
            }
            _ => vec![""],
        }
    }

    fn count_equal_fields(&self, other: &Self) -> usize {
        let (Self::Object(own), Self::Object(other)) = (self, other) else { return 0 };
        own.iter().filter(|field| other.contains(field)).count()
    }
}

pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Avro and Protobuf can be a digit by chance, so only these count as JSON where no schema says so.
pub fn is_object_or_array(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

/// Finds for each item of an edited array the item that it was before, so that what JSON does not show follows it.
pub fn earlier_items(new: &[Json], old: &[Json]) -> Vec<Option<usize>> {
    let is_in_place = |at: &usize| new.len() == old.len() && new[*at] == old[*at];
    let mut earlier = Vec::from_iter((0..new.len()).map(|at| Some(at).filter(is_in_place)));
    let mut equal = HashMap::<&Json, Vec<usize>>::new();
    (0..old.len()).rev().filter(|at| !is_in_place(at)).for_each(|at| equal.entry(&old[at]).or_default().push(at));
    for (found, item) in earlier.iter_mut().zip(new).filter(|(found, _)| found.is_none()) {
        *found = equal.get_mut(item).and_then(Vec::pop);
    }

    // The rest were edited, added or removed. The pairs that have most in common go first.
    let mut left = HashSet::<usize>::from_iter(equal.into_values().flatten());
    let edited = Vec::from_iter((0..new.len()).filter(|at| earlier[*at].is_none()));
    let mut pairs = Vec::new();
    if edited.len() * left.len() <= MAX_COMPARED_PAIRS {
        let all = edited.iter().flat_map(|at| left.iter().map(move |was| (*at, *was)));
        pairs.extend(all.map(|(at, was)| (new[at].count_equal_fields(&old[was]), at, was)).filter(|pair| pair.0 > 0));
        pairs.sort_unstable_by_key(|(equal_fields, at, was)| {
            (std::cmp::Reverse(*equal_fields), at.abs_diff(*was), *at, *was)
        });
    }
    for (_, at, was) in pairs {
        if earlier[at].is_none() && left.remove(&was) {
            earlier[at] = Some(was);
        }
    }
    if new.len() != old.len() {
        return earlier;
    }

    // An edit can make an item equal to its neighbour, so a move is believed only if it explains more fields.
    let mut left = (0..old.len()).filter(|was| left.contains(was));
    let moved = Vec::from_iter(earlier.into_iter().filter_map(|was| was.or_else(|| left.next())));
    let count_edited = |was: &[usize]| {
        HashSet::<&str>::from_iter(new.iter().zip(was).flat_map(|(new, was)| new.edited_fields(&old[*was]))).len()
    };
    let in_place = Vec::from_iter(0..new.len());
    let earlier = if count_edited(&moved) < count_edited(&in_place) { moved } else { in_place };
    earlier.into_iter().map(Some).collect()
}

/// A name that comes twice is there twice.
pub fn fields_in_order(object: &str) -> serde_json::Result<Vec<(String, &RawValue)>> {
    serde_json::Deserializer::from_str(object).deserialize_map(FieldsInOrder)
}

struct FieldsInOrder;

impl<'de> Visitor<'de> for FieldsInOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
