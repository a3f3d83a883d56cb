//! JSON that keeps every number. A `serde_json::Value` rounds what does not fit 64 bits.

use std::any::type_name;
use std::fmt;
use std::ops::Index;

use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use crate::{Failure, finite};

/// This is serde_json's own limit.
const MAX_DEPTH: usize = 127;

/// Any JSON, with its fields in order and its numbers as they were written.
///
/// It can be a field of your own type too, but not under `#[serde(flatten)]` or in a tagged or untagged enum.
/// `serde_json::to_value` fails, and so `json!` panics, if it would round one of the numbers.
///
/// ```
/// use nixie_sdk::prelude::*;
///
/// let mut loan: Json = Message::fake(r#"{"id": 90071992547409931234, "copies": 2}"#).json()?;
/// assert_eq!(loan["copies"].to::<u32>(), Some(2));
/// loan.set("late", Json::Bool(true));
/// assert_eq!(to_json(&loan)?, br#"{"id":90071992547409931234,"copies":2,"late":true}"#);
/// # Ok::<(), Failure>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

/// A number's own text. Two are equal if their texts are.
#[derive(Debug, Clone)]
pub struct Number(Box<RawValue>);

/// Writes the value as JSON, for [`Message::emit`](crate::Message::emit). A NaN or an infinity fails as a `defect`.
pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Failure> {
    let json = serde_json::to_string(value).map_err(unwritable)?;
    if json.contains("null") {
        finite::check(value).map_err(unwritable)?;
    }
    Ok(json.into())
}

fn unwritable(error: serde_json::Error) -> Failure {
    Failure::defect("SERIALIZE", error)
}

impl Json {
    /// Converts a value of any other type.
    pub fn of(value: &impl Serialize) -> Result<Self, Failure> {
        serde_json::from_slice(&to_json(value)?).map_err(unwritable)
    }

    /// Returns `None` if the value does not fit the type.
    pub fn to<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&to_json(self).ok()?).ok()
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Returns an object's last field of that name.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().rfind(|(candidate, _)| candidate == name).map(|(_, value)| value)
    }

    /// Replaces or adds a field.
    ///
    /// # Panics
    /// If this is no object.
    #[track_caller]
    pub fn set(&mut self, name: &str, value: Self) {
        let Self::Object(fields) = self else { panic!("only a JSON object has fields") };
        let place = fields.iter().position(|(candidate, _)| candidate == name).unwrap_or(fields.len());
        // A name may occur twice, and a value that is replaced must not stay behind.
        fields.retain(|(candidate, _)| candidate != name);
        fields.insert(place, (name.into(), value));
    }

    fn parse(raw: &RawValue, depth: usize) -> serde_json::Result<Self> {
        let text = raw.get();
        let inner = |raw| Self::parse(raw, depth + 1);
        Ok(match text.as_bytes()[0] {
            b'[' | b'{' if depth == MAX_DEPTH => return Err(de::Error::custom("recursion limit exceeded")),
            b'[' => {
                Self::Array(serde_json::from_str::<Vec<_>>(text)?.into_iter().map(inner).collect::<Result<_, _>>()?)
            }
            b'{' => {
                let fields = serde_json::Deserializer::from_str(text).deserialize_map(RawFields)?.into_iter();
                Self::Object(fields.map(|(name, raw)| Ok((name, inner(raw)?))).collect::<serde_json::Result<_>>()?)
            }
            b'"' => Self::String(serde_json::from_str(text)?),
            b'n' => Self::Null,
            first @ (b't' | b'f') => Self::Bool(first == b't'),
            _ => Self::Number(Number(raw.to_owned())),
        })
    }
}

/// A missing field is `Json::Null`.
impl Index<&str> for Json {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        static NULL: Json = Json::Null;
        self.get(name).unwrap_or(&NULL)
    }
}

impl Number {
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The nearest float has the same magnitude, so its digits alone say whether it is the same number.
    fn fits_serde_value(&self) -> bool {
        let digits = |text: &str| {
            let significand = text.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit);
            String::from_iter(significand).trim_matches('0').to_owned()
        };
        let nearest = self.as_str().parse::<serde_json::Number>();
        nearest.is_ok_and(|nearest| digits(&nearest.to_string()) == digits(self.as_str()))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Box::<RawValue>::deserialize(deserializer)?, 0).map_err(de::Error::custom)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let builds_serde_value = type_name::<S::Ok>() == type_name::<serde_json::Value>();
        match self {
            Self::Number(number) if builds_serde_value && !number.fits_serde_value() => Err(ser::Error::custom(
                "`json!` and `serde_json::Value` would round this number; put the `Json` in a struct of your own",
            )),
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(Number(raw)) => raw.serialize(serializer),
            Self::String(text) => text.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
        }
    }
}

/// A map would lose the order of the fields.
struct RawFields;

impl<'de> Visitor<'de> for RawFields {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[test]
fn nesting_is_bounded() {
    let nested = |depth| serde_json::from_str::<Json>(&("[".repeat(depth) + &"]".repeat(depth))).is_ok();
    assert_eq!([127, 128, 10_000].map(nested), [true, false, false]);
}

#[test]
fn a_number_is_never_rounded_on_its_way_into_a_serde_value() {
    let fits = |text| serde_json::to_value(serde_json::from_str::<Json>(text).unwrap()).is_ok();
    assert_eq!(["9007199254740993123", "-0.0", "10.10", "1E3", "0.30000000000000004"].map(fits), [true; 5]);
    assert_eq!(["[18446744073709551617]", "0.10000000000000001", "1E-400", "1E400"].map(fits), [false; 4]);
}

#[test]
fn a_nan_is_not_written_as_null() {
    #[derive(Serialize)]
    enum Fine {
        Late { rates: Vec<Option<f32>>, id: Json },
    }
    let write = |rate| to_json(&Fine::Late { rates: vec![None, Some(rate)], id: Json::of(&u128::MAX).unwrap() });
    assert_eq!(write(0.5).unwrap(), format!(r#"{{"Late":{{"rates":[null,0.5],"id":{}}}}}"#, u128::MAX).as_bytes());
    assert!(write(f32::NAN).unwrap_err().message.starts_with("JSON has no NaN"));
    assert!(to_json(&std::collections::BTreeMap::from([("rate", (1, f64::NEG_INFINITY))])).is_err());
}
