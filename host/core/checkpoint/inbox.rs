//! The kinds of record on the checkpoint topic, and the commands that operators append to it.

use serde::{Deserialize, Serialize};

use super::{Position, RouteNames, format};
use crate::letter::{self, ReadContext, redrive};
use crate::record::{Content, Header, Millis, Origin, PartitionId, Record};

const COMMAND_HEADER: &str = "x-nixie-command";
const COMMAND_VERSION: &[u8] = b"1";

/// A record of the checkpoint topic, for one source partition.
#[derive(Debug)]
pub enum LogRecord {
    Checkpoint(Content),
    Redrive(Box<Record>),
    Command(RetryCommand),
    /// A later release wrote this checkpoint.
    NewerCheckpoint,
}

/// An operator's command about failing records of one source partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryCommand {
    pub action: RetryAction,
    pub targets: Vec<RetryTarget>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RetryAction {
    Now,
    GiveUp,
}

/// Names one failing record of a source partition. A command passes over one that no longer fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RetryTarget {
    pub key_hash: u64,
    #[serde(flatten)]
    pub position: Position,
}

impl RetryCommand {
    /// A command with this many targets fits Kafka's default size limit.
    pub const MAX_TARGETS: usize = 5_000;

    pub fn encode(&self, address: &str) -> Content {
        let value = serde_json::to_vec(self).expect("plain data with text keys");
        let header = Header { name: COMMAND_HEADER.as_bytes(), value: Some(COMMAND_VERSION) };
        Content::new(Some(address.as_bytes()), Some(&value), [header])
    }
}

impl LogRecord {
    /// Returns `None` for a record that is for none of the route's sources, or that nixie did not write.
    pub fn read(names: &RouteNames, here: Origin, content: Content, now: Millis) -> Option<(PartitionId, Self)> {
        // This comes first, because a redriven record's own key and headers can be anything.
        if let Some(address) = redrive::addressee(&names.checkpoint_topic, &content) {
            let partition = names.partition_at(address)?;
            let context = ReadContext { group: &names.group, retry_tier: 0, delay: 0, now };
            return Some((partition, Self::Redrive(Box::new(letter::read(here, content, &context)?))));
        }
        let partition = names.partition_at(str::from_utf8(content.key()?).ok()?)?;
        // A copy of a user's record has more headers than one.
        let mut headers = content.headers();
        let (Some(Header { name, value: Some(version) }), None) = (headers.next(), headers.next()) else { return None };
        let record = match (str::from_utf8(name).ok()?, version) {
            (format::HEADER, format::VERSION) => Self::Checkpoint(content.clone()),
            (format::HEADER, _) => Self::NewerCheckpoint,
            (COMMAND_HEADER, COMMAND_VERSION) => Self::Command(serde_json::from_slice(content.value()?).ok()?),
            _ => return None,
        };
        Some((partition, record))
    }
}
