//! Looks at a route's sources from outside its consumer, which reads nothing and says nothing in any of these cases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::config::Route;
use crate::kafka::{Cluster, OpenTransaction, TopicLookup};

const LOOK_INTERVAL: Duration = Duration::from_secs(10);
/// A look that has found something new is confirmed sooner.
const CONFIRM_INTERVAL: Duration = Duration::from_secs(3);
const MIN_TIME_BETWEEN_REJOINS: Duration = Duration::from_secs(300);

/// Why records of the sources are not read.
#[derive(Clone, Default)]
pub struct SourceFaults {
    /// These sources do not exist, or may not be read.
    pub missing: Vec<String>,
    /// No member has these partitions, though the group is not rebalancing.
    pub unowned: Vec<(String, i32)>,
    pub open_transactions: Vec<OpenTransaction>,
}

pub struct SourceMonitor {
    cluster: Arc<Cluster>,
    route: Arc<Route>,
    look: Option<JoinHandle<Result<SourceFaults>>>,
    look_at: Instant,
    last_seen: SourceFaults,
    /// These were seen twice in a row, so they are no passing state. It is `None` while Kafka does not tell.
    pub faults: Option<SourceFaults>,
    rejoined_at: Option<Instant>,
}

impl SourceMonitor {
    pub fn new(cluster: &Arc<Cluster>, route: &Arc<Route>) -> Self {
        Self {
            cluster: cluster.clone(),
            route: route.clone(),
            look: None,
            look_at: Instant::now() + CONFIRM_INTERVAL,
            last_seen: SourceFaults::default(),
            faults: None,
            rejoined_at: None,
        }
    }

    /// Takes the last look's result, and starts the next when it is due. It does not wait.
    pub fn refresh(&mut self) {
        if let Some(ended) = self.look.as_mut().and_then(FutureExt::now_or_never) {
            let seen = ended.ok().and_then(Result::ok);
            self.faults = seen.as_ref().map(|seen| seen.also_in(&self.last_seen));
            let is_new = self.last_seen.is_empty() && seen.as_ref().is_some_and(|seen| !seen.is_empty());
            self.last_seen = seen.unwrap_or_default();
            self.look = None;
            self.look_at = Instant::now() + if is_new { CONFIRM_INTERVAL } else { LOOK_INTERVAL };
        }
        if self.look.is_none() && Instant::now() >= self.look_at {
            let (cluster, route) = (self.cluster.clone(), self.route.clone());
            self.look = Some(spawn_blocking(move || SourceFaults::fetch(&cluster, &route)));
        }
    }

    /// Returns whether the member should join again now, since only a rebalance gives a new source its owners.
    pub fn take_rejoin(&mut self) -> bool {
        let must_rejoin = self.cluster.settings().restarts_without_rebalance()
            && self.faults.as_ref().is_some_and(|faults| !faults.unowned.is_empty())
            && self.rejoined_at.is_none_or(|at| at.elapsed() >= MIN_TIME_BETWEEN_REJOINS);
        if must_rejoin {
            self.rejoined_at = Some(Instant::now());
        }
        must_rejoin
    }
}

impl SourceFaults {
    fn fetch(cluster: &Cluster, route: &Route) -> Result<Self> {
        let mut faults = Self::default();
        let group = cluster.describe_group(route.group())?;
        for source in &route.topics {
            let TopicLookup::Topic(metadata) = cluster.topic(source)? else {
                faults.missing.push(source.clone());
                continue;
            };
            let owned =
                Vec::from_iter(group.assigned.iter().filter(|(topic, _)| topic == source).map(|(_, index)| *index));
            let unowned = (0..metadata.partitions).filter(|index| group.is_stable && !owned.contains(index));
            faults.unowned.extend(unowned.map(|index| (source.clone(), index)));
            for transaction in cluster.logs_and_hidden(source)?.1 {
                faults.open_transactions.extend(cluster.is_overdue(&transaction)?.then_some(transaction));
            }
        }
        Ok(faults)
    }

    fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.unowned.is_empty() && self.open_transactions.is_empty()
    }

    fn also_in(&self, earlier: &Self) -> Self {
        let mut both = self.clone();
        both.missing.retain(|source| earlier.missing.contains(source));
        both.unowned.retain(|partition| earlier.unowned.contains(partition));
        let place = |it: &OpenTransaction| (it.partition, it.hidden.start);
        both.open_transactions
            .retain(|it| earlier.open_transactions.iter().any(|old| old.topic == it.topic && place(old) == place(it)));
        both
    }
}
