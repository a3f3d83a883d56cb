//! `nixie dlt redrive`.

mod dry_run;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::Selection;
use super::execute::Execution;
use super::selection::topic_name;
use crate::cli::Misconfigured;
use crate::cli::lines::{self, Lines};
use crate::desk::errand::{self, Deed, Prepared, Redrive, USUAL_MAX_REDRIVES};
use crate::desk::export::Edit;
use crate::desk::fix::{Fix, Jq, Variables};
use crate::desk::plan::Target;
use crate::letter::State;

const MAX_FILE_BYTES: u64 = 512 << 20;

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
    #[arg(long, value_name = "TEXT", value_parser = errand::reason)]
    reason: Option<String>,
    /// At most so many letters a second
    #[arg(long, value_name = "N", value_parser = errand::rate)]
    rate: Option<f64>,
    /// Leave out a record that has been redriven so often
    #[arg(long, value_name = "N", default_value_t = USUAL_MAX_REDRIVES)]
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

pub async fn redrive(config: &Path, options: &Options) -> Result<ExitCode> {
    let Options { execution, selection, .. } = options;
    let target = match (options.to, &options.to_topic) {
        (Some(To::Route), _) => Target::Route,
        (_, Some(topic)) => Target::Topic(topic.clone()),
        _ => Target::Source,
    };
    let fix = options.fix().map_err(Misconfigured)?;
    let mut filter = selection.filter(Some(State::Open));
    let mut lines = 0;
    if let Fix::From(edits) = &fix {
        lines = edits.len();
        if let Some(id) = filter.ids.iter().find(|id| !edits.contains_key(id)) {
            bail!(Misconfigured(anyhow::anyhow!("--id {id} is not in the file; drop it, or export that letter too")));
        }
        filter.ids = if filter.ids.is_empty() { edits.keys().cloned().collect() } else { filter.ids };
    }
    let &Options { max_redrives, rate, force: is_forced, keep_going: keeps_going, .. } = options;
    let deed = Deed::Redrive(Redrive { target, fix, max_redrives, rate, is_forced, keeps_going });
    let mut desk = selection.scope.open(config)?;
    let prepared = desk.prepare(execution.errand(deed, filter, options.reason.clone())).await?;
    let Prepared { errand, choice, plan } = &prepared;
    let used = plan.moves.len() + plan.left_out.len() + choice.done_before + choice.uncertain.len();
    if lines > used {
        tracing::warn!(lines = lines - used, "the filters leave out some of the file");
    }
    match errand.deed.redrive().filter(|_| !execution.execute) {
        Some(redrive) => dry_run::print_dry_run(&desk, &prepared, redrive, execution).await.map(|()| ExitCode::SUCCESS),
        None => execution.run(&mut desk, &prepared).await,
    }
}

impl Options {
    fn fix(&self) -> Result<Fix> {
        Ok(match (&self.jq, &self.pipe, &self.from) {
            (Some(expression), ..) => Fix::Jq(Jq::new(expression, Variables::Inherited)?),
            (_, Some(command), _) => Fix::Pipe(command.clone()),
            (.., Some(path)) => read_edits(path)?,
            _ => Fix::None,
        })
    }
}

fn read_edits(path: &Path) -> Result<Fix> {
    let mut edits = BTreeMap::new();
    Lines::read(path, MAX_FILE_BYTES)?.parse("letter", |_, line| {
        let edit = Edit::read(lines::object(line)?)?;
        ensure!(!edits.contains_key(&edit.id), "{} is in the file twice; keep one line", edit.id);
        edits.insert(edit.id.clone(), edit);
        Ok(())
    })?;
    Ok(Fix::From(edits))
}
