//! Topics and groups, for starting up and for commands. These calls block, each for a bounded time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;

use super::client_builder::ConsumerClient;
use super::error_reporter::{self, ErrorReporter};
use super::{Embedded, Settings, raw};
use crate::record::{Millis, TopicId};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_BACKOFF: Duration = Duration::from_millis(50);
/// The news of a new topic reaches every broker within this time.
const METADATA_PROPAGATION: Duration = Duration::from_secs(2);
/// More than one broker is asked, since one that has just died is still listed.
const BROKERS_ASKED: usize = 3;
const PING_TIMEOUT: Duration = Duration::from_secs(1);

type DescribedConfigs = BTreeMap<String, Result<TopicConfig, Denied>>;

pub struct Cluster {
    pub(super) settings: Settings,
    /// This client joins no group. Unlike the admin client's, its errors can be collected.
    pub(super) client: ConsumerClient,
    /// This client sees past open transactions. It is kept, since a new client now and then takes most of a second to connect.
    pub(super) uncommitted: OnceLock<ConsumerClient>,
    /// This replaces `client` for questions about groups, once that has lost a coordinator.
    pub(super) group_client: Mutex<Option<Arc<ConsumerClient>>>,
    pub(super) admin: Admin,
}

pub(super) enum Admin {
    Real(raw::Client<AdminClient<ErrorReporter>>),
    Embedded(Embedded),
}

#[derive(Debug, Clone)]
pub enum TopicLookup {
    Topic(TopicMetadata),
    Nothing,
    /// We may not know whether it exists.
    Forbidden,
}

#[derive(Debug, Clone)]
pub struct TopicMetadata {
    pub partitions: i32,
    pub replicas: i32,
}

#[derive(Debug, Clone, Copy)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    /// [`Millis::MAX`] keeps records for ever.
    pub retention: Millis,
    pub has_size_retention: bool,
    pub is_compacted: bool,
    /// Retention applies, whether or not it is compacted too.
    pub expires: bool,
    pub min_insync_replicas: i32,
}

#[derive(Debug, Clone, Copy)]
pub struct Denied;

impl TopicConfig {
    /// The embedded broker describes no configs. It compacts nothing, and keeps some megabytes of each partition.
    pub const EMBEDDED: Self = Self {
        max_message_bytes: usize::MAX,
        retention: Millis::MAX,
        has_size_retention: true,
        is_compacted: false,
        expires: true,
        min_insync_replicas: 1,
    };
}

impl Cluster {
    pub fn new(settings: Settings) -> Result<Self> {
        settings.sign_in.iter().try_for_each(|sign_in| sign_in.start())?;
        let admin = Admin::Real(settings.admin().build(ErrorReporter::quiet())?);
        Self::with(settings, admin)
    }

    pub fn embedded(broker: Embedded) -> Result<Self> {
        Self::with(broker.settings(), Admin::Embedded(broker))
    }

