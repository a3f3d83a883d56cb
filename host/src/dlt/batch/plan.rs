//! What a batch would send, and where.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::selector::SelectedLetter;
use crate::dlt::{DltError, LeftOutReason, RecordId, Result};
use crate::kafka::{Cluster, TopicConfig, TopicLookup};
use crate::record::{Content, is_topic_name};

/// A redrive's header block adds at most this much to a record.
const BLOCK_BYTES: usize = 2048;

#[derive(Default)]
pub struct BatchPlan {
    pub letters: Vec<PlannedLetter>,
    /// These dead letters stay as they are.
    pub left_out: Vec<(RecordId, LeftOutReason)>,
    pub(super) destinations: BTreeMap<Arc<str>, DestinationTopic>,
}

pub struct PlannedLetter {
    pub selected: SelectedLetter,
    /// There is no record if only the dead letter's state changes.
    pub outgoing: Option<OutgoingRecord>,
}

pub struct OutgoingRecord {
    pub topic: Arc<str>,
    /// With no partition, the key decides.
    pub partition: Option<i32>,
    /// On the checkpoint topic, this is the source partition whose owner is to take the record.
    pub for_partition: Option<String>,
    pub original: Content,
    pub fixed: Option<Content>,
    /// An earlier run has put the record here, but did not get to report that.
    pub already_at: Option<RecordId>,
    /// Only its source had the record's headers, and that no longer has the record.
    pub lacks_headers: bool,
}

pub(super) struct DestinationTopic {
    pub partitions: i32,
    pub config: Option<TopicConfig>,
}

impl PlannedLetter {
    pub(super) fn to_send(&self) -> Option<&OutgoingRecord> {
        self.outgoing.as_ref().filter(|outgoing| outgoing.already_at.is_none())
    }
}

impl OutgoingRecord {
    pub fn content(&self) -> &Content {
        self.fixed.as_ref().unwrap_or(&self.original)
    }
}

impl BatchPlan {
    pub(super) fn sending_nothing(letters: Vec<SelectedLetter>) -> Self {
        let letters = letters.into_iter().map(|selected| PlannedLetter { selected, outgoing: None });
        Self { letters: letters.collect(), ..Self::default() }
    }

    pub fn outgoing(&self) -> impl Iterator<Item = (&SelectedLetter, &OutgoingRecord)> {
        self.letters.iter().filter_map(|it| Some((&it.selected, it.outgoing.as_ref()?)))
    }

    pub(super) fn compacted_topics(&self) -> impl Iterator<Item = &str> {
        let is_compacted = |topic: &DestinationTopic| topic.config.is_some_and(|config| config.is_compacted);
        self.destinations.iter().filter(move |(_, it)| is_compacted(it)).map(|(topic, _)| &**topic)
    }

    /// Kafka does not tell the config of these topics, so they may be compacted.
    pub(super) fn undescribed_topics(&self) -> impl Iterator<Item = &str> {
        self.destinations.iter().filter(|(_, it)| it.config.is_none()).map(|(topic, _)| &**topic)
    }

    /// An oversize record may still get through, if it compresses.
    pub(super) fn is_oversize(&self, outgoing: &OutgoingRecord) -> bool {
        let config = self.destinations[&outgoing.topic].config;
        config.is_some_and(|config| outgoing.content().size() + BLOCK_BYTES > config.max_message_bytes)
    }

    /// Returns whether the broker might refuse the record, and with it the others of its producer batch.
    pub(super) fn may_be_refused(&self, outgoing: &OutgoingRecord) -> bool {
        self.is_oversize(outgoing)
            || (outgoing.content().key().is_none() && self.compacted_topics().any(|it| it == &*outgoing.topic))
    }

    /// Looks the topic up once, and returns its shared name, or `None` if it does not exist.
    pub(super) fn add_destination(&mut self, cluster: &Cluster, topic: &str) -> Result<Option<Arc<str>>> {
        if !self.destinations.contains_key(topic) && is_topic_name(topic) {
            match cluster.topic(topic)? {
                TopicLookup::Topic(found) => {
                    let destination = DestinationTopic { partitions: found.partitions, config: None };
                    self.destinations.insert(topic.into(), destination);
                }
                TopicLookup::Nothing => {}
                TopicLookup::Forbidden => return Err(DltError::WriteDenied { topic: topic.into() }),
            }
        }
        Ok(self.destinations.get_key_value(topic).map(|(topic, _)| topic.clone()))
    }

    pub(super) fn describe_destinations(&mut self, cluster: &Cluster) -> Result<()> {
        let configs = cluster.configs_blocking(&Vec::from_iter(self.destinations.keys().map(|topic| &**topic)))?;
        let default = cluster.is_embedded().then_some(TopicConfig::EMBEDDED);
        for (topic, destination) in &mut self.destinations {
            destination.config = configs.get(&**topic).copied().or(default);
        }
        Ok(())
    }
}
