//! Finds the topics that are missing, or whose settings put records at risk.

use std::fmt;
use std::time::Duration;

use anyhow::Result;

use super::Severity::{self, Error, Note, Warning};
use super::findings::Finding;
use super::{ClusterSnapshot, Purpose, RequiredTopic};
use crate::config::{Config, Route};
use crate::control::DEPENDENT_FEATURES;
use crate::kafka::{Cluster, CreationRefused, TopicConfig, TopicLookup, TopicMetadata};
use crate::record::Millis;

/// With `will_create`, a missing topic of nixie's own is no fault.
pub fn of_cluster(cluster: &Cluster, config: &Config, snapshot: &ClusterSnapshot, will_create: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for route in config.routes.values() {
        for required in snapshot.required_topics(route) {
            let topic = &required.topic;
            let purpose = required.purpose.name();
            let mut add = |severity, code, problem: &str, fix: &str| {
                let finding =
                    Finding::new(severity, code, route, format!("the {purpose} topic `{topic}` {problem}"), fix);
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            };
            const GRANT: &str = "grant the ACLs that `nixie topics` lists";
            const DESCRIBE: &str = "grant DescribeConfigs on it";
            let (code, lacks) = match required.purpose {
                Purpose::Control => ("no-control-topic", DEPENDENT_FEATURES),
                _ => ("no-checkpoint-topic", "`nixie retry now` and `nixie retry give-up`"),
            };
            let is_optional = snapshot.is_optional(route, required.purpose);
            match snapshot.lookup(topic) {
                TopicLookup::Forbidden if is_optional => {
                    add(Warning, code, &format!("may not be used, so it lacks {lacks}"), GRANT)
                }
                TopicLookup::Nothing if is_optional && !will_create => add(
                    Warning,
                    code,
                    &format!("does not exist, so it lacks {lacks}"),
                    "have it made as `nixie topics` says",
                ),
                TopicLookup::Forbidden => add(Error, "topic-forbidden", "may not be used", GRANT),
                TopicLookup::Nothing if !required.purpose.is_own() => {
                    add(Error, "topic-missing", "does not exist", "create it, or correct its name")
                }
                // Its source is missing, and that is the fault to fix.
                TopicLookup::Nothing if required.spec.is_none() => {}
                TopicLookup::Nothing if will_create => {
                    add(Note, "topic-to-create", "does not exist yet", "`nixie run` will create it")
                }
                TopicLookup::Nothing => add(
                    Error,
                    "topic-missing",
                    "does not exist",
                    "have it made as `nixie topics` says, or set kafka.create_topics = true",
                ),
                TopicLookup::Topic(facts) => match snapshot.config(topic) {
                    Some(actual) => {
                        check_replication(&required, facts, actual, &mut add);
                        check_outlasts_letters(route, snapshot, &required, actual, &mut add);
                        let source = required.source.and_then(|source| snapshot.config(source));
                        check_topic_config(route, &required, actual, source, add);
                    }
                    None if cluster.is_embedded() => {}
                    None if !snapshot.is_config_denied(topic) => add(
                        Warning,
                        "config-unknown",
                        "does not tell its config, so its limits are not checked",
                        "see that it is as `nixie topics` says",
                    ),
                    None if keeps_records(route, &required) => add(
                        Error,
                        "topic-forbidden",
                        "does not tell its config, so it may be compacted and erase records",
                        DESCRIBE,
                    ),
                    None => add(
                        Warning,
                        "config-unknown",
                        "does not tell its config, so its limits are not checked",
                        DESCRIBE,
                    ),
                },
            }
        }
    }
    findings
}

/// Asks the cluster whether it would create each of nixie's topics that is missing.
pub fn of_creation(cluster: &Cluster, config: &Config, snapshot: &ClusterSnapshot) -> Result<Vec<Finding>> {
    let mut specs = snapshot.specs(config);
    specs.retain(|topic, _| config.kafka.create_topics && matches!(snapshot.lookup(topic), TopicLookup::Nothing));
    let mut findings = Vec::new();
    for route in config.routes.values() {
        for RequiredTopic { topic, purpose, .. } in snapshot.required_topics(route) {
            let Some(spec) = specs.remove(&topic) else { continue };
            let problem = |what, reason| format!("the {} topic `{topic}` {what}: {reason}", purpose.name());
            match cluster.validate_creation(&topic, &spec) {
                Ok(None) => {}
                Ok(Some(reason)) => {
                    let problem = problem("will get less than `nixie topics` says", reason);
                    findings.push(Finding::new(
                        Note,
                        "topic-reduced",
                        route,
                        problem,
                        "see in the manual's Connecting what that costs",
                    ));
                }
                Err(error) => {
                    let CreationRefused { reason, fix, .. } = error.downcast()?;
                    let severity = if snapshot.is_optional(route, purpose) { Warning } else { Error };
                    findings.push(Finding::new(
                        severity,
                        "topic-refused",
                        route,
                        problem("cannot be created", reason),
                        fix,
                    ));
                }
            }
        }
    }
    Ok(findings)
}

