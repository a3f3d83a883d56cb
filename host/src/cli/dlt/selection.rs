//! The flags that say where dead letters are, and which of them are meant.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;

use super::ProgressBars;
use crate::cli::{Misconfigured, choose_route, load};
use crate::clock::now;
use crate::config::{COMMAND_CONFIG, Config, Kafka, Route, Tracing};
use crate::dlt::batch::parse_reason;
use crate::dlt::fix::EnvAccess;
use crate::dlt::{Condition, DltContext, DltTopics, Filter, HeaderFilter, RecordId, Search, TimeBound};
use crate::fleet::{RouteAudit, local_operator};
use crate::kafka::{Cluster, Settings};
use crate::letter::LetterState;
use crate::record::{Class, is_topic_name};
use crate::registry::Registry;

#[derive(clap::Args)]
#[command(next_help_heading = "Where the dead letters are")]
pub struct ScopeOptions {
    /// Only this route's; the default is every route of the config
    #[arg(long, value_name = "NAME", conflicts_with = "topic")]
    route: Option<String>,
    /// All on this topic, whichever system wrote them
    #[arg(long, value_name = "TOPIC", value_parser = topic_name)]
    topic: Option<String>,
    /// The cluster, in place of a config
    #[arg(long, value_name = "HOST:PORT", requires = "topic")]
    brokers: Option<String>,
    /// A librdkafka property for --brokers or --command-config; it may be repeated
    #[arg(short = 'X', value_name = "PROPERTY=VALUE", requires = "topic")]
    properties: Vec<String>,
    /// Where the states of --topic's dead letters are kept [default: the config's, or TOPIC.audit]
    #[arg(long, value_name = "TOPIC", requires = "topic", value_parser = topic_name)]
    audit_topic: Option<String>,
    /// Show and match what the route's `mask` hides; the reason goes into the audit
    #[arg(long, value_name = "REASON", value_parser = parse_reason)]
    pub reveal: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which dead letters")]
pub struct SelectionOptions {
    /// As topic:partition:offset; it may be repeated
    #[arg(long, value_name = "ID", value_parser = record_id)]
    id: Vec<RecordId>,
    /// The source record, as logs name it: topic:partition:offset; it may be repeated
    #[arg(long, value_name = "ID", value_parser = record_id)]
    origin: Vec<RecordId>,
    /// The class of the failure; it may be repeated
    #[arg(long, ignore_case = true, value_parser = Class::ALL.map(Class::name))]
    class: Vec<String>,
    /// Exactly this error type; it may be repeated
    #[arg(long, value_name = "TYPE")]
    error_type: Vec<String>,
    /// A part of the failure's message, or of its cluster as `stats` shows it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
    /// Exactly this key; it may be repeated
    #[arg(long, allow_hyphen_values = true)]
    key: Vec<String>,
    /// A W3C or B3 trace id, or the value of a header in `tracing.headers`
    #[arg(long, value_name = "ID")]
    trace_id: Option<String>,
    /// A header with exactly this value; it may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<HeaderFilter>,
    /// A jq expression that is true of the value, such as '.member == 7'
    #[arg(long = "where", value_name = "JQ")]
    condition: Option<String>,
    /// A key, a trace id, the value of any header, a dead letter's id, an origin or a batch
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Option<Search>,
    /// Exactly this cluster, by its `id` in `stats --json`
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Those that have come back from this batch
    #[arg(long, value_name = "BATCH")]
    redriven_by: Option<String>,
    /// The consumer group that failed
    #[arg(long)]
    group: Option<String>,
    /// The start of the processor's or the classifier's digest
    #[arg(long, value_name = "DIGEST")]
    plugin: Option<String>,
    /// A time such as 2026-03-01T14:00, in UTC unless it has an offset; or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<TimeBound>,
    /// The end of the range, exclusive, written like --since
    #[arg(long, value_name = "TIME")]
    until: Option<TimeBound>,
    /// [default: open; for `audit` and `archive`, all]
    #[arg(long, ignore_case = true)]
    state: Option<StateFlag>,
    /// At most this many; an action takes the lowest offsets of the source
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Read them from this folder of `nixie dlt archive`, and not from their topics
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum StateFlag {
    Open,
    Uncertain,
    Redriven,
    Discarded,
    Quarantined,
    Skipped,
    All,
}

pub fn topic_name(text: &str) -> Result<String, &'static str> {
    is_topic_name(text).then(|| text.into()).ok_or("a topic's name has only letters, digits, `.`, `_` and `-`")
}

pub fn record_id(text: &str) -> Result<RecordId, String> {
    text.parse().map_err(|error| format!("{error}, as `nixie dlt list` shows it"))
}

fn all_routes(config: &Config) -> Vec<Arc<Route>> {
    config.routes.values().cloned().map(Arc::new).collect()
}

impl ScopeOptions {
    pub fn open(&self, config: &Path) -> Result<DltContext> {
        self.open_for(config, None)
    }

