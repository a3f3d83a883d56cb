//! Checks the cluster and creates the missing topics, before any route starts.

use anyhow::Result;

use crate::config::Config;
use crate::kafka::{Cluster, TopicLookup, TopicSpec};
use crate::setup::{self, ClusterSnapshot};

const DEMO_PARTITIONS: i32 = 3;

/// Refuses a cluster that cannot serve the config, and creates nixie's own topics. With `creates_all_topics`,
/// as in the demo and on the embedded broker, it also creates the sources and outputs.
pub async fn prepare(cluster: &Cluster, config: &Config, creates_all_topics: bool) -> Result<ClusterSnapshot> {
    let mut snapshot = ClusterSnapshot::take(cluster, config).await?;
    for route in config.routes.values().filter(|_| creates_all_topics) {
        for required in snapshot.required_topics(route).into_iter().filter(|required| !required.purpose.is_own()) {
            if let TopicLookup::Nothing = snapshot.lookup(&required.topic) {
                snapshot.create(cluster, &required.topic, &TopicSpec::with_defaults(DEMO_PARTITIONS)).await?;
            }
        }
    }
    let may_create = config.kafka.create_topics || creates_all_topics;
    let findings = setup::of_cluster(cluster, config, &snapshot, may_create);
    setup::refuse_errors(&findings)?;
    // The route says itself what it lacks, once it has tried.
    for finding in findings.iter().filter(|it| it.severity == setup::Severity::Warning && it.code != "no-control-topic")
    {
        tracing::warn!("{finding}");
    }
    let is_control = |topic: &str| config.routes.values().any(|route| route.control_topic() == topic);
    let created = if may_create { snapshot.create_missing(cluster, config, is_control).await? } else { Vec::new() };
    for topic in created {
        tracing::info!(topic, "topic created");
    }
    Ok(snapshot)
}
