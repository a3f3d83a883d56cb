//! `topic:partition:offset`, which names a dead letter or any other record.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::record::{Origin, is_topic_name};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
}

impl FromStr for RecordId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let mut parts = text.trim().rsplitn(3, ':');
            let offset = parts.next()?.parse().ok()?;
            let partition = parts.next()?.parse().ok()?;
            let topic = parts.next().filter(|topic| is_topic_name(topic))?.into();
            (partition >= 0 && offset >= 0).then_some(Self { topic, partition, offset })
        };
        parse().ok_or("an id is topic:partition:offset")
    }
}

impl From<&Origin> for RecordId {
    fn from(at: &Origin) -> Self {
        Self { topic: at.topic.clone(), partition: at.partition, offset: at.offset }
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}
