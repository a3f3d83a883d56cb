//! `[admin]`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Admin {
    /// An IP address with a port, or "off". Default: "127.0.0.1:9464".
    pub listen: Option<Listen>,
    /// Whether `nixie run` serves the console and its API.
    pub console: bool,
    /// The names by which the console is reached, besides `localhost` and IP addresses.
    pub hosts: Vec<HostName>,
    /// The tokens that can only read, by name.
    pub readers: BTreeMap<String, Token>,
    /// The tokens that can act, by the name that goes into the audit.
    pub operators: BTreeMap<String, Token>,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: None, console: true, hosts: Vec::new(), readers: BTreeMap::new(), operators: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum Listen {
    Off,
    At(SocketAddr),
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let fix = r#"write an IP address and a port, like "127.0.0.1:9464" or "0.0.0.0:9464", or "off""#;
        match text.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            address => address.parse().map(Self::At).map_err(|_| format!("{text:?} is not an address; {fix}")),
        }
    }
}

/// A host's name in lower case, with no port.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HostName(pub String);

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_name = !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
        let fix = r#"write one with no scheme, port or `*`, like "nixie.example.com""#;
        is_name.then(|| Self(text.to_ascii_lowercase())).ok_or(format!("{text:?} is not a host's name; {fix}"))
    }
}

// Not `Debug`: it is a secret.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Token(pub String);

impl TryFrom<String> for Token {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // One that comes from a file often ends in a newline.
        let token = text.trim();
        let is_fine = token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
        let fix = "`openssl rand -hex 24` makes one";
        let problem = format!("a token has at least {MIN_TOKEN_BYTES} ASCII characters and no space; {fix}");
        is_fine.then(|| Self(token.into())).ok_or(problem)
    }
}
