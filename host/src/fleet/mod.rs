//! All instances of a route, through its control topic: following it, and writing to it.

mod audit;
mod health;
mod lag;
mod operator;
mod release_summary;
mod revision;
mod rollout;
mod status;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{oneshot, watch};

pub use audit::RouteAudit;
pub use health::{Level, Reason};
pub use lag::{PartitionLag, RouteLag};
pub use operator::{
    Activation, CommandReason, CommandReceipt, OperatorError, RollbackTarget, RouteOperator, require_not_withdrawn,
};
pub use release_summary::ReleaseSummary;
pub use revision::{has_deploy_hold, holds_revision, releases_revision};
pub use rollout::{Rollout, parse_percent};
pub use status::{InstanceStatus, RouteStatus, Waiting};
pub use transfer::{DownloadError, new_release};

use crate::clock::now;
use crate::config::Route;
use crate::control::{Attribution, ControlRecord, ControlState};
use crate::kafka::{Cluster, DeliveryFuture, Followed, Producer, TopicLookup};
use crate::record::Content;
use crate::telemetry::Throttle;

const KAFKA_TIMEOUT: Duration = Duration::from_secs(30);
/// Control records are on this partition. Chunks are on the last, so that nobody reads them in passing.
const RECORDS_PARTITION: i32 = 0;

pub type ControlLookup = Result<Arc<ControlTopic>, ControlTopicUnavailable>;

/// This follows one route's control topic, and writes to it.
pub struct ControlTopic {
    pub topic: String,
    /// The state is kept up to date, also with what this process writes.
    pub state: watch::Receiver<ControlState>,
    /// This is the id under which this process reports.
    pub instance: Arc<str>,
    audit: RouteAudit,
    group: String,
    partitions: i32,
    cluster: Arc<Cluster>,
    producer: Arc<Producer>,
}

/// This says why a route has no control topic.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ControlTopicUnavailable {
    #[error("the control topic `{0}` does not exist; `nixie run` or `nixie topics --create` makes it")]
    Missing(String),
    #[error("the control topic `{0}` may not be read; grant the ACLs that `nixie topics` lists")]
    Forbidden(String),
}

/// Reads each route's control topic to its end, and returns them by route. They share one consumer and one producer.
pub async fn connect(
    cluster: &Arc<Cluster>,
    routes: &[&Route],
) -> Result<BTreeMap<String, Result<ControlTopic, ControlTopicUnavailable>>> {
    let instance = Arc::<str>::from(format!("{}-{}-{:04x}", host_name(), std::process::id(), fastrand::u16(..)));
    let producer = Arc::new(Producer::new(cluster.settings(), None, None));
    let mut controls = BTreeMap::new();
    let mut readers = BTreeMap::new();
    let mut waits = Vec::new();
    for route in routes {
        let topic = route.control_topic();
        let control = match cluster.topic(&topic)? {
            TopicLookup::Nothing => Err(ControlTopicUnavailable::Missing(topic)),
            TopicLookup::Forbidden => Err(ControlTopicUnavailable::Forbidden(topic)),
            TopicLookup::Topic(facts) => {
                let (sender, state) = watch::channel(ControlState::default());
                let (is_read, wait) = oneshot::channel();
                readers.insert(topic.clone(), StateFollower { state: sender, is_read: Some(is_read), next: 0 });
                waits.push((&route.name, topic.clone(), wait));
                let (instance, audit) = (instance.clone(), RouteAudit::new(cluster, route));
                let cluster = cluster.clone();
                let producer = producer.clone();
                let group = route.group().into();
                let partitions = facts.partitions;
                Ok(ControlTopic { topic, state, instance, audit, group, partitions, cluster, producer })
            }
        };
        controls.insert(route.name.clone(), control);
    }
    if let Some(route) = routes.first().filter(|_| !readers.is_empty()) {
        let topics = Vec::from_iter(readers.keys().cloned());
        let throttle = Throttle::default();
        cluster.follow(route.group(), &topics, RECORDS_PARTITION, move |topic, followed| {
            if let Some(reader) = readers.get_mut(topic) {
                reader.apply(topic, followed, &throttle);
            }
        })?;
    }
    for (route, topic, wait) in waits {
        let is_read = tokio::time::timeout(KAFKA_TIMEOUT, wait).await;
        if !is_read.map_err(|_| anyhow!("cannot read `{topic}` to its end; check that its leader runs"))??? {
            controls.insert(route.clone(), Err(ControlTopicUnavailable::Forbidden(topic)));
        }
    }
    Ok(controls)
}

