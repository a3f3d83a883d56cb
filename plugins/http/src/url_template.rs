//! A URL whose path and query may have `{key}`, `{key:/json/pointer}`, `{header:NAME}` and `{/json/pointer}`.

use nixie_sdk::Failure;

use crate::encoding::percent_encoded;
use crate::field;
use crate::parts::Parts;

const PLACEHOLDERS: &str = "write {key}, {header:NAME} or {/json/pointer}, or %7B and %7D for the braces themselves";

#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
pub struct UrlTemplate {
    start: String,
    /// Each placeholder has the text that follows it.
    rest: Vec<(Placeholder, String)>,
}

enum Placeholder {
    Key,
    KeyPointer(String),
    Header(String),
    Pointer(String),
}

impl TryFrom<String> for UrlTemplate {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        let mut pieces = url.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        let mut rest = Vec::new();
        for piece in pieces {
            let (name, text) =
                piece.split_once('}').ok_or(format!("a `{{` in `url` is never closed; {PLACEHOLDERS}"))?;
            let placeholder = match name.split_once(':') {
                _ if name == "key" => Placeholder::Key,
                _ if name.starts_with('/') => Placeholder::Pointer(name.into()),
                Some(("key", pointer)) if pointer.starts_with('/') => Placeholder::KeyPointer(pointer.into()),
                Some(("header", header)) if !header.is_empty() => Placeholder::Header(header.into()),
                _ => return Err(format!("`{{{name}}}` in `url` is no placeholder; {PLACEHOLDERS}")),
            };
            rest.push((placeholder, text.to_owned()));
        }

        let is_http = |(scheme, _): &(&str, &str)| ["http", "https"].iter().any(|it| it.eq_ignore_ascii_case(scheme));
        let is_plain = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic() && !b"}\"<>`".contains(&byte));
        let texts = || rest.iter().map(|(_, text)| text).chain([&start]);
        let Some((_, after_scheme)) = start.split_once("://").filter(is_http).filter(|_| texts().all(is_plain)) else {
            return Err("`url` must look like http://host:port/path, with other characters percent-encoded".into());
        };
        if !rest.is_empty() && !after_scheme.contains(['/', '?']) {
            return Err("a placeholder cannot be in the host or port of `url`; move it behind a `/`".into());
        }
        if !rest.is_empty() && texts().any(|text| text.contains('#')) {
            return Err("what follows a `#` in `url` is never sent; remove it, or write %23".into());
        }
        Ok(Self { start, rest })
    }
}

impl UrlTemplate {
    pub fn reads_value(&self) -> bool {
        self.rest.iter().any(|(placeholder, _)| matches!(placeholder, Placeholder::Pointer(_)))
    }

    pub fn fill(&self, parts: &Parts) -> Result<String, Failure> {
        let mut url = self.start.clone();
        for (placeholder, text) in &self.rest {
            let corrupt = |problem| Failure::corrupt("VALIDATION", format!("{} {problem}", placeholder.describe()));
            let part = placeholder.read(parts)?.ok_or_else(|| corrupt("is missing, and the URL needs it"))?;
            if !url.contains('?') && changes_path(&part) {
                return Err(corrupt(
                    "is empty, is only slashes, or has `.` or `..`, which would change the URL's path",
                ));
            }
            url.extend([&percent_encoded(&part), text].map(String::as_str));
        }
        Ok(url)
    }
}

impl Placeholder {
    fn read(&self, parts @ Parts { message, .. }: &Parts) -> Result<Option<Vec<u8>>, Failure> {
        let in_key = |key, pointer| {
            let key = str::from_utf8(key).map_err(|error| Failure::corrupt("DESERIALIZE", error))?;
            field::find(field::parse(key)?, pointer)
        };
        let found = match self {
            Self::Key => match parts.decoded_key()? {
                Some([b'{' | b'[', ..]) => {
                    let problem = "the record's key has fields; name one in `url`, as in {key:/id}";
                    return Err(Failure::corrupt("VALIDATION", problem));
                }
                Some(key) => in_key(key, "")?,
                None => return Ok(message.key().map(Vec::from)),
            },
            Self::KeyPointer(pointer) => message.key_json()?.map(|key| in_key(key, pointer)).transpose()?.flatten(),
            Self::Header(name) => return Ok(message.header(name)),
            Self::Pointer(pointer) => field::find(message.json()?, pointer)?,
        };
        Ok(found.filter(|json| !json.starts_with(['{', '['])).map(field::text).transpose()?.map(String::into_bytes))
    }

    fn describe(&self) -> String {
        match self {
            Self::Key => "the record's key".into(),
            Self::KeyPointer(pointer) => format!("the text or number at {pointer} of the key"),
            Self::Header(name) => format!("the record's header `{name}`"),
            Self::Pointer(pointer) => format!("the text or number at {pointer}"),
        }
    }
}

/// Encoding is not enough: servers decode a path before they resolve its dots, and some drop what follows a `;`.
fn changes_path(part: &[u8]) -> bool {
    let segments = || part.split(|byte| b"/\\;".contains(byte));
    segments().all(<[u8]>::is_empty) || segments().any(|segment| matches!(segment, b"." | b".."))
}
