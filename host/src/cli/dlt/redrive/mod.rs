//! `nixie dlt redrive`.

mod dry_run;
mod edits;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use tokio::task::block_in_place;

use super::SelectionOptions;
use super::advice::describe_fix_error;
use super::execute::ExecutionOptions;
use super::selection::topic_name;
use crate::cli::Misconfigured;
use crate::dlt::CancelToken;
use crate::dlt::batch::{
    BatchAction, DEFAULT_MAX_REDRIVES, PreparedBatch, RedriveOptions, RedriveTarget, parse_rate, parse_reason,
};
use crate::dlt::fix::{EnvAccess, Fix, Jq};
use crate::letter::LetterState;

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
    /// Take the dead letters and their new values from an edited export; - is standard input
    #[arg(long, value_name = "FILE", group = "fix")]
    from: Option<PathBuf>,
    /// Why, for the audit
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
    /// At most this many dead letters a second
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,
    /// Leave out a record that has been redriven this many times
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_REDRIVES)]
    max_redrives: u32,
    /// Send to a topic that is or may be compacted
    #[arg(long)]
    force: bool,
    /// Go on even if most of the records are parked again
    #[arg(long)]
    keep_going: bool,
    /// Give the records new idempotency keys, for a service that replays the failures that it has stored
    #[arg(long)]
    new_idempotency_keys: bool,
    /// Also send dead letters whose audit events may have expired, and which may have been dealt with
    #[arg(long)]
    unaudited: bool,
    #[command(flatten)]
    execution: ExecutionOptions,
    #[command(flatten)]
    selection: SelectionOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum To {
    /// The partition that it came from; other consumers see it again
    Source,
    /// The route's checkpoint topic; only the group that failed sees it
    Route,
}

pub async fn redrive(config: &Path, options: &Options) -> Result<ExitCode> {
    let Options { execution, selection, .. } = options;
    let target = match (options.to, &options.to_topic) {
        (Some(To::Route), _) => RedriveTarget::Route,
        (_, Some(topic)) => RedriveTarget::Topic(topic.clone()),
        _ => RedriveTarget::Source,
    };
    let fix = options.fix().map_err(Misconfigured)?;
    let mut filter = selection.filter(Some(LetterState::Open))?;
    let mut lines = 0;
    if let Fix::From(edits) = &fix {
        lines = edits.len();
        if let Some(id) = filter.ids.iter().find(|id| !edits.contains_key(id)) {
            bail!(Misconfigured(anyhow!("--id {id} is not in the file; drop it, or export that dead letter too")));
        }
        filter.ids = if filter.ids.is_empty() { edits.keys().cloned().collect() } else { filter.ids };
    }
    let &Options { max_redrives, rate, force, keep_going, new_idempotency_keys, unaudited, .. } = options;
    let action = BatchAction::Redrive(RedriveOptions {
        target,
        fix,
        max_redrives,
        rate,
        force,
        keep_going,
        new_idempotency_keys,
        unaudited,
    });
    let context = selection.open(config)?;
    let request = execution.request(action, filter, options.reason.clone());
    let prepared = block_in_place(|| PreparedBatch::prepare(&context, request, &CancelToken::default()))?;
    let PreparedBatch { selection: selected, plan, .. } = &prepared;
    let used = plan.letters.len() + plan.left_out.len() + selected.done_before + selected.uncertain.len();
    if lines > used {
        tracing::warn!(lines = lines - used, "the filters leave out some of the file");
    }
    if execution.execute {
        return execution.run(&context, prepared).await;
    }
    dry_run::print_dry_run(&context, &prepared, execution).await?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn fix(&self) -> Result<Fix> {
        Ok(match (&self.jq, &self.pipe, &self.from) {
            (Some(expression), ..) => {
                let jq = Jq::new(expression, EnvAccess::Inherited);
                Fix::Jq(jq.map_err(|error| anyhow!(describe_fix_error(&error.into())))?)
            }
            (_, Some(command), _) => Fix::Pipe(command.clone()),
            (.., Some(path)) => Fix::From(edits::read_edits(path)?),
            _ => Fix::None,
        })
    }
}
