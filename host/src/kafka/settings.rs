//! librdkafka's properties: nixie's defaults, then the user's, then those that the promises rest on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;

use super::client_builder::ClientBuilder;
use super::error_reporter::ErrorReporter;
use super::sign_in::SignIn;
use crate::config::Kafka;

type Properties = &'static [(&'static str, &'static str)];

const CLIENT_ID: &str = "nixie";

const ALIASES: Properties = &[
    ("compression.type", "compression.codec"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];
const CONSUMER_DEFAULTS: Properties = &[
    ("check.crcs", "true"),
    // librdkafka's 1 s would leave a fast route idle each time it has emptied the queue.
    ("fetch.queue.backoff.ms", "10"),
    // This sets how soon a new partition is noticed.
    ("topic.metadata.refresh.interval.ms", "15000"),
];
/// What is fetched ahead comes on top of `max_pending`. Each property has a budget for all routes together,
/// and the least that one route gets.
const FETCH_BUDGETS: [(&str, usize, usize); 3] = [
    ("queued.min.messages", 30_000, 2_000),
    ("queued.max.messages.kbytes", 16 << 10, 2 << 10),
    ("fetch.max.bytes", 8 << 20, 1 << 20),
];
const CONSUMER_FIXED: Properties = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
];
const PRODUCER_DEFAULTS: Properties = &[
    ("partitioner", "murmur2_random"),
    ("compression.codec", "lz4"),
    // The limit is on the record before compression; the topic's own limit is the one that counts.
    ("message.max.bytes", "100000000"),
    // `max_pending` bounds the queue.
    ("queue.buffering.max.messages", "0"),
    ("queue.buffering.max.kbytes", "2147483647"),
    // This sets how soon a missing topic is reported, and found once it is back.
    ("topic.metadata.propagation.max.ms", "3000"),
    ("topic.metadata.refresh.interval.ms", "5000"),
];
/// A write that timed out would leave a gap before later ones, and might have been stored after all.
const PRODUCER_FIXED: Properties = &[("enable.idempotence", "true"), ("message.timeout.ms", "0")];

/// A property's names, the values that it may have, and why it may have no other.
const GUARDED: &[(&[&str], &[&str], &str)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], &[], "`kafka.brokers` names the brokers"),
    (&["group.id"], &[], "each route names its `group`"),
    (&["enable.auto.commit", "auto.commit.enable"], &["false"], "it would commit records that are not settled"),
    (&["enable.auto.offset.store"], &["false"], "it would commit records that are not settled"),
    (&["auto.offset.reset"], &["error"], "it would skip records unseen; a route has `start` and `out_of_range`"),
    (&["enable.partition.eof"], &["true"], "commits would stop short of transaction markers"),
    (&["partition.assignment.strategy"], &["cooperative-sticky"], "nixie rebalances cooperatively"),
    (&["acks", "request.required.acks"], &["all", "-1"], "an acknowledged dead letter could be lost"),
    (&["enable.idempotence"], &["true"], "writes could change their order"),
    (&["retries", "message.send.max.retries"], &[], "writes could change their order"),
    (&["message.timeout.ms", "delivery.timeout.ms"], &["0"], "writes could change their order"),
    (&["delivery.report.only.error"], &["false"], "no write would be acknowledged"),
    (&["transactional.id"], &[], "nixie does not write in transactions"),
    (&["allow.auto.create.topics"], &["false"], "a topic made by the broker may not keep dead letters"),
    (&["test.mock.num.brokers"], &[], "`run --embedded` gives a mock cluster"),
];

/// It is not `Debug`, because it holds secrets.
#[derive(Clone)]
pub struct Settings {
    brokers: String,
    properties: BTreeMap<String, String>,
    pub(super) sign_in: Option<Arc<SignIn>>,
    is_for_mock: bool,
    routes: usize,
}

impl Settings {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        // Errors name the brokers.
        ensure!(
            !kafka.brokers.contains('@'),
            "`kafka.brokers` takes no credentials; move them to the `sasl.*` properties"
        );
        let mut properties = BTreeMap::new();
        for (name, value) in &kafka.properties {
            // An alias gets the name by which nixie sets or reads the property.
            let name = ALIASES.iter().find(|(alias, _)| alias == name).map_or(name.as_str(), |(_, name)| name);
            properties.insert(name.to_owned(), value.clone());
        }
        let sign_in = SignIn::take_from(&mut properties, &kafka.brokers)?.map(Arc::new);
        for (name, value) in &properties {
            check_property(name, value).map_err(|error| anyhow!("`kafka.properties.\"{name}\"`: {error}"))?;
        }
        let settings = Self { brokers: kafka.brokers.clone(), properties, sign_in, is_for_mock: false, routes: 1 };

