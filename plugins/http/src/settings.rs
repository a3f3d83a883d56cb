//! A setting that HTTP cannot express would fail every record, so it is refused here.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::encoding::is_token;
use crate::url_template::UrlTemplate;

/// Headers that belong to the connection.
const RESERVED: &[&str] = &[
    "connection",
    "content-length",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

#[derive(Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Settings {
    url: UrlTemplate,
    method: Option<Method>,
    tombstone: Option<Tombstone>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Each of the record's headers has the name under which it is sent.
    #[serde(default, deserialize_with = "names_or_table")]
    pub forward_headers: BTreeMap<String, String>,
    #[serde(default)]
    pub idempotency_key: Vec<String>,
    #[serde(default)]
    pub cloudevents: bool,
    pub output: Option<String>,
    /// `false` sends Avro and Protobuf as they are.
    pub decode: Option<bool>,
}

/// What differs for a record with no value.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tombstone {
    method: Option<Method>,
    url: Option<UrlTemplate>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Method(String);

impl TryFrom<String> for Method {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        const KNOWN: [&str; 6] = ["POST", "PUT", "PATCH", "DELETE", "GET", "HEAD"];
        let known = KNOWN.into_iter().find(|known| known.eq_ignore_ascii_case(&name));
        known
            .map(|known| Self(known.into()))
            .ok_or(format!("`{name}` is not a `method`; write one of {}", KNOWN.join(", ")))
    }
}

fn names_or_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "`forward_headers` must be a list of names, or a table from each name to a new one")]
    enum Written {
        Names(Vec<String>),
        Table(BTreeMap<String, String>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::Names(names) => names.into_iter().map(|name| (name.clone(), name)).collect(),
        Written::Table(table) => table,
    })
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let settings = Self::deserialize(deserializer)?;
        settings.check().map_err(D::Error::custom)?;
        Ok(settings)
    }
}

impl Settings {
    /// Returns the method and the URL for a record.
    pub fn endpoint(&self, is_tombstone: bool) -> (&str, &UrlTemplate) {
        let tombstone = self.tombstone.as_ref().filter(|_| is_tombstone);
        let method = tombstone.and_then(|it| it.method.as_ref()).or(self.method.as_ref());
        (method.map_or("POST", |method| &method.0), tombstone.and_then(|it| it.url.as_ref()).unwrap_or(&self.url))
    }

    fn check(&self) -> Result<(), String> {
        if self.tombstone.is_some() && self.endpoint(true).1.reads_value() {
            return Err(
                "a tombstone has no value for a JSON pointer; give `tombstone.url`, with {key} or a header".into()
            );
        }
        for name in self.headers.keys().chain(self.forward_headers.values()) {
            if !is_token(name) || RESERVED.contains(&name.to_lowercase().as_str()) {
                return Err(format!("`{name}` cannot be sent as an HTTP header; remove it"));
            }
        }
        if let Some((name, _)) = self.headers.iter().find(|(_, value)| value.contains(char::is_control)) {
            return Err(format!("the value of the header `{name}` has a line break or control character; remove it"));
        }
        match self.idempotency_key.iter().find(|pointer| !pointer.starts_with('/')) {
            Some(pointer) => Err(format!("`{pointer}` in `idempotency_key` is not a JSON pointer; write `/{pointer}`")),
            None => Ok(()),
        }
    }
}
