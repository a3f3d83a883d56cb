//! How far the commits of this instance's partitions are behind their ends.
//!
//! The ends are asked for. A paused partition fetches nothing, so the consumer's own would stand still
//! just when lag grows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::kafka::{Cluster, CommitNews};
use crate::record::PartitionId;
use crate::route::inputs::Input;

const ASK_INTERVAL: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<PartitionId, i64>;

pub struct Lag {
    cluster: Arc<Cluster>,
    inputs: Arc<[Input]>,
    commits: Offsets,
    /// As they were last told. While Kafka does not answer, lag cannot grow.
    ends: Offsets,
    question: Option<JoinHandle<Offsets>>,
    ask_at: Instant,
}

impl Lag {
    pub fn new(cluster: &Arc<Cluster>, inputs: &Arc<[Input]>) -> Self {
        let (cluster, inputs) = (cluster.clone(), inputs.clone());
        Self { cluster, inputs, commits: Offsets::new(), ends: Offsets::new(), question: None, ask_at: Instant::now() }
    }

    pub fn committed(&mut self, news: &CommitNews) {
        match news {
            CommitNews::Found(offsets) => self.commits.extend(offsets.iter().copied()),
            CommitNews::Made { checkpoints, .. } => {
                self.commits.extend(checkpoints.iter().map(|(id, checkpoint)| (*id, checkpoint.offset)));
            }
            CommitNews::Ended(partitions) => self.commits.retain(|id, _| !partitions.contains(id)),
        }
    }

    /// For each of the route's topics, in order. `None` until it has a partition with a commit and an end.
    pub fn by_topic(&mut self) -> Vec<Option<i64>> {
        self.refresh_ends();
        let of_topic = |topic| {
            let commits = self.commits.iter().filter(|(id, _)| id.topic == topic);
            commits.filter_map(|(id, commit)| Some((self.ends.get(id)? - commit).max(0))).reduce(|sum, lag| sum + lag)
        };
        (0..self.inputs.len()).map(of_topic).collect()
    }

    fn refresh_ends(&mut self) {
        if let Some(answer) = self.question.as_mut().and_then(FutureExt::now_or_never) {
            self.question = None;
            self.ends.extend(answer.unwrap_or_default());
        }
        if self.question.is_some() || self.commits.is_empty() || Instant::now() < self.ask_at {
            return;
        }
        self.ask_at = Instant::now() + ASK_INTERVAL;
        let (cluster, inputs, ids) = (self.cluster.clone(), self.inputs.clone(), Vec::from_iter(self.commits.clone()));
        self.question = Some(spawn_blocking(move || {
            let names: Vec<_> = ids.iter().map(|(id, _)| (&*inputs[id.topic].topic, id.index)).collect();
            ids.iter().zip(cluster.ends(&names)).filter_map(|((id, _), end)| Some((*id, end?))).collect()
        }));
    }
}
