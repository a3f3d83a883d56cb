//! `nixie plugin`: from a new project to a release on every instance.

mod backtest;
mod build;
mod cases;
mod deploy;
mod expected_changes;
mod inspect;
mod list;
mod new;
mod offline_runner;
mod results;
mod templates;
mod try_cases;
mod update;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Misconfigured;
use crate::config::{PluginSettings, Route, Tracing};
use crate::fleet;
use crate::kafka::Cluster;
use crate::plugin::{Component, ComponentSource, Plugins, Runtime};
use crate::registry::Registry;
use crate::releases::{ConfiguredPlugins, PluginOverrides, ReleaseManager, StartedComponent};
use crate::telemetry::Telemetry;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a project with a working plugin and its tests
    New(new::Options),
    /// Replace a project's copy of the SDK with that of this nixie
    Update(update::Options),
    /// Build a project into a component, with its language's own tools
    Build(build::Options),
    /// Show a component's digest, exports, imports and the grants that it needs
    Inspect(inspect::Options),
    /// Run a component on records and failures from a file, with no Kafka
    Try(try_cases::Options),
    /// Replay a route's dead letters through a component, and show what it would route differently
    Backtest(backtest::Options),
    /// Release a component to every instance of a route
    Deploy(deploy::DeployOptions),
    /// Make the shadow or the canary live
    Promote(deploy::PromoteOptions),
    /// Withdraw the newest release, so that the version before it serves
    Rollback(deploy::RollbackOptions),
    /// List the releases of each route
    List(list::Options),
}

impl Command {
    pub async fn run(self, config: &Path) -> Result<ExitCode> {
        match self {
            Self::New(options) => new::new(&options)?,
            Self::Update(options) => update::update(&options)?,
            Self::Build(options) => build::build(&options)?,
            Self::Inspect(options) => return inspect::inspect(&options),
            Self::Try(options) => try_cases::run(config, options).await?,
            Self::Backtest(options) => backtest::backtest(config, options).await?,
            Self::Deploy(options) => deploy::deploy(config, options).await?,
            Self::Promote(options) => deploy::promote(config, options).await?,
            Self::Rollback(options) => deploy::rollback(config, options).await?,
            Self::List(options) => list::list(super::load(config)?, options).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A component that a command names, in place of the configured one.
#[derive(clap::Args)]
struct Candidate {
    /// A .wasm component, or builtin:NAME
    file: String,
    /// Its settings, as a JSON object; the default is those of the route's config
    #[arg(long, value_name = "JSON")]
    settings: Option<String>,
}

impl Candidate {
    fn read(&self) -> Result<ComponentSource, Misconfigured> {
        ComponentSource::read(&self.file).with_context(|| self.file.clone()).map_err(Misconfigured)
    }

    /// clap does not parse the settings, since its error would repeat them, secrets included.
    fn settings(&self) -> Result<Option<PluginSettings>, Misconfigured> {
        let parse = |text: &String| match serde_json::from_str(text) {
            Ok(serde_json::Value::Object(settings)) => Ok(settings),
            Ok(_) => Err(anyhow::anyhow!("it is no object")),
            Err(error) => Err(error.into()),
        };
        let problem =
            |error| anyhow::anyhow!(r#"--settings: {error}; write a JSON object, like '{{"output": "valid"}}'"#);
        self.settings.as_ref().map(parse).transpose().map_err(problem).map_err(Misconfigured)
    }

    /// This blocks while the component compiles.
    async fn start(
        &self,
        runtime: &Runtime,
        route: &Arc<Route>,
        source: &ComponentSource,
        overrides: &PluginOverrides,
    ) -> Result<StartedComponent, Misconfigured> {
        let start =
            async { StartedComponent::new(runtime, route, Component::compile(runtime, source)?, overrides).await };
        let advise = |error: anyhow::Error| match format!("{error:#}") {
            cause if self.settings.is_none() && cause.ends_with("`settings`") => {
                anyhow::anyhow!("{cause} in the route's config, or give it others with --settings")
            }
            _ => error,
        };
        start.await.map_err(advise).with_context(|| self.file.clone()).map_err(Misconfigured)
    }
}

/// This runtime exports no telemetry, so that a dry run leaves no trace.
pub fn runtime(registry: Registry) -> Result<Arc<Runtime>> {
    Runtime::new(&Telemetry::silent(&Tracing::default()).map_err(Misconfigured)?, registry)
}

pub async fn live_plugins(runtime: &Arc<Runtime>, cluster: &Arc<Cluster>, route: &Route) -> Result<Arc<Plugins>> {
    let configured = ConfiguredPlugins::load(runtime, route).await.map_err(Misconfigured)?;
    let control = fleet::connect(cluster, &[route]).await?.into_values().flatten().next();
    ReleaseManager::live_plugins(runtime, configured, control.map(Arc::new)).await
}
