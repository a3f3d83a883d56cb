//! `nixie plugin backtest`. It writes and commits nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::expected_changes::{ExpectedChanges, NOT_COMPARED, PROCESSED};
use super::offline_runner::{self, OfflineRunner};
use crate::cli::dlt::ProgressBars;
use crate::cli::output::{counted, error_text, excerpt, print, print_json, short_label, table};
use crate::cli::{Misconfigured, choose_route, load};
use crate::delivery::Policy;
use crate::dlt::{DltContext, DltTopics, Filter, Matcher, OriginalFetcher, Scanner};
use crate::kafka::Cluster;
use crate::letter::RestoredFailure;
use crate::masking::Masker;
use crate::record::{Failure, Origin, Role};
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
    /// Fail on any change that no line of this file allows, such as {"old": "rejected", "new": "harmless"}
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct BacktestRow {
    old: String,
    new: String,
    /// It is `None` if the plugin needed HTTP, which is denied.
    changed: Option<bool>,
    /// This says what the route would do with the new result.
    then: String,
    letters: usize,
    /// With `--expect`, this many of them were not expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    unexpected: Option<usize>,
    examples: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    id: String,
    error_type: String,
    message: String,
}

struct BacktestResults {
    /// The rows are keyed by the old result and the new one.
    rows: BTreeMap<(String, String), BacktestRow>,
    expected: Option<ExpectedChanges>,
    /// This counts the dead letters by what `--expect` finds wrong with them.
    problems: BTreeMap<String, usize>,
}

pub async fn backtest(config: &Path, options: Options) -> Result<()> {
    let expected = options.expect.as_deref().map(ExpectedChanges::read).transpose().map_err(Misconfigured)?;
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
    let mut results = BacktestResults { rows: BTreeMap::new(), expected, problems: BTreeMap::new() };
    while let Some((id, letter)) = letters.recv().await {
        let masker = route.mask().map(|mask| Masker::new(mask, &runtime.registry, &[&letter.record.content]));
        results.replay(&runner, &policy, &id, letter, masker).await?;
    }
    let unreadable = reading.await??;

    let BacktestResults { rows, expected, mut problems } = results;
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| (row.changed != Some(true), row.changed, Reverse(row.letters)));
    if options.json { rows.iter().try_for_each(print_json) } else { print_table(&runner.label, &rows) }?;

    let Some(expected @ ExpectedChanges { file, .. }) = &expected else { return Ok(()) };
    if unreadable > 0 && !expected.allows_not_compared() {
        problems.insert(format!("{} (the record cannot be read)", json!({ "new": NOT_COMPARED })), unreadable);
    }
    let lines = problems.iter().map(|(problem, count)| format!("\n  {count} × {problem}"));
    ensure!(
        problems.is_empty(),
        "not as expected for {}; fix the plugin, or add each change that you mean to {file}{}",
        counted(problems.values().sum(), "dead letter"),
        String::from_iter(lines)
    );
    Ok(())
}

