//! `nixie check`. It changes nothing.

use std::process::ExitCode;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};

use super::{Misconfigured, print, print_json};
use crate::config::Config;
use crate::kafka::{Cluster, Settings};
use crate::plugin::Runtime;
use crate::registry::Registry;
use crate::releases::ConfiguredRoutes;
use crate::setup::{self, ClusterSnapshot, Severity};
use crate::telemetry::Telemetry;

#[derive(clap::Args)]
pub struct Options {
    /// Print each finding as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn check((config, settings): (Config, Settings), options: Options) -> Result<ExitCode> {
    let registry = Registry::new(config.registry.as_ref())?;
    let runtime = Runtime::new(&Telemetry::silent(&config.tracing).map_err(Misconfigured)?, registry)?;
    // It is drawn only on a terminal.
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.set_message("Compiling the plugins, which is slow only the first time");
    let routes = ConfiguredRoutes::load(&runtime, &config).await.map_err(Misconfigured)?;
    drop(spinner);
    let cluster = Cluster::new(settings)?;
    let snapshot = ClusterSnapshot::take(&cluster, &config).await?;

    let mut findings = setup::of_config(&config);
    findings.extend(setup::of_sign_in(&routes).await);
    findings.extend(setup::of_registry(&runtime.registry).await);
    findings.extend(setup::of_cluster(&cluster, &config, &snapshot, config.kafka.create_topics));
    findings.extend(setup::of_creation(&cluster, &config, &snapshot)?);
    findings.extend(setup::of_groups(&cluster, &config, &snapshot)?);
    findings.sort_by_key(|finding| finding.severity);
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();

    if options.json {
        findings.iter().try_for_each(print_json)?;
    } else {
        for finding in &findings {
            print(format_args!("{}: {finding}", ["error", "warning", "note"][finding.severity as usize]))?;
        }
        let routes = config.routes.len();
        let errors = count(Severity::Error);
        let warnings = count(Severity::Warning);
        print(format_args!("routes checked: {routes}, errors: {errors}, warnings: {warnings}"))?;
    }
    Ok(if count(Severity::Error) == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
