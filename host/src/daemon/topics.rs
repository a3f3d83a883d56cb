//! Checks the cluster and creates the missing topics, before any route starts.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::config::{Config, Route};
use crate::kafka::{Cluster, GroupDenied, TopicLookup, TopicSpec};
use crate::setup::{self, ClusterSnapshot};

const DEMO_PARTITIONS: i32 = 3;
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(60);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const LOOKS_PER_WARNING: u64 = 60;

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
    let optional = Vec::from_iter(config.routes.values().flat_map(|route| {
        let required = snapshot.required_topics(route).into_iter();
        required.filter(|it| snapshot.is_optional(route, it.purpose)).map(|it| it.topic)
    }));
    let is_optional = |topic: &str| optional.iter().any(|it| it == topic);
    let created = if may_create { snapshot.create_missing(cluster, config, is_optional).await? } else { Vec::new() };
    for topic in created {
        tracing::info!(topic, "topic created");
    }
    for route in config.routes.values().filter(|route| snapshot.has_retry_topics(route)) {
        await_earlier_release(cluster, route).await?;
    }
    Ok(snapshot)
}

/// That release reads the retry topics by itself, so it would run the copies of waiting records out of order.
async fn await_earlier_release(cluster: &Cluster, route: &Route) -> Result<()> {
    let mut looks = 0;
    while has_earlier_release(cluster, route).await? {
        if looks % LOOKS_PER_WARNING == 0 {
            tracing::warn!(route = route.name, mend = setup::STOP_EARLIER_RELEASE, "{}", setup::EARLIER_RELEASE_RUNS);
        }
        looks += 1;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
    Ok(())
}

/// The group's coordinator may be moving.
async fn has_earlier_release(cluster: &Cluster, route: &Route) -> Result<bool> {
    let deadline = Instant::now() + COORDINATOR_TIMEOUT;
    loop {
        match cluster.has_members_of_first_release(route.group()) {
            Err(error) if Instant::now() < deadline && !error.is::<GroupDenied>() => {
                tokio::time::sleep(LOOK_INTERVAL).await
            }
            answer => return answer,
        }
    }
}