    fn with(settings: Settings, admin: Admin) -> Result<Self> {
        let client = settings.admin().build(ErrorReporter::quiet())?;
        Ok(Self { client, uncommitted: OnceLock::new(), group_client: Mutex::default(), settings, admin })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self.admin, Admin::Embedded(_))
    }

    /// Returns the configs that the broker describes. It takes one request.
    pub async fn configs(&self, topics: &[&str]) -> Result<BTreeMap<String, TopicConfig>> {
        Ok(self
            .configs_or_denials(topics)
            .await?
            .into_iter()
            .filter_map(|(topic, answer)| Some((topic, answer.ok()?)))
            .collect())
    }

    /// A broker that cannot describe configs gives neither.
    pub async fn configs_or_denials(&self, topics: &[&str]) -> Result<DescribedConfigs> {
        // A broker that has yet to hear of a new topic answers as it does for a denial.
        let deadline = Instant::now() + METADATA_PROPAGATION;
        loop {
            let described = self.describe(topics).await?;
            if described.values().all(Result::is_ok) || Instant::now() >= deadline {
                return Ok(described);
            }
            tokio::time::sleep(METADATA_PROPAGATION / 10).await;
        }
    }

    async fn describe(&self, topics: &[&str]) -> Result<DescribedConfigs> {
        let (Admin::Real(admin), Some(first)) = (&self.admin, topics.first()) else { return Ok(BTreeMap::new()) };
        let wanted: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        // Any broker can tell. librdkafka would wait for a controller, which not every cluster names.
        let brokers = Vec::from_iter(self.metadata(first)?.brokers().iter().map(|broker| broker.id()));
        let mut code = RDKafkaErrorCode::BrokerNotAvailable;
        for broker in brokers.into_iter().take(BROKERS_ASKED) {
            match admin.describe_configs(&wanted, &options().broker_id(broker)).await {
                Ok(described) => return Ok(described.iter().flatten().filter_map(read_config).collect()),
                Err(error) => code = error_reporter::code(&error),
            }
            if code == RDKafkaErrorCode::UnsupportedFeature {
                return Ok(BTreeMap::new());
            }
        }
        Err(self.unreachable(code))
    }

    pub fn topic(&self, name: &str) -> Result<TopicLookup> {
        let look_up = |metadata: Metadata| {
            let Some(topic) = metadata.topics().first() else { return Ok(TopicLookup::Nothing) };
            match (topic.error().map(RDKafkaErrorCode::from), topic.partitions()) {
                (None, partitions @ [first, ..]) => Ok(TopicLookup::Topic(TopicMetadata {
                    partitions: partitions.len() as i32,
                    replicas: first.replicas().len() as i32,
                })),
                (None | Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) => Ok(TopicLookup::Nothing),
                (Some(RDKafkaErrorCode::TopicAuthorizationFailed), _) => Ok(TopicLookup::Forbidden),
                (Some(code), _) => Err(code),
            }
        };
        error_reporter::retrying(|| {
            self.metadata(name).map(look_up).map_or_else(|error| Ok(Err(error)), |found| found.map(Ok))
        })
        .map_err(|code| anyhow!("cannot look up the topic `{name}`: {code}; {}", error_reporter::fix(code)))?
    }

    /// Returns `None` if the broker gives no topic id.
    pub fn topic_id(&self, topic: &str) -> Option<TopicId> {
        if self.settings.is_for_mock() {
            // It names no controller, for which librdkafka would wait.
            return None;
        }
        let answers = raw::Queue::new(self.client.client());
        answers.ask_topic_ids([topic].into_iter(), REQUEST_TIMEOUT);
        Some(answers.topic_ids(REQUEST_TIMEOUT)?.pop()?.1)
    }

    /// Tells within 3 s whether some broker answers. It asks again, since one that hangs may be chosen.
    pub fn answers(&self, any_topic: &str) -> bool {
        (0..BROKERS_ASKED).any(|_| self.client.fetch_metadata(Some(any_topic), PING_TIMEOUT).is_ok())
    }

    fn metadata(&self, topic: &str) -> Result<Metadata> {
        self.client
            .fetch_metadata(Some(topic), REQUEST_TIMEOUT)
            .map_err(|error| self.unreachable(error_reporter::code(&error)))
    }

    /// A timeout says little; the connection's last error says why.
    pub(super) fn unreachable(&self, code: RDKafkaErrorCode) -> anyhow::Error {
        if let Some(error) = self.settings.sign_in.as_ref().and_then(|sign_in| sign_in.error()) {
            return anyhow!("cannot sign in to Kafka: {error}");
        }
        let deadline = Instant::now() + 2 * RETRY_BACKOFF;
        while Instant::now() < deadline {
            self.client.poll(RETRY_BACKOFF);
        }
        let (code, reason) = self.client.context().last_error().unwrap_or((code, code.to_string()));
        anyhow!(
            "cannot reach Kafka at {}: {reason}; {}",
            self.settings.brokers(),
            error_reporter::fix_for(code, &reason)
        )
    }
}

fn read_config(described: &ConfigResource) -> Option<(String, Result<TopicConfig, Denied>)> {
    let OwnedResourceSpecifier::Topic(topic) = &described.specifier else { return None };
    // The rdkafka crate drops each topic's own error.
    if described.entries.is_empty() {
        return Some((topic.clone(), Err(Denied)));
    }
    let text = |name| described.get(name)?.value.as_deref();
    let limit = |name| text(name)?.parse::<i64>().ok().map(|limit| if limit < 0 { i64::MAX } else { limit });
    let config = TopicConfig {
        max_message_bytes: text("max.message.bytes")?.parse().ok()?,
        retention: limit("retention.ms")?,
        has_size_retention: limit("retention.bytes").is_some_and(|bytes| bytes < i64::MAX),
        is_compacted: text("cleanup.policy")?.contains("compact"),
        expires: text("cleanup.policy")?.contains("delete"),
        min_insync_replicas: text("min.insync.replicas").and_then(|count| count.parse().ok()).unwrap_or(1),
    };
    Some((topic.clone(), Ok(config)))
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}
