//! `nixie plugin try`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::cases::{self, TestCase};
use super::offline_runner::{self, OfflineRunner};
use super::results::{self, Expectation};
use crate::cli::lines::Lines;
use crate::cli::output::{counted, error_text, excerpt, print, print_json, table};
use crate::cli::{Misconfigured, choose_route, load};
use crate::config::Route;
use crate::record::{ClassifiedFailure, Failure, Output, Role};
use crate::registry::Registry;
use crate::releases::ConfiguredPlugins;

const MESSAGE_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runner: offline_runner::Options,
    /// JSON Lines, such as {"value": "…", "failure": {"error_type": "http.409"}}; the default is standard input
    #[arg(default_value = "-", hide_default_value = true)]
    cases: PathBuf,
    /// Take each line as a record's value
    #[arg(long)]
    raw: bool,
    /// Take the limits, settings, outputs, rules and other plugin of this route; without it no config is read
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Fail unless each result has the fields on its line of this file
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Print each result as a line of JSON, which --expect can read
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, options: Options) -> Result<()> {
    let config = options.route.as_ref().map(|_| load(config)).transpose()?.map(|(config, _)| config);
    let route = Arc::new(match &config {
        Some(config) => choose_route(config, options.route.as_deref())?.clone(),
        None => Route::stand_in(),
    });
    let registry = Registry::new(config.as_ref().and_then(|config| config.registry.as_ref()))?;
    let (cases, expectations) = read(&options, &route).map_err(Misconfigured)?;
    let runner = prepare(&options, &route, &registry, &cases).await?;

    let mut rows = Vec::new();
    let mut notes = Vec::new();
    let mut failed = 0;
    for (index, TestCase { line, record, attempt, failure }) in cases.iter().enumerate() {
        let result = runner.run(record, *attempt, failure.clone()).await?;
        let json = results::to_json(index + 1, record, &result, &route, &registry);
        let problems = match &expectations {
            Some(expectations) => results::differences(&expectations[index], &json),
            None => {
                result.as_ref().err().and_then(|classified| fault(classified, failure.is_some())).into_iter().collect()
            }
        };
        failed += usize::from(!problems.is_empty());
        notes.extend(problems.iter().map(|problem| format!("\n  case {}, on line {line}: {problem}", index + 1)));
        if options.json {
            print_json(&json)?;
        } else {
            rows.push(row(index + 1, &result, &route));
        }
    }
    if !options.json {
        print(table(["CASE", "RESULT", "THEN", "DETAIL"], rows))?;
    }
    let all = counted(cases.len(), "case");
    let notes = notes.concat();
    match (failed, expectations) {
        (0, Some(_)) if !options.json => print(format_args!("\nAs expected in {all}."))?,
        (0, _) => {}
        (_, Some(_)) => bail!("not as expected in {failed} of {all}{notes}"),
        (_, None) => bail!("the plugin trapped or hit a limit in {failed} of {all}{notes}"),
    }
    Ok(())
}

fn read(options: &Options, route: &Route) -> Result<(Vec<TestCase>, Option<Vec<Expectation>>)> {
    let is_typed = options.cases == Path::new("-") && std::io::stdin().is_terminal();
    ensure!(!is_typed, "there are no cases; name a file of them, or pipe them in");
    let cases = cases::parse(&Lines::read(&options.cases, cases::MAX_BYTES)?, options.raw, &route.topics[0])?;
    let expectations =
        options.expect.as_ref().map(|path| results::expectations(&Lines::read(path, cases::MAX_BYTES)?, cases.len()));
    Ok((cases, expectations.transpose()?))
}

/// Starts a runner that has a plugin for every role that the cases need.
async fn prepare(
    options: &Options,
    route: &Arc<Route>,
    registry: &Registry,
    cases: &[TestCase],
) -> Result<OfflineRunner> {
    let runtime = super::runtime(registry.clone())?;
    let mut runner = OfflineRunner::start(&runtime, route, &options.runner).await?;
    let first_for = |role| cases.iter().find(|case| case.failure.is_some() == (role == Role::Classifier));
    for role in Role::ALL {
        // Any attempt may fail, and then needs the classifier.
        let is_wanted = role == Role::Classifier || first_for(role).is_some();
        if is_wanted && !runner.has(role) && options.route.is_some() {
            runner.fill_role(role, ConfiguredPlugins::load(&runtime, route).await.map_err(Misconfigured)?.plugin(role));
        }
        if let Some(TestCase { line, .. }) = first_for(role).filter(|_| !runner.has(role)) {
            let problem = match role {
                Role::Processor => "has no `failure`, and the plugin is no processor; add one, or name a --route",
                Role::Classifier => "has a `failure`, and there is no classifier to judge it; leave it out",
            };
            return Err(Misconfigured(anyhow::anyhow!("the case on line {line} {problem}")).into());
        }
    }
    Ok(runner)
}

/// Describes the plugin's trap or exceeded limit, if any. A failure that the case gives is not the plugin's.
fn fault(ClassifiedFailure { failure, classifier_failure, .. }: &ClassifiedFailure, was_given: bool) -> Option<String> {
    let describe = |failure: &Failure| {
        let backtrace = failure.backtrace.iter().flat_map(|text| text.lines()).map(|line| format!("\n    {line}"));
        format!("{}: {}{}", failure.error_type, failure.message, String::from_iter(backtrace))
    };
    let of_classifier = classifier_failure.as_ref().map(|own| format!("the classifier failed with {}", describe(own)));
    (failure.is_fault() && !was_given).then(|| describe(failure)).or(of_classifier)
}

fn row(case: usize, result: &Result<Vec<Output>, Box<ClassifiedFailure>>, route: &Route) -> [String; 4] {
    match result {
        Ok(outputs) => {
            let sent = Vec::from_iter(outputs.iter().map(|output| format!("sends to {}", output.topic))).join(", ");
            [case.to_string(), "processed".into(), String::new(), excerpt(&sent, MESSAGE_CHARS)]
        }
        Err(classified) => {
            let failure = error_text(&classified.failure.error_type, &classified.failure.message);
            [
                case.to_string(),
                classified.describe_verdict(),
                route.policy().describe_steps(classified),
                excerpt(&failure, MESSAGE_CHARS),
            ]
        }
    }
}
