//! Finds problems in a config, its topics and its groups. Each comes with its fix.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{ClusterSnapshot, Purpose, RequiredTopic};
use crate::config::{Config, Route, Start};
use crate::control::DEPENDENT_FEATURES;
use crate::kafka::{Cluster, OffsetGap, TopicConfig, TopicLookup};
use crate::record::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The route does not start.
    Error,
    Warning,
    Note,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// The code is stable, so scripts can match on it.
    pub code: &'static str,
    pub route: Option<String>,
    pub problem: String,
    /// The fix for the problem. The field is published under this name.
    pub mend: String,
}

impl Finding {
    pub fn new(
        severity: Severity,
        code: &'static str,
        route: &Route,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity, code, route: Some(route.name.clone()), problem: problem.into(), mend: fix.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(route) = &self.route {
            write!(formatter, "route `{route}`: ")?;
        }
        write!(formatter, "{}; {}", self.problem, self.mend)
    }
}

pub const EARLIER_RELEASE_RUNS: &str =
    "an instance of an earlier release is in the group, and would break the order of the records that wait";
pub const STOP_EARLIER_RELEASE: &str = "stop all instances of that release; this one waits until they have left";

use Severity::{Error, Note, Warning};

/// Fails with the errors among the findings, one to a line.
pub fn refuse_errors(findings: &[Finding]) -> Result<()> {
    let errors: Vec<_> = findings.iter().filter(|finding| finding.severity == Error).map(Finding::to_string).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

pub fn of_config(config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    for route in config.routes.values() {
        if route.owner.is_none() {
            let fix = r#"add owner = "TEAM""#;
            findings.push(Finding::new(
                Warning,
                "no-owner",
                route,
                "it has no owner, so its dead letters will not say whom to tell",
                fix,
            ));
        }
    }
    findings
}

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
                TopicLookup::Topic(_) => match snapshot.config(topic) {
                    Some(actual) => check_topic_config(
                        route,
                        &required,
                        actual,
                        required.source.and_then(|source| snapshot.config(source)),
                        add,
                    ),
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

/// Whether the topic has the only copy of what is written to it, once the commit has moved on.
fn keeps_records(route: &Route, required: &RequiredTopic) -> bool {
    (required.purpose.is_own() && required.purpose != Purpose::Control)
        || route.compensation_topics().any(|it| it == required.topic)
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
        Purpose::Checkpoint => (spec.retention.unwrap_or_default(), "its retry topics need"),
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

pub fn of_groups(cluster: &Cluster, config: &Config, snapshot: &ClusterSnapshot) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for route in config.routes.values() {
        let group = route.group();
        let mut foreign = cluster.members(group)?;
        foreign.retain(|id| id != cluster.settings().client_id());
        if let Some(first) = foreign.first() {
            let problem = format!(
                "the group `{group}` has live members that are not nixie, such as {first:?}, which would share its partitions"
            );
            findings.push(Finding::new(
                Warning,
                "foreign-members",
                route,
                problem,
                "stop them first, or give the route another `group`",
            ));
        }
        if snapshot.has_retry_topics(route) && cluster.has_members_of_first_release(group)? {
            findings.push(Finding::new(Warning, "earlier-release", route, EARLIER_RELEASE_RUNS, STOP_EARLIER_RELEASE));
        }
        let commits = cluster.commits(group)?;
        for required in snapshot
            .required_topics(route)
            .iter()
            .filter(|required| required.purpose == Purpose::Source && snapshot.facts(&required.topic).is_some())
        {
            let logs = cluster.logs(&required.topic)?;
            let offsets = commits.of(&required.topic, logs.len())?;
            if offsets.iter().all(Option::is_none) {
                let backlog: i64 = logs.iter().map(|log| log.end - log.start).sum();
                let fate = if route.start == Start::Earliest { "process" } else { "pass over" };
                let problem = format!(
                    "the group `{group}` has no offsets on `{}`, so it will {fate} the {backlog} records there",
                    required.topic
                );
                findings.push(Finding::new(
                    Warning,
                    "no-offsets",
                    route,
                    problem,
                    "if that is not meant, correct `group` or `start`",
                ));
            }
            for gap in OffsetGap::among(&required.topic, &logs, &offsets) {
                findings.push(Finding::new(Warning, "out-of-range", route, gap.to_string(), route.out_of_range.fix()));
            }
        }
    }
    Ok(findings)
}

fn duration(millis: Millis) -> impl fmt::Display {
    humantime::format_duration(Duration::from_millis(millis.unsigned_abs()))
}
