//! `nixie plugin backtest`. It writes and commits nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use tokio::sync::mpsc;

use super::offline_runner::{self, OfflineRunner};
use crate::cli::dlt::ProgressBars;
use crate::cli::output::{counted, excerpt, print, print_json, short_label, table};
use crate::cli::{choose_route, load};
use crate::delivery::Policy;
use crate::dlt::{DltContext, DltTopics, Filter, Matcher, OriginalFetcher, Scanner};
use crate::kafka::Cluster;
use crate::letter::RestoredFailure;
use crate::masking::Masker;
use crate::record::{Origin, Role};
use crate::registry::Registry;

const EXAMPLES: usize = 3;
const MESSAGE_CHARS: usize = 60;
/// A plugin may give each dead letter a wait of its own. Beyond this, rows tell only the class.
const MAX_DETAILED_ROWS: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runner: offline_runner::Options,
    /// Whose dead letters; not needed if the config has one route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// How many of the newest records to read, on each partition that takes dead letters
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(i64).range(1..=10_000_000))]
    limit: i64,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct BacktestRow {
    old: String,
    new: String,
    changed: bool,
    /// This says what the route would do after the new ruling.
    then: String,
    letters: usize,
    examples: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    id: String,
    error_type: String,
    message: String,
}

/// The rows are keyed by the old ruling and the new one.
#[derive(Default)]
struct BacktestResults(BTreeMap<(String, String), BacktestRow>);

pub async fn backtest(config: &Path, options: Options) -> Result<()> {
    let (config, settings) = load(config)?;
    let route = Arc::new(choose_route(&config, options.route.as_deref())?.clone());
    let runtime = super::runtime(Registry::new(config.registry.as_ref())?)?;
    let mut runner = OfflineRunner::start(&runtime, &route, &options.runner).await?;
    let cluster = Arc::new(Cluster::new(settings)?);
    if !runner.has(Role::Classifier) {
        runner.fill_role(Role::Classifier, super::live_plugins(&runtime, &cluster, &route).await?.classifier.live());
    }

    let policy = route.policy();
    let (sender, mut letters) = mpsc::channel(16);
    let context = DltContext::new(&cluster, DltTopics::of_routes(std::slice::from_ref(&route)), &config.tracing)
        .with_progress(ProgressBars);
    let reading = tokio::task::spawn_blocking(move || read(&context, options.limit, &sender));
    let mut results = BacktestResults::default();
    while let Some((id, letter)) = letters.recv().await {
        let masker = route.mask().map(|mask| Masker::new(mask, &runtime.registry, &[&letter.record.content]));
        results.replay(&runner, &policy, &id, letter, masker).await?;
    }
    reading.await??;

    let mut rows = Vec::from_iter(results.0.into_values());
    rows.sort_by_key(|row| (!row.changed, Reverse(row.letters)));
    if options.json { rows.iter().try_for_each(print_json) } else { print_table(&runner.label, &rows) }
}

/// Reads the dead letters of every state among the `last` records of each partition.
fn read(context: &DltContext, last: i64, letters: &mpsc::Sender<(Origin, RestoredFailure)>) -> Result<()> {
    let mut scanner = Scanner::new(context);
    scanner.catch_up()?;
    let mut bounds = scanner.bounds()?;
    let mut originals = OriginalFetcher::new(context);
    let all = Filter::default();
    let older = bounds.keep_last(last);
    let mut foreign = 0;
    let mut matcher = Matcher::new(&all);
    let _ = scanner.scan(&bounds, |letter| {
        if matcher.accept(letter)? {
            match originals.fetch(letter)?.map(|original| letter.metadata.restore(original)) {
                Ok(Some(restored)) => drop(letters.blocking_send((letter.at.clone(), restored))),
                Ok(None) => foreign += 1,
                Err(cause) => tracing::warn!(letter = %letter.at, cause, "dead letter passed over"),
            }
        }
        Ok(matcher.flow())
    })?;
    if older > 0 {
        tracing::warn!(records = older, "older records were not read; raise --limit to take them in");
    }
    if foreign > 0 {
        tracing::warn!(records = foreign, "records that are no dead letters of nixie's were passed over");
    }
    Ok(())
}

impl BacktestResults {
    async fn replay(
        &mut self,
        runner: &OfflineRunner,
        policy: &Policy,
        id: &Origin,
        letter: RestoredFailure,
        masker: Option<Masker<'_>>,
    ) -> Result<()> {
        let RestoredFailure { record, attempts, classified: old } = letter;
        let failure = (!runner.has(Role::Processor)).then(|| old.failure.clone());
        let new = runner.run(&Arc::new(record), attempts, failure).await?.err();
        let changed = new.as_ref().is_none_or(|new| new.describe_verdict() != old.describe_verdict());
        let mut key = (old.describe_verdict(), new.as_ref().map_or("processed".into(), |new| new.describe_verdict()));
        if self.0.len() >= MAX_DETAILED_ROWS && !self.0.contains_key(&key) {
            let new = new.as_ref().map_or("processed", |new| new.class().name());
            key =
                (format!("{} …", old.class().name()), format!("{new}{}", if changed { " … (changed)" } else { " …" }));
        }
        let then = new.as_ref().map(|new| policy.describe_steps(new)).unwrap_or_default();
        let empty =
            BacktestRow { old: key.0.clone(), new: key.1.clone(), changed, then, letters: 0, examples: Vec::new() };
        let row = self.0.entry(key).or_insert(empty);
        row.letters += 1;
        if row.examples.len() < EXAMPLES {
            let failure = new.map_or(old.failure, |new| new.classifier_failure.unwrap_or(new.failure));
            let message = masker.map(|masker| masker.message(&failure.message)).unwrap_or(failure.message);
            row.examples.push(Example { id: id.to_string(), error_type: failure.error_type, message });
        }
        Ok(())
    }
}

fn print_table(label: &str, rows: &[BacktestRow]) -> Result<()> {
    let all: usize = rows.iter().map(|row| row.letters).sum();
    if all == 0 {
        return print("The route has no dead letters to replay.");
    }
    let changed: usize = rows.iter().filter(|row| row.changed).map(|row| row.letters).sum();
    print(format_args!(
        "{} would route {changed} of {} differently.\n",
        short_label(label),
        counted(all, "dead letter")
    ))?;
    let example =
        |it: &Example| format!("{} {}", it.id, excerpt(&format!("{}: {}", it.error_type, it.message), MESSAGE_CHARS));
    let cells = |row: &BacktestRow| {
        let examples = row.examples.iter().take(if row.changed { EXAMPLES } else { 1 }).map(example);
        let new = if row.changed { &row.new } else { "the same" };
        [row.old.clone(), new.into(), row.then.clone(), row.letters.to_string(), Vec::from_iter(examples).join("\n")]
    };
    print(table(["OLD", "NEW", "THEN", "LETTERS", "FOR EXAMPLE"], rows.iter().map(cells)))
}
