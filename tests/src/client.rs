//! The tests' own view of Kafka.

use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::{Record, WAIT_TIMEOUT, wait_for, wait_until};

const BROKERS_DEFAULT: i32 = -1;
/// A broker that is down or frozen never answers, so it is better to ask again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

pub struct Client {
    address: String,
    admin: AdminClient<DefaultClientContext>,
}

pub struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        // A second panic would abort, and leave processes running.
        if !std::thread::panicking() {
            assert_eq!(result.as_ref().err().map(|(error, _)| error), None);
        }
    }
}

impl Client {
    pub fn new(address: &str) -> Self {
        Self { address: address.into(), admin: ClientConfig::new().set("bootstrap.servers", address).create().unwrap() }
    }

    pub fn config(&self, properties: Pairs) -> ClientConfig {
        let all = [("bootstrap.servers", self.address.as_str())].into_iter().chain(properties.iter().copied());
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    pub fn create(&self, topic: &str, partitions: i32, config: Pairs) {
        self.create_as(topic, partitions, TopicReplication::Fixed(BROKERS_DEFAULT), config);
    }

    /// Creates a topic with one partition, whose leader is the first of those brokers.
    pub fn create_on(&self, topic: &str, brokers: &[i32], config: Pairs) {
        self.create_as(topic, 1, TopicReplication::Variable(&[brokers]), config);
    }

    fn create_as(&self, topic: &str, partitions: i32, replication: TopicReplication, config: Pairs) {
        let new = NewTopic::new(topic, partitions, replication);
        let new = config.iter().fold(new, |new, (key, value)| new.set(key, value));
        block_on(self.admin.create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let new = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin.create_partitions([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, 0);
    }

    pub fn delete_below(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        block_on(self.admin.delete_records(&list, &AdminOptions::new())).unwrap();
    }

    /// Every other setting goes back to its default.
    pub fn alter(&self, topic: &str, key: &str, value: &str) {
        let config = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(key, value);
        wait_until("the new setting", || {
            let altered = block_on(self.admin.alter_configs([&config], &short_timeout()));
            altered.is_ok_and(|results| results[0].is_ok()) && self.setting(topic, key) == value
        });
    }

    pub fn setting(&self, topic: &str, key: &str) -> String {
        wait_for("a topic's settings", || {
            let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &short_timeout()));
            described.ok()?.remove(0).ok()?.get(key)?.value.clone()
        })
    }

    /// Returns 0 if there is no such topic.
    pub fn partitions(&self, topic: &str) -> i32 {
        self.metadata(topic).topics()[0].partitions().len() as i32
    }

    pub fn metadata(&self, topic: &str) -> Metadata {
        wait_for("metadata", || self.admin.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT).ok())
    }

    pub fn ends(&self, topic: &str) -> Vec<i64> {
        let end = |partition| {
            wait_for("a leader", || self.admin.inner().fetch_watermarks(topic, partition, REQUEST_TIMEOUT).ok()).1
        };
        (0..self.partitions(topic)).map(end).collect()
    }

    pub fn count(&self, topic: &str) -> i64 {
        self.ends(topic).iter().sum()
    }

    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        self.produce_with(&[], topic, records);
    }

    /// The records go in one transaction, if the properties have a `transactional.id`.
    pub fn produce_with(&self, properties: Pairs, topic: &str, records: impl IntoIterator<Item = Record>) {
        let producer = self.producer(properties);
        let is_transaction = properties.iter().any(|(name, _)| *name == "transactional.id");
        if is_transaction {
            producer.init_transactions(WAIT_TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        }
        for (index, record) in records.into_iter().enumerate() {
            producer.send(record.native(topic)).map_err(|(error, _)| error).unwrap();
            if index % 50_000 == 49_999 {
                producer.flush(WAIT_TIMEOUT).unwrap();
            }
        }
        producer.flush(WAIT_TIMEOUT).unwrap();
        if is_transaction {
            producer.commit_transaction(WAIT_TIMEOUT).unwrap();
        }
    }

    /// It panics at a record that Kafka does not take.
    pub fn producer(&self, properties: Pairs) -> BaseProducer<MustDeliver> {
        let usual =
            [("partitioner", "murmur2_random"), ("enable.idempotence", "true"), ("message.max.bytes", "1000000000")];
        self.config(&[&usual, properties].concat()).create_with_context(MustDeliver).unwrap()
    }

    /// All that the topic holds, partition by partition.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let consumer = self.consumer("reader");
        let mut list = TopicPartitionList::new();
        let mut open = self.partitions(topic);
        (0..open).for_each(|partition| list.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        let mut records = Vec::new();
        let mut has_ended = vec![false; open as usize];
        while open > 0 {
            match wait_for("a record", || consumer.poll(Duration::from_millis(100))) {
                Ok(message) => records.push(Record::read(&message)),
                Err(KafkaError::PartitionEOF(at)) => {
                    open -= i32::from(!std::mem::replace(&mut has_ended[at as usize], true))
                }
                Err(error) => panic!("{error}"),
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }

    /// The first such record of partition 0, with its offset.
    pub fn find(&self, topic: &str, is_wanted: impl Fn(&Record) -> bool) -> (i64, Record) {
        let consumer = self.consumer("reader");
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Beginning).and_then(|()| consumer.assign(&list)).unwrap();
        let records = consumer.iter().map(|message| message.map(|it| (it.offset(), Record::read(&it))).unwrap());
        records.into_iter().find(|(_, record)| is_wanted(record)).unwrap()
    }

    /// Waits until the topic has that many, and requires that it has no more.
    #[track_caller]
    pub fn expect(&self, topic: &str, count: usize) -> Vec<Record> {
        wait_until(&format!("{count} records on {topic}"), || self.count(topic) >= count as i64);
        let records = self.read(topic);
        assert_eq!(records.len(), count, "on {topic}");
        records
    }

    /// Each partition's offset, or -1, with its metadata.
    pub fn commits(&self, group: &str, topic: &str, partitions: i32) -> Vec<(i64, String)> {
        let consumer = self.consumer(group);
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, partitions - 1);
        let list = wait_for("the coordinator", || consumer.committed_offsets(list.clone(), WAIT_TIMEOUT).ok());
        list.elements().iter().map(|at| (at.offset().to_raw().unwrap().max(-1), at.metadata().to_owned())).collect()
    }

    pub fn commit(&self, group: &str, topic: &str, offset: i64, metadata: &str) {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(topic, 0);
        element.set_offset(Offset::Offset(offset)).unwrap();
        element.set_metadata(metadata);
        let consumer = self.consumer(group);
        // A static member stays in the group until its session ends.
        wait_until("the group to be empty", || consumer.commit(&list, CommitMode::Sync).is_ok());
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        let properties = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ];
        self.config(&properties).create().unwrap()
    }

    fn wait_for_partitions(&self, topic: &str, partitions: i32) {
        wait_until("the topic's partitions", || self.partitions(topic) == partitions);
        // Another broker may still list a deleted topic, whose partitions will never have a leader.
        if partitions > 0 {
            self.ends(topic);
        }
    }
}

fn short_timeout() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