    /// A reveal is audited before anything is read. `id` is the one dead letter that will be shown.
    pub fn open_for(&self, config: &Path, id: Option<&RecordId>) -> Result<DltContext> {
        let mut context = self.open_with_config(config)?.0.with_progress(ProgressBars);
        if let Some(reason) = &self.reveal {
            for route in context.topics.masking_routes() {
                RouteAudit::new(&context.cluster, route).record_reveal(&local_operator(), reason, id)?;
            }
            context.reveals = true;
        }
        Ok(context)
    }

    /// `--brokers` reads no config.
    pub fn open_with_config(&self, config: &Path) -> Result<(DltContext, Option<Config>)> {
        let (context, config) = self.locate(config)?;
        let registry = Registry::new(config.as_ref().and_then(|config| config.registry.as_ref()))?;
        Ok((context.with_registry(&registry), config))
    }

    fn locate(&self, config: &Path) -> Result<(DltContext, Option<Config>)> {
        let Some(topic) = &self.topic else {
            let (config, settings) = load(config)?;
            let routes = match &self.route {
                Some(name) => vec![choose_route(&config, Some(name))?],
                None => config.routes.values().collect(),
            };
            let routes = Vec::from_iter(routes.into_iter().cloned().map(Arc::new));
            let cluster = Arc::new(Cluster::new(settings)?);
            return Ok((
                DltContext::new(&cluster, DltTopics::of_routes(&routes).among(all_routes(&config)), &config.tracing),
                Some(config),
            ));
        };
        let (config, settings) = match &self.brokers {
            Some(brokers) => (None, self.settings(brokers).map_err(Misconfigured)?),
            None if COMMAND_CONFIG.get().is_some() && !(config.exists() && self.properties.is_empty()) => {
                (None, self.settings("").map_err(Misconfigured)?)
            }
            None if !self.properties.is_empty() => {
                return Err(Misconfigured(anyhow!("-X is for --brokers or --command-config; add one of them")).into());
            }
            None => load(config).map(|it| (Some(it.0), it.1)).context("--topic needs --brokers or a config")?,
        };
        let configured = config
            .iter()
            .flat_map(|it| it.routes.values())
            .find_map(|it| Some(it.audit_topic(it.source_parked_on(topic)?)));
        let audit_topic = self.audit_topic.clone().or(configured).unwrap_or_else(|| format!("{topic}.audit"));
        let tracing = config.as_ref().map_or_else(Tracing::default, |config| config.tracing.clone());
        let cluster = Arc::new(Cluster::new(settings)?);
        let topics =
            DltTopics::of_topic(topic, &audit_topic).among(config.as_ref().map(all_routes).unwrap_or_default());
        Ok((DltContext::new(&cluster, topics, &tracing), config))
    }

    /// `-X` is not parsed by clap, whose error would repeat a secret.
    fn settings(&self, brokers: &str) -> Result<Settings> {
        let pairs =
            self.properties.iter().map(|text| text.split_once('=').map(|(name, value)| (name.into(), value.into())));
        let properties =
            pairs.collect::<Option<_>>().ok_or_else(|| anyhow!("-X lacks its `=`; write -X PROPERTY=VALUE"))?;
        let kafka = Kafka { brokers: brokers.into(), create_topics: false, properties, properties_file: None };
        Settings::new(&kafka.with_properties_file(Path::new(""))?)
    }
}

impl SelectionOptions {
    pub fn open(&self, config: &Path) -> Result<DltContext> {
        Ok(self.scope.open(config)?.with_archive(self.archive.as_deref()))
    }

    /// This is for a command that has no use for an archive.
    pub fn open_topics(&self, config: &Path) -> Result<DltContext> {
        ensure!(self.archive.is_none(), Misconfigured(anyhow!("this command reads only Kafka; drop --archive")));
        self.scope.open(config)
    }

    pub fn filter(&self, default_state: Option<LetterState>) -> Result<Filter> {
        let condition = self.condition.as_deref().map(|text| Condition::new(text, EnvAccess::Inherited)).transpose();
        let condition = condition.map_err(|error| Misconfigured(anyhow!("--where: {error}")))?;
        let state = self.state.map_or(default_state, |wanted| match wanted {
            StateFlag::Open => Some(LetterState::Open),
            StateFlag::Uncertain => Some(LetterState::Uncertain),
            StateFlag::Redriven => Some(LetterState::Redriven),
            StateFlag::Discarded => Some(LetterState::Discarded),
            StateFlag::Quarantined => Some(LetterState::Quarantined),
            StateFlag::Skipped => Some(LetterState::Skipped),
            StateFlag::All => None,
        });
        Ok(Filter {
            ids: self.id.iter().cloned().collect(),
            classes: self.class.iter().map(|class| class.to_ascii_lowercase()).collect(),
            error_types: self.error_type.clone(),
            origins: self.origin.iter().cloned().collect(),
            message: self.message.clone(),
            keys: self.key.clone(),
            trace_id: self.trace_id.clone(),
            group: self.group.clone(),
            plugin: self.plugin.clone(),
            since: self.since,
            until: self.until,
            now: now(),
            state,
            limit: self.limit,
            headers: self.header.clone(),
            condition: condition.map(Arc::new),
            search: self.search.clone(),
            cluster: self.cluster.clone(),
            redriven_by: self.redriven_by.clone(),
            ..Filter::default()
        })
    }
}
