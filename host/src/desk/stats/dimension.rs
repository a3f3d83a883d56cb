//! What letters can be counted by.

use std::borrow::Cow;
use std::str::FromStr;

use crate::desk::Letter;

const MALFORMED: &str = "(malformed)";
const NAMES: [(&str, Dimension); 8] = [
    ("error-type", Dimension::ErrorType),
    ("class", Dimension::Class),
    ("partition", Dimension::Partition),
    ("key", Dimension::Key),
    ("hour", Dimension::Hour),
    ("plugin", Dimension::Plugin),
    ("schema", Dimension::Schema),
    ("group", Dimension::Group),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dimension {
    ErrorType,
    Class,
    Partition,
    Key,
    Hour,
    Plugin,
    /// The Schema Registry id, after the value's zero byte.
    Schema,
    Group,
    Header(String),
}

impl Dimension {
    pub fn name(&self) -> String {
        match self {
            Self::Header(name) => format!("header:{name}"),
            _ => NAMES.iter().filter(|(_, known)| known == self).map(|(name, _)| *name).collect(),
        }
    }

    pub fn value<'a>(&self, letter @ Letter { facts, .. }: &'a Letter) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::ErrorType if facts.flaw.is_some() => MALFORMED.into(),
            Self::ErrorType => facts.error_type.as_deref()?.into(),
            Self::Class => facts.class.as_deref()?.into(),
            Self::Group => facts.group.as_deref()?.into(),
            Self::Partition => format!("{}:{}", facts.topic.as_deref().unwrap_or_default(), facts.partition?).into(),
            Self::Key => String::from_utf8_lossy(facts.key.as_deref()?),
            Self::Hour => jiff::Timestamp::from_millisecond(letter.parked_at()?)
                .ok()?
                .strftime("%Y-%m-%dT%H:00Z")
                .to_string()
                .into(),
            Self::Plugin => match &facts.classifier {
                Some(classifier) => format!("{} {classifier}", facts.processor.as_deref()?).into(),
                None => facts.processor.as_deref()?.into(),
            },
            Self::Schema => {
                u32::from_be_bytes(*facts.value.as_deref()?.strip_prefix(&[0])?.first_chunk()?).to_string().into()
            }
            Self::Header(name) => String::from_utf8_lossy(letter.stored.header(name)?),
        })
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
        let header =
            || text.strip_prefix("header:").filter(|name| !name.is_empty()).map(|name| Self::Header(name.into()));
        let mend = || format!("write {} or header:NAME", NAMES.map(|(name, _)| name).join(", "));
        named.map(|(_, dimension)| dimension.clone()).or_else(header).ok_or_else(mend)
    }
}
