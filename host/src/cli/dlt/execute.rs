//! What `redrive`, `discard` and `quarantine` share: their flags, the real run and its report.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde::Serialize;

use crate::cli::Misconfigured;
use crate::cli::output::{counted, print, print_json};
use crate::desk::errand::{self, Deed, Errand, Outcome, Prepared};
use crate::desk::warnings::Warning;
use crate::desk::{Desk, Filter};
use crate::fleet::local_operator;
use crate::letter::event::Step;
use crate::letter::{Action, Event};
use crate::signals::Signals;
use crate::telemetry::Telemetry;

/// Results beyond these are in the audit.
pub const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Execution {
    /// Really do it
    #[arg(long)]
    pub execute: bool,
    /// A name for the audit; running the command again with it resumes the batch [default: from the time]
    #[arg(long, value_name = "NAME", value_parser = errand::name)]
    batch: Option<String>,
    /// Who does it [default: USER@HOST]
    #[arg(long, value_name = "NAME", value_parser = errand::name)]
    operator: Option<String>,
    /// Print each letter, each warning and the summary as a line of JSON
    #[arg(long)]
    pub json: bool,
}

/// A line of `--json`.
#[derive(Serialize)]
pub struct Line<T> {
    pub kind: &'static str,
    #[serde(flatten)]
    pub fields: T,
}

impl Execution {
    pub fn errand(&self, deed: Deed, filter: Filter, reason: Option<String>) -> Errand {
        let operator = self.operator.clone().unwrap_or_else(local_operator);
        Errand { deed, filter, batch: self.batch.clone(), operator, reason, snapshot: None }
    }

    pub fn print_warnings(&self, warnings: &[Warning]) -> Result<()> {
        if self.json {
            return warnings.iter().try_for_each(|fields| print_json(&Line { kind: "warning", fields }));
        }
        for Warning { problem, letters, examples, .. } in warnings.iter().take(SHOWN) {
            let more = if *letters > examples.len() { ", …" } else { "" };
            print(format_args!("warning: {} ({}{more}): {problem}", counted(*letters, "letter"), examples.join(", ")))?;
        }
        match warnings.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => print(format_args!("And {}; --json has them all.", counted(more, "more warning"))),
        }
    }

    pub async fn run(&self, desk: &mut Desk, prepared: &Prepared) -> Result<ExitCode> {
        let (action, batch, letters) = (prepared.errand.deed.action(), prepared.batch(), prepared.plan.moves.len());
        prepared.require_safe()?;
        self.print_warnings(&prepared.omissions())?;
        if !self.json && letters > 0 {
            print(format_args!("Batch {batch}: {} to {}.", counted(letters, "letter"), action.name()))?;
        }
        let telemetry = Telemetry::start(&desk.tracing, false, None).await.map_err(Misconfigured)?;
        let mut told = 0;
        let mut tell = |event: &Event| {
            told += 1;
            self.print_result(event, told <= SHOWN)
        };
        let outcome = desk.perform(prepared, &telemetry.tracer, &*interruption()?, &mut tell).await;
        telemetry.stop().await;
        let outcome = outcome?;
        if told > SHOWN && !self.json && action != Action::Discard {
            print(format_args!("And {} more; `nixie dlt audit --batch {batch}` has them all.", told - SHOWN))?;
        }
        match self.json {
            true => print_json(&Line { kind: "summary", fields: &outcome })?,
            false => print_outcome(action, &outcome)?,
        }
        Ok(if outcome.is_whole() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn print_result(&self, event: &Event, is_shown: bool) -> Result<()> {
        let Event { id, state, new_id, cause, .. } = event;
        if self.json {
            let fields = serde_json::json!({ "id": id, "state": state, "new_id": new_id, "cause": cause });
            return print_json(&Line { kind: "letter", fields });
        }
        let id = id.as_deref().unwrap_or_default();
        match (event.step, new_id) {
            (Some(Step::Undone), _) => {
                print(format_args!("{id} was not sent: {}", cause.as_deref().unwrap_or_default()))
            }
            (_, Some(new_id)) if is_shown => print(format_args!("{id} -> {new_id}")),
            _ => Ok(()),
        }
    }
}

/// Set at the first signal, so that the window in hand is finished. The second ends the process.
fn interruption() -> Result<Arc<AtomicBool>> {
    let (mut signals, is_interrupted) = (Signals::listen()?, Arc::new(AtomicBool::new(false)));
    let flag = is_interrupted.clone();
    tokio::spawn(async move {
        signals.next().await;
        flag.store(true, Ordering::Relaxed);
        signals.next().await;
        std::process::exit(1);
    });
    Ok(is_interrupted)
}

fn print_outcome(action: Action, Outcome { batch, done_before, left_out, tally }: &Outcome) -> Result<()> {
    let others = [
        (*done_before, "done by an earlier run of the batch"),
        (tally.taken, "taken by another run"),
        (tally.parked_again, "parked again so far"),
        (tally.refused, "refused by Kafka"),
        (tally.uncertain, "uncertain"),
        (tally.held_back, "held back behind an earlier letter of the same key"),
        (*left_out, "left out"),
        (tally.not_reached, "not reached"),
    ];
    let others = String::from_iter(
        others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {count} {what}")),
    );
    print(format_args!("{} {}{others}.", counted(tally.done, "letter"), action.state().name()))?;
    tally.stopped.iter().try_for_each(|cause| print(format_args!("It stopped early: {cause}.")))?;
    if tally.not_reached + tally.held_back > 0 {
        print(format_args!("To resume, run the same command with --batch {batch}"))?;
    }
    Ok(())
}