        // Some properties are only wrong together, or name a file. With no broker, nothing is contacted.
        let offline = |ClientBuilder { mut config, .. }| {
            config.remove("bootstrap.servers");
            config
        };
        let consumer = offline(settings.consumer(CLIENT_ID));
        let created = consumer.create_native_config().and_then(|native| {
            rdkafka::client::Client::new(
                &consumer,
                native,
                rdkafka::types::RDKafkaType::RD_KAFKA_CONSUMER,
                ErrorReporter::quiet(),
            )?;
            offline(settings.producer()).create_with_context::<_, BaseProducer<_>>(ErrorReporter::quiet())
        });
        match created {
            Ok(_) => Ok(settings),
            Err(KafkaError::ClientCreation(reason)) => {
                bail!("`kafka.properties`: {}; correct the property", reason.trim_end_matches('.'))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The routes share the memory for records that are fetched ahead.
    pub fn for_routes(self, routes: usize) -> Self {
        Self { routes: routes.max(1), ..self }
    }

    /// The poll thread hands a route this much at once. A few such batches are on their way for each route.
    pub(super) fn max_batch_bytes(&self) -> usize {
        ((2 << 20) / self.routes).clamp(128 << 10, 1 << 20)
    }

    /// A mock cluster answers an empty fetch only when its whole wait is over.
    pub(super) fn for_mock(brokers: String) -> Self {
        Self {
            brokers,
            properties: [("fetch.wait.max.ms".into(), "10".into())].into(),
            sign_in: None,
            is_for_mock: true,
            routes: 1,
        }
    }

    pub(super) fn is_for_mock(&self) -> bool {
        self.is_for_mock
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub fn client_id(&self) -> &str {
        self.get("client.id").unwrap_or(CLIENT_ID)
    }

    pub fn principal(&self) -> Option<&str> {
        self.sign_in.as_ref().map_or(self.get("sasl.username"), |sign_in| sign_in.client_id())
    }

    pub fn max_poll_interval(&self) -> Duration {
        Duration::from_millis(
            self.get("max.poll.interval.ms").and_then(|millis| millis.parse().ok()).unwrap_or(300_000),
        )
    }

    /// Such a member gets its old partitions back at a restart, even if it now subscribes to more topics.
    pub fn restarts_without_rebalance(&self) -> bool {
        self.has_classic_protocol() && self.get("group.instance.id").is_some()
    }

    fn has_classic_protocol(&self) -> bool {
        !self.get("group.protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
    }

    pub(super) fn consumer(&self, group: &str) -> ClientBuilder {
        let mut config = self.layered(CONSUMER_DEFAULTS, CONSUMER_FIXED);
        for (name, whole, least) in FETCH_BUDGETS.into_iter().filter(|(name, ..)| self.get(name).is_none()) {
            config.set(name, least.max(whole / self.routes).to_string());
        }
        // That limit is for writing. Here it would only have to stay below `fetch.max.bytes`.
        config.set("group.id", group).config.remove("message.max.bytes");
        if self.has_classic_protocol() {
            config.set("group.protocol", "classic").set("partition.assignment.strategy", "cooperative-sticky");
        }
        config
    }

    pub(super) fn producer(&self) -> ClientBuilder {
        self.layered(PRODUCER_DEFAULTS, PRODUCER_FIXED)
    }

    pub(super) fn admin(&self) -> ClientBuilder {
        self.layered(&[], &[])
    }

    fn layered(&self, defaults: Properties, fixed: Properties) -> ClientBuilder {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", CLIENT_ID)
            .set("allow.auto.create.topics", "false");
        // The OpenSSL that is built in looks for certificates where it was built, and not where the system has them.
        let names_certificates = self.properties.keys().any(|name| name.starts_with("ssl.ca"))
            || ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().any(|name| std::env::var_os(name).is_some());
        if !names_certificates {
            config.set("ssl.ca.location", "probe");
        }
        let own = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in defaults.iter().copied().chain(own).chain(fixed.iter().copied()) {
            config.set(name, value);
        }
        config.set_log_level(if self.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        ClientBuilder { config, token_holders: self.sign_in.as_ref().map(|sign_in| sign_in.holders.clone()) }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }
}

fn check_property(name: &str, value: &str) -> Result<()> {
    // librdkafka takes a topic property with this prefix too.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if let Some((_, allowed, why)) = GUARDED.iter().find(|(names, ..)| names.contains(&bare))
        && !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value))
    {
        bail!("{why}; remove it");
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        // The error's own text ends with the value. Its reason quotes only numbers and words of a fixed set.
        Err(KafkaError::ClientConfig(_, reason, ..)) => {
            bail!("{reason}; see librdkafka's CONFIGURATION.md for names and values")
        }
        Err(_) => bail!("it contains a NUL character; remove that"),
    }
}
