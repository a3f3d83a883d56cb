//! What the `retry` commands work on: some routes, their topics and their instances' reports.

use std::sync::Arc;

use anyhow::Result;

use crate::config::{Config, Route, Tracing};
use crate::fleet::{self, ControlTopic, ControlTopicUnavailable};
use crate::kafka::Cluster;
use crate::record::PartitionId;
use crate::setup::ClusterSnapshot;

pub struct RetryContext {
    pub(super) cluster: Arc<Cluster>,
    pub(super) snapshot: ClusterSnapshot,
    pub(super) tracing: Tracing,
    pub(super) routes: Vec<Arc<Route>>,
    /// There is one for each route, and it is followed for as long as the context lives.
    pub(super) controls: Vec<Result<ControlTopic, ControlTopicUnavailable>>,
}

/// A source partition of one route. The route is an index into the context's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoutePartition {
    pub(super) route: usize,
    pub(super) id: PartitionId,
}

impl RetryContext {
    pub async fn connect(cluster: &Arc<Cluster>, config: &Config, routes: &[&Route]) -> Result<Self> {
        let snapshot = ClusterSnapshot::take(cluster, config).await?;
        let by_name = fleet::connect(cluster, routes).await?;
        let (routes, controls) =
            by_name.into_iter().map(|(name, control)| (Arc::new(config.routes[&name].clone()), control)).unzip();
        Ok(Self { cluster: cluster.clone(), snapshot, tracing: config.tracing.clone(), routes, controls })
    }

    pub fn route(&self, partition: RoutePartition) -> &Route {
        &self.routes[partition.route]
    }

    pub fn source(&self, partition: RoutePartition) -> &str {
        &self.route(partition).topics[partition.id.topic]
    }
}
