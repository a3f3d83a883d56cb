//! Consumer groups, seen from outside. These calls block, each for a bounded time.

use std::sync::{Arc, PoisonError};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::client_builder::ConsumerClient;
use super::cluster::REQUEST_TIMEOUT;
use super::error_reporter::{self, ErrorReporter};
use super::raw::{self, GroupDescription};
use super::{Cluster, offsets};
use crate::record::OffsetCommit;

/// The first release had a second member for the retry topics, whose `client.id` ended in this.
const RETRIES_MEMBER_SUFFIX: &str = ".retries";

#[derive(Debug, thiserror::Error)]
#[error("cannot describe the group `{0}`; grant Read on the group `{0}`")]
pub struct GroupDenied(String);

impl Cluster {
    /// The client ids of a group's live members, one for each instance of nixie.
    pub fn members(&self, group: &str) -> Result<Vec<String>> {
        Ok(self
            .describe_group(group)?
            .client_ids
            .into_iter()
            .filter(|id| !id.ends_with(RETRIES_MEMBER_SUFFIX))
            .collect())
    }

    pub fn has_members_of_first_release(&self, group: &str) -> Result<bool> {
        let own = self.settings.client_id();
        Ok(self.describe_group(group)?.client_ids.iter().any(|id| id.ends_with(RETRIES_MEMBER_SUFFIX) && id != own))
    }

    pub fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        if self.is_embedded() {
            // It cannot describe a group.
            return Ok(GroupDescription::default());
        }
        match self.ask_coordinator(|client| raw::describe_group(client.client(), group, REQUEST_TIMEOUT)) {
            Ok(described) => Ok(described),
            Err(RDKafkaErrorCode::GroupIdNotFound) => Ok(GroupDescription::default()),
            Err(RDKafkaErrorCode::GroupAuthorizationFailed) => Err(GroupDenied(group.into()).into()),
            Err(code) => bail!("cannot describe the group `{group}`: {code}; {}", error_reporter::fix(code)),
        }
    }

    /// Returns the commit of each partition of the topic, in order. It needs no new connection.
    pub fn group_offsets(&self, group: &str, topic: &str, partitions: usize) -> Result<Vec<Option<OffsetCommit>>> {
        if self.settings.is_for_mock() {
            return self.commits(group)?.with_metadata(topic, partitions);
        }
        let wanted = offsets::list((0..partitions as i32).map(|partition| (topic, partition)));
        let ask = |client: &ConsumerClient| raw::group_offsets(client.client(), group, &wanted, REQUEST_TIMEOUT);
        offsets::in_order(group, self.ask_coordinator(|client| ask(client).and_then(offsets::without_errors)))
    }

    /// The groups that have a commit on the topic, among those whose commits we may read.
    pub fn readers(&self, topic: &str) -> Result<Vec<String>> {
        let failed = |code| anyhow!("cannot list the groups: {code}; {}", error_reporter::fix(code));
        let groups =
            self.ask_coordinator(|client| raw::group_names(client.client(), REQUEST_TIMEOUT)).map_err(failed)?;
        let wanted = offsets::list((0..self.partitions(topic)? as i32).map(|partition| (topic, partition)));
        let (deadline, mut readers) = (Instant::now() + REQUEST_TIMEOUT, Vec::new());
        for group in groups {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.ask_coordinator(|client| raw::group_offsets(client.client(), &group, &wanted, left)) {
                Ok(commits) if commits.iter().any(|commit| commit.offset >= 0) => readers.push(group),
                Err(code @ RDKafkaErrorCode::OperationTimedOut) => return Err(failed(code)),
                _ => {}
            }
        }
        Ok(readers)
    }

    /// After a broker's restart, a client may never find a coordinator again. So a timeout gets the next question a new one.
    fn ask_coordinator<T>(
        &self,
        ask: impl Fn(&ConsumerClient) -> Result<T, RDKafkaErrorCode>,
    ) -> Result<T, RDKafkaErrorCode> {
        let slot = || self.group_client.lock().unwrap_or_else(PoisonError::into_inner);
        let asked = slot().clone();
        let answer = error_reporter::retrying(|| ask(asked.as_deref().unwrap_or(&self.client)));
        if let Err(RDKafkaErrorCode::OperationTimedOut) = answer {
            let mut slot = slot();
            if slot.as_ref().map(Arc::as_ptr) == asked.as_ref().map(Arc::as_ptr) {
                *slot = self.settings.admin().build(ErrorReporter::quiet()).ok().map(Arc::new);
            }
        }
        answer
    }
}
