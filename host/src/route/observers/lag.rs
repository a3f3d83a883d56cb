//! How far the commits of this instance's partitions are behind their ends.
//!
//! The ends are asked for. A paused partition fetches nothing, so the consumer's own would stand still
//! just when lag grows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::kafka::{Cluster, CommitEvent};
use crate::record::PartitionId;

const ASK_INTERVAL: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<PartitionId, i64>;

pub struct Lag {
    cluster: Arc<Cluster>,
    sources: Arc<[Arc<str>]>,
    commits: Offsets,
    /// The ends as Kafka last gave them. While Kafka does not answer, lag cannot grow.
    ends: Offsets,
    request: Option<JoinHandle<Offsets>>,
    ask_at: Instant,
}

impl Lag {
    pub fn new(cluster: &Arc<Cluster>, sources: &Arc<[Arc<str>]>) -> Self {
        Self {
            cluster: cluster.clone(),
            sources: sources.clone(),
            commits: Offsets::new(),
            ends: Offsets::new(),
            request: None,
            ask_at: Instant::now(),
        }
    }

    pub fn committed(&mut self, event: &CommitEvent) {
        match event {
            CommitEvent::Fetched(offsets) => self.commits.extend(offsets.iter().copied()),
            CommitEvent::Acknowledged { commits, .. } => {
                self.commits.extend(commits.iter().map(|(id, commit)| (*id, commit.offset)));
            }
            CommitEvent::Released(partitions) => self.commits.retain(|id, _| !partitions.contains(id)),
        }
    }

    /// Returns the lag of each of the route's sources, in order. It is `None` until the topic has a partition with a commit and an end.
    pub fn by_topic(&mut self) -> Vec<Option<i64>> {
        self.refresh_ends();
        let of_topic = |topic| {
            let commits = self.commits.iter().filter(|(id, _)| id.topic == topic);
            commits.filter_map(|(id, commit)| Some((self.ends.get(id)? - commit).max(0))).reduce(|sum, lag| sum + lag)
        };
        (0..self.sources.len()).map(of_topic).collect()
    }

    fn refresh_ends(&mut self) {
        if let Some(answer) = self.request.as_mut().and_then(FutureExt::now_or_never) {
            self.request = None;
            self.ends.extend(answer.unwrap_or_default());
        }
        if self.request.is_some() || self.commits.is_empty() || Instant::now() < self.ask_at {
            return;
        }
        self.ask_at = Instant::now() + ASK_INTERVAL;
        let cluster = self.cluster.clone();
        let sources = self.sources.clone();
        let ids = Vec::from_iter(self.commits.clone());
        self.request = Some(spawn_blocking(move || {
            let names: Vec<_> = ids.iter().map(|(id, _)| (&*sources[id.topic], id.index)).collect();
            ids.iter().zip(cluster.ends(&names)).filter_map(|((id, _), end)| Some((*id, end?))).collect()
        }));
    }
}
