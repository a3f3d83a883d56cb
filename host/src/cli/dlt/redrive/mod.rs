//! `nixie dlt redrive`.

mod dry_run;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::Selection;
use super::execute::{self, Execution, Manner};
use super::selection::topic_name;
use crate::cli::Misconfigured;
use crate::cli::lines::{self, Lines};
use crate::desk::export::Edit;
use crate::desk::fix::Fix;
use crate::desk::plan::{Plan, Target};
use crate::letter::{Action, State};
use crate::record::sha256;

const MAX_FILE_BYTES: u64 = 512 << 20;
const FIX_BYTES: usize = 1024;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").required(true)), group(clap::ArgGroup::new("fix")))]
pub struct Options {
    #[arg(long, value_name = "WHERE", group = "target", ignore_case = true)]
    to: Option<To>,
    /// Another topic; the key decides the partition
    #[arg(long, value_name = "TOPIC", group = "target", value_parser = topic_name)]
    to_topic: Option<String>,
    /// Fix each JSON value with this jq expression
    #[arg(long, value_name = "EXPR", group = "fix")]
    jq: Option<String>,
    /// Fix each value with this shell command, from its standard input to its standard output; a dry run runs it too
    #[arg(long, value_name = "COMMAND", group = "fix")]
    pipe: Option<String>,
    /// Take the letters and their new values from an edited export; - is standard input
    #[arg(long, value_name = "FILE", group = "fix")]
    from: Option<PathBuf>,
    /// Why, for the audit
    #[arg(long, value_name = "TEXT", value_parser = execute::reason)]
    reason: Option<String>,
    /// At most so many letters a second
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// Leave out a record that has been redriven so often
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_redrives: u32,
    /// Send to a topic that is or may be compacted
    #[arg(long)]
    force: bool,
    /// Go on even if most of the records are parked again
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum To {
    /// The partition that it came from; other consumers see it again
    Source,
    /// The route's first retry topic; only the group that failed sees it
    Route,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.01..=1e9).contains(rate)).ok_or("write a number of letters a second, from 0.01")
}

pub async fn redrive(config: &Path, options: &Options) -> Result<ExitCode> {
    let Options { execution, selection, .. } = options;
    let target = match (options.to, &options.to_topic) {
        (Some(To::Route), _) => Target::Route,
        (_, Some(topic)) => Target::Topic(topic.clone()),
        _ => Target::Source,
    };
    let (fix, described) = options.fix().map_err(Misconfigured)?;
    let mut filter = selection.filter(Some(State::Open));
    if let Fix::From(edits) = &fix {
        if let Some(id) = filter.ids.iter().find(|id| !edits.contains_key(id)) {
            bail!(Misconfigured(anyhow::anyhow!("--id {id} is not in the file; drop it, or export that letter too")));
        }
        filter.ids = if filter.ids.is_empty() { edits.keys().cloned().collect() } else { filter.ids };
    }
    let to = match &target {
        Target::Topic(topic) => format!("topic {topic}"),
        Target::Source => "source".into(),
        Target::Route => "route".into(),
    };
    let batch = execution.batch(format!("redrive to {to} {}", described.as_deref().unwrap_or_default()));
    let mut desk = selection.scope.open(config)?;
    let mut choice = desk.choose(&filter, &batch)?;
    if let Fix::From(edits) = &fix {
        let unused = edits.len().saturating_sub(choice.letters.len() + choice.done_before + choice.uncertain.len());
        if unused > 0 {
            tracing::warn!(lines = unused, "the filters leave out some of the file");
        }
    }
    let plan = Plan::redrive(&desk, &mut choice, &target, &fix, options.max_redrives).await?;
    if !execution.execute {
        return dry_run::print_dry_run(&desk, &choice, &plan, &target, execution).await.map(|()| ExitCode::SUCCESS);
    }
    if let Some(topic) = plan.compacted().next().filter(|_| !options.force) {
        bail!(
            "`{topic}` is compacted, so an old value would replace the newest of its key; use --to route, or add --force"
        );
    }
    // A route refuses to run with a compacted retry topic.
    if let Some(topic) = plan.undescribed().next().filter(|_| !options.force && target != Target::Route) {
        bail!("Kafka does not tell whether `{topic}` is compacted; grant DescribeConfigs on it, or add --force");
    }
    let manner = Manner {
        action: Action::Redrive,
        reason: options.reason.as_deref(),
        fix: described.as_deref().map(|fix| &fix[..fix.floor_char_boundary(FIX_BYTES)]),
        is_addressed: !matches!(target, Target::Topic(_)),
        rate: options.rate,
        keeps_going: options.keep_going,
    };
    execution.run(&mut desk, &batch, &choice, &plan, manner).await
}

impl Options {
    /// With its description.
    fn fix(&self) -> Result<(Fix, Option<String>)> {
        Ok(match (&self.jq, &self.pipe, &self.from) {
            (Some(expression), ..) => (Fix::jq(expression)?, Some(format!("jq {expression}"))),
            (_, Some(command), _) => (Fix::Pipe(command.clone()), Some(format!("pipe {command}"))),
            (.., Some(path)) => read_edits(path)?,
            _ => (Fix::None, None),
        })
    }
}

fn read_edits(path: &Path) -> Result<(Fix, Option<String>)> {
    let mut edits = BTreeMap::new();
    Lines::read(path, MAX_FILE_BYTES)?.parse("letter", |_, line| {
        let edit = Edit::read(lines::object(line)?)?;
        ensure!(!edits.contains_key(&edit.id), "{} is in the file twice; keep one line", edit.id);
        edits.insert(edit.id.clone(), edit);
        Ok(())
    })?;
    // Of what it says, so that a batch resumes however the file was saved meanwhile.
    let values =
        edits.iter().map(|(id, edit)| format!("{id} {}\n", edit.value.as_deref().map(sha256).unwrap_or_default()));
    let described = format!("file sha256:{}", sha256(String::from_iter(values).as_bytes()));
    Ok((Fix::From(edits), Some(described)))
}
