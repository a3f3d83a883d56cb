//! Types that cannot hold a bad setting.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Uri;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::record::Millis;

const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A duration, such as `"200ms"` or `"30d"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(rename = "Span", with = "String")]
pub struct ConfigDuration(pub Duration);

impl ConfigDuration {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn millis(self) -> Millis {
        self.0.as_millis() as Millis
    }
}

impl std::str::FromStr for ConfigDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Value::from(text).try_into()
    }
}

impl TryFrom<Value> for ConfigDuration {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().unwrap_or_default();
        // To humantime "5M" is five months.
        match humantime::parse_duration(text).ok().filter(|_| !text.contains('M')) {
            Some(duration) if duration <= CENTURY => Ok(Self(duration)),
            Some(_) => Err(format!("{value} is more than 100 years; write less")),
            None => Err(format!(
                r#"{value} is not a duration; write one with its unit, like "200ms", "10s", "5m", "1h" or "30d""#
            )),
        }
    }
}

/// A size in bytes, such as `"64MiB"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["string", "integer"]))]
pub struct Size(pub usize);

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = value.as_u64().or_else(|| Some(value.as_str()?.parse::<bytesize::ByteSize>().ok()?.as_u64()));
        match bytes {
            Some(bytes) if (1 << 16..=1 << 40).contains(&bytes) => Ok(Self(bytes as usize)),
            _ => Err(format!(r#"{value} is not a size from 64KiB to 1TiB; write one like "64MiB""#)),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(extend("minimum" = 0, "maximum" = 1))]
pub struct Ratio(pub f64);

impl TryFrom<f64> for Ratio {
    type Error = String;

    fn try_from(ratio: f64) -> Result<Self, String> {
        (0.0..=1.0)
            .contains(&ratio)
            .then_some(Self(ratio))
            .ok_or(format!("{ratio} is out of range; write a number from 0 to 1"))
    }
}

/// A scheme, a host and a port, in one spelling.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HttpOrigin(String);

impl HttpOrigin {
    /// Returns `None` for a URL that is not plain HTTP or HTTPS, or that holds credentials.
    pub fn of(uri: &Uri) -> Option<Self> {
        let scheme = uri.scheme_str()?;
        let authority = uri.authority()?;
        let port = match (authority.as_str().strip_prefix(authority.host())?, scheme) {
            ("", "http") => 80,
            ("", "https") => 443,
            (port, "http" | "https") => port.strip_prefix(':')?.parse::<u16>().ok()?,
            _ => return None,
        };
        Some(Self(format!("{scheme}://{}:{port}", authority.host().to_ascii_lowercase())))
    }

    /// Reads the origin of a URL whose path and query may have placeholders.
    pub fn of_template(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        Self::of(&format!("{scheme}://{}", rest.split(['/', '?']).next()?).parse().ok()?)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_tls(&self) -> bool {
        self.0.starts_with("https:")
    }
}

impl TryFrom<String> for HttpOrigin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let uri =
            text.parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none() && !text.contains('*'));
        uri.as_ref()
            .and_then(Self::of)
            .ok_or(r#"this is not an origin; write a scheme, a host and a port only, like "http://127.0.0.1:8080""#)
    }
}

/// Reads a string, or joins a list of strings with commas.
pub fn comma_separated<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => Some(text),
        Value::Array(items) => items.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|items| items.join(",")),
        _ => None,
    };
    text.filter(|text| !text.trim().is_empty())
        .ok_or_else(|| D::Error::custom(r#"no broker is named; write "host:9092" or "a:9092,b:9092""#))
}

/// Reads every value as text. A dotted name without quotes arrives as nested tables.
pub fn properties<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let mut pending: Vec<_> = BTreeMap::<String, Value>::deserialize(deserializer)?.into_iter().rev().collect();
    let mut flat = BTreeMap::new();
    while let Some((name, value)) = pending.pop() {
        match value {
            Value::Object(table) => {
                pending.extend(table.into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value)))
            }
            Value::String(text) => drop(flat.insert(name, text)),
            Value::Bool(_) | Value::Number(_) => drop(flat.insert(name, value.to_string())),
            Value::Null | Value::Array(_) => {
                return Err(D::Error::custom(format!("`{name}` needs one value; write it as a string")));
            }
        }
    }
    Ok(flat)
}
