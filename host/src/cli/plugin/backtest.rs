//! `nixie plugin backtest`. It writes and commits nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use tokio::sync::{mpsc, watch};

use super::rehearsal::{self, Rehearsal};
use crate::cli::output::{counted, excerpt, print, print_json, short_label, table};
use crate::cli::{Misconfigured, choose_route, load};
use crate::config::Route;
use crate::delivery::Policy;
use crate::desk::{self, PassedOver};
use crate::fleet;
use crate::kafka::Cluster;
use crate::letter::Opened;
use crate::plugin::{Plugin, Runtime};
use crate::record::{Origin, Role};
use crate::route::{Configured, Keeper};

const EXAMPLES: usize = 3;
const MESSAGE_CHARS: usize = 60;
/// A plugin may give each letter a wait of its own. Beyond this, rows tell only the class.
const MAX_DETAILED_ROWS: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    rehearsal: rehearsal::Options,
    /// Whose letters; not needed if the config has one route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// How many of the newest records to read, on each partition that takes letters
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(i64).range(1..=10_000_000))]
    limit: i64,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    old: String,
    new: String,
    changed: bool,
    /// Where the new ruling leads.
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

/// By the old ruling and the new.
#[derive(Default)]
struct Tally(BTreeMap<(String, String), Row>);

pub async fn backtest(config: &Path, options: Options) -> Result<()> {
    let (config, settings) = load(config)?;
    let route = Arc::new(choose_route(&config, options.route.as_deref())?.clone());
    let runtime = super::runtime()?;
    let mut rehearsal = Rehearsal::start(&runtime, &route, &options.rehearsal).await?;
    let cluster = Arc::new(Cluster::new(settings)?);
    if !rehearsal.has(Role::Classifier) {
        rehearsal.cast(Role::Classifier, live_classifier(&runtime, &cluster, &route).await?.as_ref());
    }

    let (policy, (sender, mut letters)) = (route.policy(), mpsc::channel(16));
    let scan = tokio::task::spawn_blocking(move || {
        desk::letters(&cluster, &route, options.limit, |id, letter| drop(sender.blocking_send((id, letter))))
    });
    let mut tally = Tally::default();
    while let Some((id, letter)) = letters.recv().await {
        match letter {
            Ok(letter) => tally.replay(&rehearsal, &policy, &id, letter).await,
            Err(error) => tracing::warn!(letter = %id, cause = format!("{error:#}"), "letter passed over"),
        }
    }
    let PassedOver { older, foreign } = scan.await??;
    if older > 0 {
        tracing::warn!(records = older, "older records were not read; raise --limit to take them in");
    }
    if foreign > 0 {
        tracing::warn!(records = foreign, "records that are no letters of nixie's were passed over");
    }

    let mut rows = Vec::from_iter(tally.0.into_values());
    rows.sort_by_key(|row| (!row.changed, Reverse(row.letters)));
    if options.json { rows.iter().try_for_each(print_json) } else { print_table(&rehearsal.label, &rows) }
}

/// A release's, or else the configured one.
async fn live_classifier(runtime: &Arc<Runtime>, cluster: &Arc<Cluster>, route: &Route) -> Result<Option<Arc<Plugin>>> {
    let configured = watch::channel(Configured::load(runtime, route).await.map_err(Misconfigured)?).1;
    let control = fleet::connect(cluster, &[route]).await?.into_values().flatten().next();
    let keeper = Keeper::start(runtime, configured, control.map(Arc::new)).await?;
    Ok(keeper.versions().borrow().plugins.classifier.live().cloned())
}

impl Tally {
    async fn replay(&mut self, rehearsal: &Rehearsal, policy: &Policy, id: &Origin, letter: Opened) {
        let Opened { record, attempts, judgement: old, .. } = letter;
        let failure = (!rehearsal.has(Role::Processor)).then(|| old.failure.clone());
        let new = rehearsal.run(&Arc::new(record), attempts, failure).await.err();
        let changed = new.as_ref().is_none_or(|new| new.ruling() != old.ruling());
        let mut key = (old.ruling(), new.as_ref().map_or("processed".into(), |new| new.ruling()));
        if self.0.len() >= MAX_DETAILED_ROWS && !self.0.contains_key(&key) {
            let new = new.as_ref().map_or("processed", |new| new.class().name());
            key =
                (format!("{} …", old.class().name()), format!("{new}{}", if changed { " … (changed)" } else { " …" }));
        }
        let then = new.as_ref().map(|new| policy.course(new)).unwrap_or_default();
        let empty = Row { old: key.0.clone(), new: key.1.clone(), changed, then, letters: 0, examples: Vec::new() };
        let row = self.0.entry(key).or_insert(empty);
        row.letters += 1;
        if row.examples.len() < EXAMPLES {
            let failure = new.map_or(old.failure, |new| new.failure);
            row.examples.push(Example { id: id.to_string(), error_type: failure.error_type, message: failure.message });
        }
    }
}

fn print_table(label: &str, rows: &[Row]) -> Result<()> {
    let all: usize = rows.iter().map(|row| row.letters).sum();
    if all == 0 {
        return print("The route has no letters to replay.");
    }
    let changed: usize = rows.iter().filter(|row| row.changed).map(|row| row.letters).sum();
    print(format_args!("{} would route {changed} of {} differently.\n", short_label(label), counted(all, "letter")))?;
    let example =
        |it: &Example| format!("{} {}", it.id, excerpt(&format!("{}: {}", it.error_type, it.message), MESSAGE_CHARS));
    let cells = |row: &Row| {
        let examples = row.examples.iter().take(if row.changed { EXAMPLES } else { 1 }).map(example);
        let new = if row.changed { &row.new } else { "the same" };
        [row.old.clone(), new.into(), row.then.clone(), row.letters.to_string(), Vec::from_iter(examples).join("\n")]
    };
    print(table(["OLD", "NEW", "THEN", "LETTERS", "FOR EXAMPLE"], rows.iter().map(cells)))
}
