//! Looks for the dead letters of records that were given up.
//!
//! A record also leaves the list when it succeeds, so only its dead letter shows that it was given up.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::CommandedRecord;
use crate::dlt::RecordId;
use crate::kafka::Tail;
use crate::letter::LetterMetadata;
use crate::retries::{RetryContext, RoutePartition};

#[derive(Default)]
pub struct NewDeadLetters {
    /// There is a reader for each route's index and dead-letter topic.
    tails: BTreeMap<(usize, String), Tail>,
    /// Each dead letter is known by its route's index, its origin and its count of redrives.
    seen: BTreeSet<(usize, RecordId, u32)>,
}

impl NewDeadLetters {
    /// Notes where the partition's dead-letter topic ends. Call it before the command is sent.
    pub fn watch(&mut self, context: &RetryContext, partition: RoutePartition) -> Result<()> {
        let route = context.route(partition);
        if let Entry::Vacant(slot) =
            self.tails.entry((partition.route, route.dead_letter_topic(context.source(partition))))
        {
            let topic = &slot.key().1;
            let logs = context.cluster.logs(topic);
            let logs = logs.with_context(|| format!("a give-up needs Read on `{topic}`, to see its dead letters"))?;
            let mut tail = context.cluster.tail(route.group(), topic);
            tail.seek(logs.iter().map(|log| log.end).collect());
            slot.insert(tail);
        }
        Ok(())
    }

    pub fn catch_up(&mut self, context: &RetryContext) -> Result<()> {
        for ((route, topic), tail) in &mut self.tails {
            let group = context.routes[*route].group();
            let _ = tail.read(&context.cluster.logs(topic)?, |_, stored| {
                let metadata = LetterMetadata::read(topic, &stored);
                if let Some(origin) = metadata.origin().filter(|_| metadata.group.as_deref() == Some(group)) {
                    self.seen.insert((*route, (&origin).into(), metadata.redrives));
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(())
    }

    pub fn has(&self, record: &CommandedRecord) -> bool {
        record
            .origin
            .clone()
            .is_some_and(|origin| self.seen.contains(&(record.partition.route, origin, record.redrives)))
    }
}
