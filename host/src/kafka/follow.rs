//! Reads small topics from their start, and then whatever is added. It joins no group.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::client_builder::ConsumerClient;
use super::error_reporter::{self, ErrorReporter};
use super::raw::{self, Queue, QueueEvent};
use super::{Cluster, offsets};
use crate::record::Content;

pub enum Followed {
    Record {
        offset: i64,
        content: Content,
    },
    End,
    Denied,
    /// Reading goes on behind a batch that cannot be decoded. The text says which and why.
    Undecodable(String),
}

impl Cluster {
    /// Follows one partition of each topic, on a thread that lasts as long as the process.
    pub fn follow(
        &self,
        group: &str,
        topics: &[String],
        partition: i32,
        mut each: impl FnMut(&str, &Followed) + Send + 'static,
    ) -> Result<()> {
        let mut config = self.settings.consumer(group);
        // A topic that was recreated is read anew.
        config.set("auto.offset.reset", "earliest");
        let client: ConsumerClient = config.build(ErrorReporter::quiet())?;
        let mut partitions = offsets::list(topics.iter().map(|topic| (topic.as_str(), partition)));
        // To ask for the beginning would cost half a second. If it is later than this, the reset finds it.
        partitions.set_all_offsets(Offset::Offset(0))?;
        client.assign(&partitions)?;

        let work = move || {
            let queue = Queue::of_consumer(client.client());
            for mut event in std::iter::repeat_with(|| queue.poll(Duration::from_secs(60))).flatten() {
                match event.decode() {
                    QueueEvent::Record(raw::Message { topic, offset, key, value, .. }) => {
                        let name = String::from_utf8_lossy(topic);
                        let content = Content::new(key, value, []);
                        each(&name, &Followed::Record { offset, content });
                        // librdkafka tells of the end only after one more fetch has waited in vain.
                        if offset + 1 == raw::fetched_end(client.client(), topic, partition) {
                            each(&name, &Followed::End);
                        }
                    }
                    QueueEvent::Error { code: RDKafkaErrorCode::PartitionEOF, at: Some(at), .. } => {
                        each(&at.topic, &Followed::End);
                    }
                    QueueEvent::Error { code: RDKafkaErrorCode::TopicAuthorizationFailed, at: Some(at), .. } => {
                        each(&at.topic, &Followed::Denied);
                    }
                    QueueEvent::Error { code, reason, at: Some(at) }
                        if let Some(cause) = error_reporter::undecodable(code, &reason, &at) =>
                    {
                        each(&at.topic, &Followed::Undecodable(cause));
                    }
                    // A route's own clients report trouble with the cluster.
                    _ => {}
                }
            }
        };
        std::thread::Builder::new().name("control".into()).spawn(work).context("cannot start a thread")?;
        Ok(())
    }
}
