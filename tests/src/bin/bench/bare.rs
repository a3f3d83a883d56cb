//! The client's limit: an rdkafka loop that polls, and does nothing.

use std::time::Instant;

use nixie_tests::{Client, WAIT_TIMEOUT};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::usage::cpu_seconds;

/// Small buffers, as nixie's are, and librdkafka's larger ones.
const SETTINGS: [&[(&str, &str)]; 2] = [
    &[
        ("fetch.queue.backoff.ms", "10"),
        ("queued.min.messages", "30000"),
        ("queued.max.messages.kbytes", "16384"),
        ("fetch.max.bytes", "8388608"),
    ],
    &[("fetch.queue.backoff.ms", "10")],
];

pub struct Polled {
    pub rate: f64,
    pub cpu_micros: f64,
}

/// Under the better of its settings.
pub fn poll(kafka: &Client, topic: &str, records: i64) -> Polled {
    let runs = SETTINGS.map(|settings| poll_with(kafka, topic, records, settings));
    runs.into_iter().max_by(|one, other| one.rate.total_cmp(&other.rate)).unwrap()
}

/// From the first record to the last.
fn poll_with(kafka: &Client, topic: &str, records: i64, settings: &[(&str, &str)]) -> Polled {
    let consumer: BaseConsumer =
        kafka.config(settings).set("group.id", "bare").set("enable.auto.commit", "false").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, kafka.partitions(topic) - 1);
    partitions.set_all_offsets(Offset::Beginning).and_then(|()| consumer.assign(&partitions)).unwrap();
    let take = || drop(consumer.poll(WAIT_TIMEOUT).expect("a record").unwrap());
    take();
    let start = Instant::now();
    let cpu = cpu_seconds(std::process::id());
    (1..records).for_each(|_| take());
    let seconds = start.elapsed().as_secs_f64();
    let cpu = cpu_seconds(std::process::id()) - cpu;
    Polled { rate: records as f64 / seconds, cpu_micros: cpu * 1e6 / records as f64 }
}