/// Names the user of this process, for people to read. The name proves nothing.
pub fn local_operator() -> String {
    let user = std::env::var("USER").unwrap_or_else(|_| format!("uid-{}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", host_name())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

struct StateFollower {
    state: watch::Sender<ControlState>,
    /// This is told once whether the end was reached (true) or reading is denied (false).
    is_read: Option<oneshot::Sender<Result<bool>>>,
    next: i64,
}

impl StateFollower {
    fn apply(&mut self, topic: &str, followed: &Followed, throttle: &Throttle) {
        let (offset, content) = match followed {
            Followed::Record { offset, content } => (offset, content),
            Followed::End | Followed::Denied => {
                let _ = self.is_read.take().map(|waiting| waiting.send(Ok(matches!(followed, Followed::End))));
                return;
            }
            Followed::Undecodable(cause) => {
                match self.is_read.take() {
                    Some(waiting) => drop(waiting.send(Err(anyhow!("{cause}, or delete the topic and release again")))),
                    None => tracing::error!(cause, "a pause or a release may have been missed"),
                }
                return;
            }
        };
        if std::mem::replace(&mut self.next, offset + 1) > 0 && *offset == 0 {
            tracing::warn!(topic, "the control topic was recreated, so its releases and pauses are gone");
            self.state.send_replace(ControlState::default());
        }
        self.state.send_if_modified(|state| {
            state.apply(*offset, content).unwrap_or_else(|cause| {
                if let Some(admitted) = throttle.admit() {
                    tracing::warn!(topic, offset, %cause, suppressed = admitted.suppressed, "control record passed over");
                }
                false
            })
        });
    }
}

impl ControlTopic {
    pub fn attribution(&self) -> Attribution {
        Attribution { at: now(), by: self.instance.to_string() }
    }

    /// Records land in the order of these calls.
    pub fn send(&self, record: &ControlRecord) -> DeliveryFuture {
        self.producer.send_to(&self.topic, RECORDS_PARTITION, &record.encode())
    }

    pub fn delete(&self, key: &str) -> DeliveryFuture {
        self.producer.send_to(&self.topic, RECORDS_PARTITION, &Content::new(Some(key.as_bytes()), None, []))
    }

    /// Writes the record, and returns its offset once `state` includes it.
    pub async fn write(&self, record: &ControlRecord) -> Result<i64> {
        let offset = self.await_ack(self.send(record)).await?;
        let mut state = self.state.clone();
        let is_seen =
            tokio::time::timeout(KAFKA_TIMEOUT, state.wait_for(|state| state.has_reached(offset))).await.is_ok();
        anyhow::ensure!(is_seen, "`{}` took the record, and does not give it back; see `nixie status`", self.topic);
        Ok(offset)
    }

    pub async fn await_ack(&self, delivery: DeliveryFuture) -> Result<i64> {
        let unanswered = || format!("Kafka does not answer a write to `{}`; it may still take effect", self.topic);
        let acked = tokio::time::timeout(KAFKA_TIMEOUT, delivery).await.ok().with_context(unanswered)?;
        Ok(acked.with_context(|| format!("cannot write to `{}`", self.topic))?.offset)
    }

    /// Logs a warning if the write fails. An instance goes on either way.
    pub fn warn_on_failure(self: &Arc<Self>, delivery: DeliveryFuture) {
        let control = self.clone();
        tokio::spawn(async move {
            if let Err(error) = control.await_ack(delivery).await {
                tracing::warn!(cause = format!("{error:#}"), "the other instances were not told");
            }
        });
    }
}
