//! All instances of a route, through its control topic: following it, and writing to it.

mod lag;
mod listing;
mod shipping;
mod staging;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{oneshot, watch};

pub use lag::Lag;
pub use listing::Listed;
pub use shipping::{Unfetched, new_release};
pub use staging::{Withdrawal, percent, require_current};
pub use status::{Instance, RouteStatus};

use crate::clock::now;
use crate::config::Route;
use crate::control::{ControlRecord, ControlState, Stamp};
use crate::kafka::{Cluster, DeliveryFuture, Followed, Producer, TopicLookup};
use crate::record::Content;
use crate::telemetry::Throttle;

const PATIENCE: Duration = Duration::from_secs(30);
/// Entries are on this partition. Chunks are on the last, so that nobody reads them in passing.
const ENTRIES: i32 = 0;

/// One route's control topic.
pub struct ControlTopic {
    pub topic: String,
    /// Kept up to date, also with what this process writes.
    pub board: watch::Receiver<ControlState>,
    /// This process, as the board knows it.
    pub instance: Arc<str>,
    group: String,
    partitions: i32,
    cluster: Arc<Cluster>,
    producer: Arc<Producer>,
}

/// Why a route has no control topic.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Lacking {
    #[error("the control topic `{0}` does not exist; `nixie run` or `nixie topics --create` makes it")]
    Missing(String),
    #[error("the control topic `{0}` may not be read; grant the ACLs that `nixie topics` lists")]
    Forbidden(String),
}

/// By route, each read to its end. They share one consumer and one producer.
pub async fn connect(
    cluster: &Arc<Cluster>,
    routes: &[&Route],
) -> Result<BTreeMap<String, Result<ControlTopic, Lacking>>> {
    let instance = Arc::<str>::from(format!("{}-{}-{:04x}", host_name(), std::process::id(), fastrand::u16(..)));
    let producer = Arc::new(Producer::new(cluster.settings(), None, None));
    let (mut controls, mut readers, mut waits) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for route in routes {
        let topic = route.control_topic();
        let control = match cluster.topic(&topic)? {
            TopicLookup::Nothing => Err(Lacking::Missing(topic)),
            TopicLookup::Forbidden => Err(Lacking::Forbidden(topic)),
            TopicLookup::Topic(facts) => {
                let ((sender, board), (is_read, wait)) = (watch::channel(ControlState::default()), oneshot::channel());
                readers.insert(topic.clone(), Reader { board: sender, is_read: Some(is_read), next: 0 });
                waits.push((&route.name, topic.clone(), wait));
                let (instance, cluster, producer) = (instance.clone(), cluster.clone(), producer.clone());
                let (group, partitions) = (route.group().into(), facts.partitions);
                Ok(ControlTopic { topic, board, instance, group, partitions, cluster, producer })
            }
        };
        controls.insert(route.name.clone(), control);
    }
    if let Some(route) = routes.first().filter(|_| !readers.is_empty()) {
        let (topics, throttle) = (Vec::from_iter(readers.keys().cloned()), Throttle::default());
        cluster.follow(route.group(), &topics, ENTRIES, move |topic, news| {
            readers.get_mut(topic).into_iter().for_each(|reader| reader.take(topic, news, &throttle));
        })?;
    }
    for (route, topic, wait) in waits {
        let is_read = tokio::time::timeout(PATIENCE, wait).await;
        if !is_read.map_err(|_| anyhow!("cannot read `{topic}` to its end; check that its leader runs"))?? {
            controls.insert(route.clone(), Err(Lacking::Forbidden(topic)));
        }
    }
    Ok(controls)
}

/// The user of this process, for people to read. It proves nothing.
pub fn local_operator() -> String {
    let user = std::env::var("USER").unwrap_or_else(|_| format!("uid-{}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", host_name())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

struct Reader {
    board: watch::Sender<ControlState>,
    /// Told once: that the end was reached, or that reading is denied.
    is_read: Option<oneshot::Sender<bool>>,
    next: i64,
}

impl Reader {
    fn take(&mut self, topic: &str, news: &Followed, throttle: &Throttle) {
        let Followed::Record { offset, content } = news else {
            let _ = self.is_read.take().map(|waiting| waiting.send(matches!(news, Followed::End)));
            return;
        };
        if std::mem::replace(&mut self.next, offset + 1) > 0 && *offset == 0 {
            tracing::warn!(topic, "the control topic was recreated, so its releases and pauses are gone");
            self.board.send_replace(ControlState::default());
        }
        self.board.send_if_modified(|board| {
            board.apply(*offset, content).unwrap_or_else(|cause| {
                if let Some(admitted) = throttle.admit() {
                    tracing::warn!(topic, offset, %cause, suppressed = admitted.suppressed, "control record passed over");
                }
                false
            })
        });
    }
}

impl ControlTopic {
    pub fn stamp(&self) -> Stamp {
        Stamp { at: now(), by: self.instance.to_string() }
    }

    /// Records land in the order of these calls.
    pub fn post(&self, entry: &ControlRecord) -> DeliveryFuture {
        self.producer.send_to(&self.topic, ENTRIES, &entry.encode())
    }

    pub fn erase(&self, key: &str) -> DeliveryFuture {
        self.producer.send_to(&self.topic, ENTRIES, &Content::new(Some(key.as_bytes()), None, []))
    }

    /// Gives its offset, once it is on the board.
    pub async fn write(&self, entry: &ControlRecord) -> Result<i64> {
        let offset = self.landed(self.post(entry)).await?;
        let mut board = self.board.clone();
        let is_seen = tokio::time::timeout(PATIENCE, board.wait_for(|board| board.has_reached(offset))).await.is_ok();
        anyhow::ensure!(is_seen, "`{}` took the record, and does not give it back; see `nixie status`", self.topic);
        Ok(offset)
    }

    pub async fn landed(&self, receipt: DeliveryFuture) -> Result<i64> {
        let silent = || format!("Kafka does not answer a write to `{}`; it may still take effect", self.topic);
        let landed = tokio::time::timeout(PATIENCE, receipt).await.ok().with_context(silent)?;
        Ok(landed.with_context(|| format!("cannot write to `{}`", self.topic))?.offset)
    }

    /// For an instance, which goes on whether or not the write lands.
    pub fn expect(self: &Arc<Self>, receipt: DeliveryFuture) {
        let control = self.clone();
        tokio::spawn(async move {
            if let Err(error) = control.landed(receipt).await {
                tracing::warn!(cause = format!("{error:#}"), "the other instances were not told");
            }
        });
    }
}
