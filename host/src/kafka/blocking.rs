//! Blocking forms of the calls that are otherwise awaited. Call them inside `spawn_blocking` or `block_in_place`.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use tokio::runtime::Handle;

use super::{Cluster, DeliveryFuture, RecordMetadata, SendError, TopicConfig};

impl Cluster {
    pub fn configs_blocking(&self, topics: &[&str]) -> Result<BTreeMap<String, TopicConfig>> {
        Handle::current().block_on(self.configs(topics))
    }
}

impl DeliveryFuture {
    /// Returns `None` if the broker has not answered by the deadline.
    pub fn wait_until(self, deadline: Instant) -> Option<Result<RecordMetadata, SendError>> {
        Handle::current().block_on(async { tokio::time::timeout_at(deadline.into(), self).await.ok() })
    }
}
