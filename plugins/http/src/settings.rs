//! A setting that HTTP cannot express would fail every record, so it is refused here.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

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
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub forward_headers: Vec<String>,
    #[serde(default)]
    pub idempotency_key: Vec<String>,
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let settings = Self::deserialize(deserializer)?;
        settings.check().map_err(D::Error::custom)?;
        Ok(settings)
    }
}

impl Settings {
    fn check(&self) -> Result<(), String> {
        let url = self.url.to_ascii_lowercase();
        if !(url.starts_with("http://") || url.starts_with("https://")) || !url.bytes().all(|b| b.is_ascii_graphic()) {
            return Err("`url` must look like http://host:port/path, with other characters percent-encoded".into());
        }
        for name in self.headers.keys().chain(&self.forward_headers) {
            let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
            if name.is_empty() || !name.bytes().all(is_token) || RESERVED.contains(&name.to_lowercase().as_str()) {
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