/// Whether the topic has the only copy of what is written to it, once the commit has moved on.
fn keeps_records(route: &Route, required: &RequiredTopic) -> bool {
    (required.purpose.is_own() && required.purpose != Purpose::Control)
        || route.compensation_topics().any(|it| it == required.topic)
}

fn check_replication(
    required: &RequiredTopic,
    facts: &TopicMetadata,
    actual: TopicConfig,
    mut add: impl FnMut(Severity, &'static str, &str, &str),
) {
    let Some(spec) = required.spec else { return };
    let risk = "so a broker's failure can lose a record that the source would keep";
    if facts.replicas < spec.replicas {
        let problem = format!("has {} of the source's {} replicas, {risk}", facts.replicas, spec.replicas);
        add(Warning, "replication", &problem, "reassign its partitions to as many brokers");
    }
    if let Some(wanted) = spec.min_insync_replicas.filter(|wanted| actual.min_insync_replicas < *wanted) {
        let problem = format!("has min.insync.replicas={}, {risk}", actual.min_insync_replicas);
        add(Warning, "replication", &problem, &format!("set that to {wanted}"));
    }
}

/// A dead letter needs its audit events and its chunks for as long as it is kept itself.
fn check_outlasts_letters(
    route: &Route,
    snapshot: &ClusterSnapshot,
    required: &RequiredTopic,
    actual: TopicConfig,
    mut add: impl FnMut(Severity, &'static str, &str, &str),
) {
    let (fate, source) = match (required.purpose, required.source) {
        (Purpose::Audit, Some(source)) => ("closed dead letters would seem open again", source),
        (Purpose::Overflow, Some(source)) => ("large dead letters would lose their values", source),
        _ => return,
    };
    let letter_topics = [route.dead_letter_topic(source), route.quarantine_topic(source)];
    let letter_topics = letter_topics.into_iter().chain(route.compensation_topics().map(String::from));
    let longest = letter_topics.filter_map(|topic| Some((snapshot.config(&topic)?.retention, topic))).max();
    if let Some((retention, topic)) = longest.filter(|(retention, _)| actual.expires && actual.retention < *retention) {
        let problem =
            format!("keeps records for {}, which is less than `{topic}` does, so {fate}", duration(actual.retention));
        let least = if retention == Millis::MAX { "-1".into() } else { format!("{retention} or more") };
        add(Warning, "retention", &problem, &format!("set its retention.ms to {least}"));
    }
    if required.purpose == Purpose::Audit && actual.has_size_retention {
        add(Warning, "retention", &format!("has a retention.bytes, so {fate}"), "set that to -1");
    }
}

fn check_topic_config(
    route: &Route,
    required: &RequiredTopic,
    actual: TopicConfig,
    source: Option<TopicConfig>,
    mut add: impl FnMut(Severity, &'static str, &str, &str),
) {
    if required.purpose == Purpose::Control {
        if actual.expires {
            let problem = "is not just compacted, so retention would undo releases and pauses";
            add(Warning, "control-expires", problem, "set its cleanup.policy to compact");
        }
        return;
    }
    if actual.is_compacted && keeps_records(route, required) {
        add(
            Error,
            "topic-compacted",
            "is compacted, so a later record of a key would erase an earlier one",
            "set its cleanup.policy to delete",
        );
    }
    let Some(spec) = required.spec.filter(|_| required.purpose != Purpose::Audit) else { return };
    if required.purpose != Purpose::Overflow && actual.max_message_bytes < spec.max_message_bytes {
        let fate = match required.purpose {
            Purpose::Retry => "wait in place",
            Purpose::Checkpoint => "not be redriven `--to route`",
            _ => "go to the overflow topic",
        };
        let problem =
            format!("takes only {} bytes, so the source's largest records would {fate}", actual.max_message_bytes);
        add(Warning, "size-limit", &problem, &format!("raise its max.message.bytes to {}", spec.max_message_bytes));
    }
    let (least, than) = match required.purpose {
        Purpose::Checkpoint => (spec.shorter_retentions[2].unwrap_or_default(), "its retry topics need"),
        Purpose::Retry => (2 * route.delays().into_iter().max().unwrap_or(0), "twice the longest delay"),
        _ if source.is_some_and(|source| source.retention > actual.retention) => {
            (spec.retention.unwrap_or_default(), "its source does")
        }
        _ => (route.dead_letter.retention.millis(), "`dead_letter.retention`"),
    };
    if actual.retention < least {
        let problem = format!("keeps records for {}, which is less than {than}", duration(actual.retention));
        add(Warning, "retention", &problem, &format!("set its retention.ms to {}", spec.config()["retention.ms"]));
    }
    if actual.has_size_retention {
        add(
            Warning,
            "retention",
            "has a retention.bytes, so a flood would delete its oldest records",
            "set that to -1",
        );
    }
}

fn duration(millis: Millis) -> impl fmt::Display {
    humantime::format_duration(Duration::from_millis(millis.unsigned_abs()))
}