/// Reads the dead letters of every state among the `last` records of each partition. Returns how many have lost their record.
fn read(context: &DltContext, last: i64, letters: &mpsc::Sender<(Origin, RestoredFailure)>) -> Result<usize> {
    let mut scanner = Scanner::new(context);
    scanner.catch_up()?;
    let mut bounds = scanner.bounds()?;
    let mut originals = OriginalFetcher::new(context);
    let all = Filter::default();
    let older = bounds.keep_last(last);
    let mut foreign = 0;
    let mut unreadable = 0;
    let mut matcher = Matcher::new(&all);
    let _ = scanner.scan(&bounds, |letter| {
        if matcher.accept(letter)? {
            match originals.fetch(letter)?.map(|original| letter.metadata.restore(original)) {
                Ok(Some(restored)) => drop(letters.blocking_send((letter.at.clone(), restored))),
                Ok(None) => foreign += 1,
                Err(cause) => {
                    unreadable += 1;
                    tracing::warn!(letter = %letter.at, cause, "dead letter passed over");
                }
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
    Ok(unreadable)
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
        let record = Arc::new(record);
        let offline_requests = runner.offline_requests();
        let mut new = runner.run(&record, attempts, failure).await?.err();
        let mut is_compared = runner.offline_requests() == offline_requests;
        if !is_compared {
            // What the classifier would make of the original failure can still be told, and a change there counts.
            let offline_requests = runner.offline_requests();
            new = runner.run(&record, attempts, Some(old.failure.clone())).await?.err();
            new = new.filter(|new| {
                runner.offline_requests() == offline_requests && new.describe_verdict() != old.describe_verdict()
            });
            is_compared = new.is_some();
        }
        let unclassified = if is_compared { PROCESSED } else { NOT_COMPARED };
        let mut key = (old.describe_verdict(), new.as_ref().map_or(unclassified.into(), |new| new.describe_verdict()));
        let changed = is_compared.then_some(key.0 != key.1);
        let classifier_failure = new.as_ref().and_then(|new| new.classifier_failure.as_ref());
        let is_unexpected = self.check(&key, &old.failure.error_type, classifier_failure);
        if self.rows.len() >= MAX_DETAILED_ROWS && !self.rows.contains_key(&key) {
            let new = new.as_ref().map_or(unclassified, |new| new.class().name());
            let rest = if changed == Some(true) { " … (changed)" } else { " …" };
            key = (format!("{} …", old.class().name()), format!("{new}{rest}"));
        }
        let empty = BacktestRow {
            old: key.0.clone(),
            new: key.1.clone(),
            changed,
            then: new.as_ref().map(|new| policy.describe_steps(new)).unwrap_or_default(),
            letters: 0,
            unexpected: self.expected.as_ref().map(|_| 0),
            examples: Vec::new(),
        };
        let row = self.rows.entry(key).or_insert(empty);
        row.letters += 1;
        row.unexpected = row.unexpected.map(|count| count + usize::from(is_unexpected));
        if row.examples.len() < EXAMPLES {
            let failure = new.map_or(old.failure, |new| new.classifier_failure.unwrap_or(new.failure));
            let message = masker.map(|masker| masker.message(&failure.message)).unwrap_or(failure.message);
            row.examples.push(Example { id: id.to_string(), error_type: failure.error_type, message });
        }
        Ok(())
    }

    /// Counts the result if `--expect` does not allow it, and returns whether it has.
    fn check(&mut self, (old, new): &(String, String), error_type: &str, classifier_failure: Option<&Failure>) -> bool {
        let Some(expected) = &self.expected else { return false };
        let problem = match classifier_failure {
            // The hint decides then, which may look like no change.
            Some(failure) => format!("the classifier failed with {}", failure.error_type),
            None if old == new || expected.allow(old, new, error_type) => return false,
            None => json!({ "old": old, "new": new, "error_type": error_type }).to_string(),
        };
        let has_room = self.problems.len() < MAX_DETAILED_ROWS || self.problems.contains_key(&problem);
        *self.problems.entry(if has_room { problem } else { "other changes".into() }).or_default() += 1;
        true
    }
}

fn print_table(label: &str, rows: &[BacktestRow]) -> Result<()> {
    let all: usize = rows.iter().map(|row| row.letters).sum();
    if all == 0 {
        return print("The route has no dead letters to replay.");
    }
    let count = |changed| rows.iter().filter(|row| row.changed == changed).map(|row| row.letters).sum::<usize>();
    let not_compared = count(None);
    if not_compared < all {
        let compared = counted(all - not_compared, "dead letter");
        print(format_args!("{} would route {} of {compared} differently.", short_label(label), count(Some(true))))?;
    }
    if not_compared > 0 {
        let letters = counted(not_compared, "dead letter");
        print(format_args!("Not compared: {letters}, for which it calls a service. --allow-http lets it."))?;
    }
    print("")?;
    let example =
        |it: &Example| format!("{} {}", it.id, excerpt(&error_text(&it.error_type, &it.message), MESSAGE_CHARS));
    let cells = |row: &BacktestRow| {
        let examples = row.examples.iter().take(if row.changed == Some(true) { EXAMPLES } else { 1 }).map(example);
        let new = if row.changed == Some(false) { "the same" } else { &row.new };
        [row.old.clone(), new.into(), row.then.clone(), row.letters.to_string(), Vec::from_iter(examples).join("\n")]
    };
    print(table(["OLD", "NEW", "THEN", "LETTERS", "FOR EXAMPLE"], rows.iter().map(cells)))
}
