//! The checkpoint topic: how the index of waiting records is stored, and how a new owner gets it back.
//!
//! The source partition's commit is the only truth. It points to a chain of checkpoints, and those name the copies on
//! the retry topics. Whatever the chain does not name, such as a frozen owner's late writes, never runs.
//!
//! The same topic is the owners' inbox. Redrives and operators' commands are appended to it, since only an owner can
//! commit.

mod entry;
mod format;
mod inbox;
mod recovery;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use entry::{CopyLocation, Position, StoredEntry, StoredProgress, fingerprint, fingerprint_of, key_hash};
pub use format::{CheckpointBody, Link, PartitionState, encode_bodies, encode_record};
pub use inbox::{LogRecord, RetryAction, RetryCommand, RetryTarget};
pub use recovery::{CommittedRetryLog, Logs, Recovered, Recovery, RecoveryError, RecoveryRequest, recover};

use crate::record::PartitionId;

/// The names that a route's checkpoint topic refers to.
#[derive(Debug, Clone)]
pub struct RouteNames {
    pub group: String,
    pub checkpoint_topic: Arc<str>,
    pub sources: Vec<Arc<str>>,
}

impl RouteNames {
    /// Returns `TOPIC:PARTITION`, which is the key of a partition's checkpoints and commands.
    pub fn address(&self, partition: PartitionId) -> String {
        format!("{}:{}", self.sources[partition.topic], partition.index)
    }

    fn partition_at(&self, address: &str) -> Option<PartitionId> {
        let (source, index) = address.rsplit_once(':')?;
        let topic = self.sources.iter().position(|known| **known == *source)?;
        Some(PartitionId { topic, index: index.parse().ok().filter(|index| *index >= 0)? })
    }
}
