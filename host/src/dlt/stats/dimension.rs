//! What dead letters can be counted by.

use std::borrow::Cow;
use std::str::FromStr;

use crate::dlt::Letter;
use crate::registry::{Frame, Part};

const MALFORMED: &str = "(malformed)";
const NAMES: [(&str, Dimension); 8] = [
    ("error-type", Dimension::ErrorType),
    ("class", Dimension::Class),
    ("partition", Dimension::Partition),
    ("key", Dimension::Key),
    ("hour", Dimension::Hour),
    ("plugin", Dimension::Plugin),
    ("schema", Dimension::Schema),
    ("group", Dimension::StatsGroup),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dimension {
    ErrorType,
    Class,
    Partition,
    Key,
    Hour,
    Plugin,
    /// The value's id in the Schema Registry.
    Schema,
    StatsGroup,
    Header(String),
}

impl Dimension {
    pub fn name(&self) -> String {
        match self {
            Self::Header(name) => format!("header:{name}"),
            _ => NAMES.iter().filter(|(_, known)| known == self).map(|(name, _)| *name).collect(),
        }
    }

    pub fn value<'a>(&self, letter @ Letter { metadata, .. }: &'a Letter) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::ErrorType if metadata.defect.is_some() => MALFORMED.into(),
            Self::ErrorType => metadata.error_type.as_deref()?.into(),
            Self::Class => metadata.class.as_deref()?.into(),
            Self::StatsGroup => metadata.group.as_deref()?.into(),
            Self::Partition => {
                format!("{}:{}", metadata.topic.as_deref().unwrap_or_default(), metadata.partition?).into()
            }
            Self::Key => String::from_utf8_lossy(metadata.key.as_deref()?),
            Self::Hour => jiff::Timestamp::from_millisecond(letter.parked_at()?)
                .ok()?
                .strftime("%Y-%m-%dT%H:00Z")
                .to_string()
                .into(),
            Self::Plugin => match &metadata.classifier {
                Some(classifier) => format!("{} {classifier}", metadata.processor.as_deref()?).into(),
                None => metadata.processor.as_deref()?.into(),
            },
            Self::Schema => {
                let header = letter.stored.header(Part::Value.header());
                Frame::new(Part::Value, metadata.value.as_deref()?, header)?.id.to_string().into()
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
        let fix = || format!("write {} or header:NAME", NAMES.map(|(name, _)| name).join(", "));
        named.map(|(_, dimension)| dimension.clone()).or_else(header).ok_or_else(fix)
    }
}
