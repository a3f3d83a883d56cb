//! What the `retry` commands work on: some routes, their topics and their instances' reports.

use std::sync::Arc;

use anyhow::Result;

use crate::config::{Config, Route, Tracing};
use crate::fleet::{self, ControlLookup};
use crate::kafka::Cluster;
use crate::record::PartitionId;
use crate::registry::Registry;
use crate::setup::ClusterSnapshot;

pub struct RetryContext {
    pub(super) cluster: Arc<Cluster>,
    pub(super) snapshot: ClusterSnapshot,
    pub(super) tracing: Tracing,
    pub(super) registry: Registry,
    pub(super) routes: Vec<Arc<Route>>,
    /// There is one for each route, and it is followed for as long as the context lives.
    pub(super) controls: Vec<ControlLookup>,
}

/// A source partition of one route. The route is an index into the context's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoutePartition {
    pub(super) route: usize,
    pub(super) id: PartitionId,
}

impl RetryContext {
    pub async fn connect(cluster: &Arc<Cluster>, config: &Config, routes: &[&Route]) -> Result<Self> {
        let by_name = fleet::connect(cluster, routes).await?.into_iter();
        let routes = by_name.map(|(name, control)| (Arc::new(config.routes[&name].clone()), control.map(Arc::new)));
        Self::new(cluster, &config.tracing, Registry::new(config.registry.as_ref())?, routes.collect()).await
    }

    /// This is for a process that follows the control topics already.
    pub async fn new(
        cluster: &Arc<Cluster>,
        tracing: &Tracing,
        registry: Registry,
        routes: Vec<(Arc<Route>, ControlLookup)>,
    ) -> Result<Self> {
        let (routes, controls): (Vec<_>, _) = routes.into_iter().unzip();
        let snapshot = ClusterSnapshot::of_routes(cluster, &Vec::from_iter(routes.iter().map(|it| &**it))).await?;
        Ok(Self { cluster: cluster.clone(), snapshot, tracing: tracing.clone(), registry, routes, controls })
    }

    pub fn route(&self, partition: RoutePartition) -> &Route {
        &self.routes[partition.route]
    }

    pub fn source(&self, partition: RoutePartition) -> &str {
        &self.route(partition).topics[partition.id.topic]
    }
}
