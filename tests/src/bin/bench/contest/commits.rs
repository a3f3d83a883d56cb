//! A job's progress, read from `__consumer_offsets`: one measure for every contender, by the broker's clock.

use std::collections::BTreeMap;
use std::time::Duration;

use nixie_tests::{Client, wait_for};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::contender::Job;

const TOPIC: &str = "__consumer_offsets";

pub struct Commits {
    reader: BaseConsumer,
    /// How the key of a commit begins, for each of the job's topics.
    prefixes: Vec<Vec<u8>>,
    /// By topic and partition.
    pub offsets: BTreeMap<(i64, i64), i64>,
}

impl Commits {
    pub fn watch(kafka: &Client, job: &Job) -> Self {
        // A fetch for each commit would slow the contenders that make many.
        let settings = [("group.id", "watch"), ("fetch.min.bytes", "1000000"), ("fetch.wait.max.ms", "20")];
        let reader: BaseConsumer = kafka.config(&settings).set("enable.auto.commit", "false").create().unwrap();
        let mut end = TopicPartitionList::new();
        end.add_partition_offset(TOPIC, 0, Offset::Offset(kafka.count(TOPIC))).unwrap();
        reader.assign(&end).unwrap();
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let prefixes = job.groups().map(|(group, topic)| [vec![0, 1], text(&group), text(topic)].concat()).collect();
        Self { reader, prefixes, offsets: BTreeMap::new() }
    }

    pub fn total(&self) -> i64 {
        self.offsets.values().sum()
    }

    /// Takes all that have come, one at least, and gives the time of the last in milliseconds.
    pub fn next(&mut self) -> i64 {
        let mut time = wait_for("a commit", || self.take(Duration::from_secs(1)));
        while let Some(later) = self.take(Duration::from_millis(1)) {
            time = later;
        }
        time
    }

    pub fn wait_for_total(&mut self, total: i64) {
        while self.total() < total {
            self.next();
        }
    }

    fn take(&mut self, wait: Duration) -> Option<i64> {
        loop {
            let message = self.reader.poll(wait)?.unwrap();
            let key = message.key().unwrap();
            let value = message.payload();
            let partition = (0..).zip(&self.prefixes).find_map(|(topic, it)| Some((topic, key.strip_prefix(&**it)?)));
            if let Some(((topic, partition), value)) = partition.zip(value) {
                // Every version of the value has the offset first.
                let offset = i64::from_be_bytes(value[2..10].try_into().unwrap());
                self.offsets.insert((topic, i32::from_be_bytes(partition.try_into().unwrap()).into()), offset);
                return message.timestamp().to_millis();
            }
        }
    }
}
