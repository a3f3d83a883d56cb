//! `nixie topics`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::{print, print_json, table};
use crate::config::Config;
use crate::kafka::{Cluster, Settings, TopicLookup};
use crate::setup::{self, ClusterSnapshot, Purpose};

#[derive(clap::Args)]
pub struct Options {
    /// Create those of nixie's own topics that are missing
    #[arg(long)]
    create: bool,
    /// Print each topic and group as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(tag = "resource", rename = "topic")]
struct Topic {
    name: String,
    purpose: Purpose,
    state: &'static str,
    /// With `replicas` and `config`: how to make it, for nixie's own topics.
    partitions: Option<i32>,
    replicas: Option<i32>,
    config: BTreeMap<&'static str, String>,
    acls: BTreeSet<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "resource", rename = "group")]
struct Group {
    name: String,
    acls: [&'static str; 1],
}

pub async fn topics((config, settings): (Config, Settings), options: Options) -> Result<()> {
    let cluster = Cluster::new(settings)?;
    let mut snapshot = ClusterSnapshot::take(&cluster, &config).await?;
    let mut created = Vec::new();
    if options.create {
        setup::refuse_errors(&setup::of_cluster(&cluster, &config, &snapshot, true))?;
        created = snapshot.create_missing(&cluster, &config, |_| false).await?;
    }
    let topics = list(&config, &snapshot, &created);
    let names = config.routes.values().flat_map(|route| [route.group().into(), route.backlog_group()]);
    let groups: Vec<_> = names.map(|name| Group { name, acls: ["Read"] }).collect();
    if options.json {
        topics.iter().try_for_each(print_json)?;
        return groups.iter().try_for_each(print_json);
    }

    let number = |number: Option<i32>| number.map(|number| number.to_string()).unwrap_or_default();
    let rows = topics.iter().map(|topic| {
        let config: Vec<_> = topic.config.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [
            topic.name.clone(),
            topic.purpose.name().into(),
            topic.state.into(),
            number(topic.partitions),
            number(topic.replicas),
            config.join(" "),
        ]
    });
    print(table(["TOPIC", "PURPOSE", "STATE", "PARTITIONS", "REPLICAS", "CONFIG"], rows))?;
    let on_topics =
        topics.iter().map(|topic| ["topic".into(), topic.name.clone(), Vec::from_iter(topic.acls.clone()).join(" ")]);
    let on_groups = groups.iter().map(|group| ["group".into(), group.name.clone(), group.acls.join(" ")]);
    print(format_args!("\n{}", table(["ACL ON", "NAME", "OPERATIONS"], on_topics.chain(on_groups))))
}

fn list(config: &Config, snapshot: &ClusterSnapshot, created: &[String]) -> Vec<Topic> {
    let specs = snapshot.specs(config);
    let mut topics = Vec::<Topic>::new();
    let takes_dead_letters =
        |topic: &str| config.routes.values().any(|route| route.compensation_topics().any(|it| it == topic));
    for required in config.routes.values().flat_map(|route| snapshot.required_topics(route)) {
        let acls = [
            ("DescribeConfigs", true),
            ("Read", required.purpose.is_read() || takes_dead_letters(&required.topic)),
            ("Write", required.purpose != Purpose::Source),
            ("Create", required.purpose.is_own() && config.kafka.create_topics),
        ];
        let acls = acls.into_iter().filter_map(|(operation, is_needed)| is_needed.then_some(operation));
        if let Some(shared) = topics.iter_mut().find(|topic| topic.name == required.topic) {
            shared.acls.extend(acls);
            continue;
        }
        let spec = specs.get(&required.topic);
        topics.push(Topic {
            purpose: required.purpose,
            state: match snapshot.lookup(&required.topic) {
                TopicLookup::Topic(_) if created.contains(&required.topic) => "created",
                TopicLookup::Topic(_) => "exists",
                TopicLookup::Nothing => "missing",
                TopicLookup::Forbidden => "forbidden",
            },
            partitions: spec.map(|spec| spec.partitions),
            replicas: spec.map(|spec| spec.replicas),
            config: spec.map(|spec| spec.config()).unwrap_or_default(),
            acls: acls.collect(),
            name: required.topic,
        });
    }
    topics
}
