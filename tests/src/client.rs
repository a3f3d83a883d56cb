//! The tests' own view of Kafka.

use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::{PATIENCE, Record, wait_for, wait_until};

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

pub struct Client {
    address: String,
    admin: AdminClient<DefaultClientContext>,
}

struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        assert_eq!(result.as_ref().err().map(|(error, _)| error), None);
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
        let new =
            config.iter().fold(NewTopic::new(topic, partitions, TopicReplication::Fixed(1)), |new, (key, value)| {
                new.set(key, value)
            });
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
        block_on(self.admin.alter_configs([&config], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the new setting", || self.setting(topic, key) == value);
    }

    pub fn setting(&self, topic: &str, key: &str) -> String {
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
        described.unwrap().remove(0).unwrap().get(key).unwrap().value.clone().unwrap()
    }

    /// 0 if there is no such topic.
    pub fn partitions(&self, topic: &str) -> i32 {
        self.admin.inner().fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len() as i32
    }

    pub fn ends(&self, topic: &str) -> Vec<i64> {
        let end =
            |partition| wait_for("a leader", || self.admin.inner().fetch_watermarks(topic, partition, PATIENCE).ok()).1;
        (0..self.partitions(topic)).map(end).collect()
    }

    pub fn count(&self, topic: &str) -> i64 {
        self.ends(topic).iter().sum()
    }

    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        self.produce_with(&[], topic, records);
    }

    /// In one transaction, if the properties have a `transactional.id`.
    pub fn produce_with(&self, properties: Pairs, topic: &str, records: impl IntoIterator<Item = Record>) {
        let usual =
            [("partitioner", "murmur2_random"), ("enable.idempotence", "true"), ("message.max.bytes", "50000000")];
        let config = self.config(&[&usual, properties].concat());
        let producer: BaseProducer<_> = config.create_with_context(MustDeliver).unwrap();
        let is_transaction = config.get("transactional.id").is_some();
        if is_transaction {
            producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
        }
        for (index, record) in records.into_iter().enumerate() {
            let mut native = BaseRecord::<[u8], [u8]>::to(topic).headers(record.native_headers());
            (native.key, native.payload, native.partition) =
                (record.key.as_deref(), record.value.as_deref(), record.partition);
            producer.send(native).map_err(|(error, _)| error).unwrap();
            if index % 50_000 == 49_999 {
                producer.flush(PATIENCE).unwrap();
            }
        }
        producer.flush(PATIENCE).unwrap();
        if is_transaction {
            producer.commit_transaction(PATIENCE).unwrap();
        }
    }

    /// All that the topic holds, partition by partition.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let consumer = self.consumer("reader");
        let (mut list, mut open) = (TopicPartitionList::new(), self.partitions(topic));
        (0..open).for_each(|partition| list.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        let (mut records, mut has_ended) = (Vec::new(), vec![false; open as usize]);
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
        let (consumer, mut list) = (self.consumer(group), TopicPartitionList::new());
        list.add_partition_range(topic, 0, partitions - 1);
        let list = wait_for("the coordinator", || consumer.committed_offsets(list.clone(), PATIENCE).ok());
        list.elements().iter().map(|at| (at.offset().to_raw().unwrap().max(-1), at.metadata().to_owned())).collect()
    }

    pub fn commit(&self, group: &str, topic: &str, offset: i64, metadata: &str) {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(topic, 0);
        element.set_offset(Offset::Offset(offset)).unwrap();
        element.set_metadata(metadata);
        self.consumer(group).commit(&list, CommitMode::Sync).unwrap();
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
        self.ends(topic);
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
