//! `[routes.NAME.mask]`.

use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::record::sha256;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mask {
    /// JSON pointers into the value, such as "/card/number". `*` stands for any field or item.
    pub fields: Vec<Pointer>,
    /// The names of headers, in any letter case.
    pub headers: Vec<String>,
    /// Regular expressions, for keys, values, headers and failures' messages.
    pub patterns: Vec<Pattern>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Pointer(pub Vec<String>);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Pattern(pub Regex);

impl Mask {
    pub fn hides_values(&self) -> bool {
        !self.fields.is_empty() || !self.patterns.is_empty()
    }

    /// An audit event has this, so that a reader knows whether it was masked by the same rules.
    pub fn fingerprint(&self) -> String {
        let fields = Vec::from_iter(self.fields.iter().map(|pointer| &pointer.0));
        let patterns = Vec::from_iter(self.patterns.iter().map(|pattern| pattern.0.as_str()));
        sha256(serde_json::json!([fields, self.headers, patterns]).to_string().as_bytes())[..16].into()
    }

    pub fn hides_header(&self, name: &[u8]) -> bool {
        self.headers.iter().any(|hidden| hidden.as_bytes().eq_ignore_ascii_case(name))
    }
}

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err(format!(r#"`{text}` is not a JSON pointer; write one like "/card/number""#));
        }
        Ok(Self(text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| {
            let cause = error.to_string();
            format!("`{text}` is not a regular expression ({}); correct it", cause.lines().last().unwrap_or_default())
        })
    }
}
