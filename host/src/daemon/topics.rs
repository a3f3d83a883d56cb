//! Checks the cluster and creates the missing topics, before any route starts.

use anyhow::Result;

use crate::config::Config;
use crate::kafka::{Cluster, TopicLookup, TopicSpec};
use crate::setup::{self, ClusterSnapshot};

const TRIAL_PARTITIONS: i32 = 3;

/// Refuses a cluster that cannot serve the config, and creates nixie's own topics. A trial also gets its
/// sources and outputs.
pub async fn prepare(cluster: &Cluster, config: &Config, is_trial: bool) -> Result<ClusterSnapshot> {
    let mut survey = ClusterSnapshot::take(cluster, config).await?;
    for route in config.routes.values().filter(|_| is_trial) {
        for need in survey.needs(route).into_iter().filter(|need| !need.purpose.is_own()) {
            if let TopicLookup::Nothing = survey.found(&need.topic) {
                survey.create(cluster, &need.topic, &TopicSpec::for_trial(TRIAL_PARTITIONS)).await?;
            }
        }
    }
    let may_create = config.kafka.create_topics || is_trial;
    let findings = setup::of_cluster(cluster, config, &survey, may_create);
    setup::refuse_errors(&findings)?;
    // The route says itself what it lacks, once it has tried.
    for finding in findings.iter().filter(|it| it.severity == setup::Severity::Warning && it.code != "no-control-topic")
    {
        tracing::warn!("{finding}");
    }
    let is_control = |topic: &str| config.routes.values().any(|route| route.control_topic() == topic);
    let created = if may_create { survey.create_missing(cluster, config, is_control).await? } else { Vec::new() };
    for topic in created {
        tracing::info!(topic, "topic created");
    }
    Ok(survey)
}
