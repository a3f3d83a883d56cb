//! What `redrive`, `discard` and `quarantine` share: their flags, the real run and its report.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use tokio::task::block_in_place;

use super::advice::{describe_error, describe_risk};
use crate::cli::Misconfigured;
use crate::cli::output::{counted, print, print_json};
use crate::dlt::batch::{BatchAction, BatchExecutor, BatchOutcome, BatchRequest, PreparedBatch, Warning, parse_name};
use crate::dlt::{CancelToken, DltContext, Filter};
use crate::fleet::local_operator;
use crate::letter::event::AuditStep;
use crate::letter::{AuditAction, AuditEvent};
use crate::signals::Signals;
use crate::telemetry::Telemetry;

/// Only this many results are printed. The audit has the rest.
pub const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct ExecutionOptions {
    /// Carry it out; without this, it is a dry run
    #[arg(long)]
    pub execute: bool,
    /// A name for the audit; running the command again with it resumes the batch [default: from the time]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    batch: Option<String>,
    /// Who does it [default: USER@HOST]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    operator: Option<String>,
    /// Print each dead letter, each warning and the summary as a line of JSON
    #[arg(long)]
    pub json: bool,
}

/// This is one line of `--json` output.
#[derive(Serialize)]
pub struct JsonLine<T> {
    pub kind: &'static str,
    #[serde(flatten)]
    pub fields: T,
}

impl ExecutionOptions {
    pub fn request(&self, action: BatchAction, filter: Filter, reason: Option<String>) -> BatchRequest {
        let operator = self.operator.clone().unwrap_or_else(local_operator);
        BatchRequest {
            action,
            filter,
            batch: self.batch.clone(),
            operator,
            reason,
            snapshot: None,
            leaves_out_closed: false,
        }
    }

    pub fn print_warnings(&self, warnings: Vec<Warning>) -> Result<()> {
        let warnings = Vec::from_iter(warnings.into_iter().map(|warning| warning.worded(describe_risk)));
        if self.json {
            return warnings.iter().try_for_each(|fields| print_json(&JsonLine { kind: "warning", fields }));
        }
        for Warning { problem, letters, examples, .. } in warnings.iter().take(SHOWN) {
            let more = if *letters > examples.len() { ", …" } else { "" };
            print(format_args!(
                "warning: {} ({}{more}): {problem}",
                counted(*letters, "dead letter"),
                examples.join(", ")
            ))?;
        }
        match warnings.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => print(format_args!("And {}; --json has them all.", counted(more, "more warning"))),
        }
    }

    pub async fn run(&self, context: &DltContext, mut prepared: PreparedBatch) -> Result<ExitCode> {
        let action = prepared.request.action.audit_action();
        let batch = prepared.name().to_owned();
        let letters = prepared.plan.letters.len();
        prepared.require_safe()?;
        self.print_warnings(prepared.omissions())?;
        if !self.json && letters > 0 {
            print(format_args!("Batch {batch}: {} to {}.", counted(letters, "dead letter"), action.name()))?;
        }
        let telemetry = Telemetry::start(&context.tracing, false, None).await.map_err(Misconfigured)?;
        let mut results = 0;
        let mut on_result = |event: &AuditEvent| {
            results += 1;
            Ok(self.print_result(event, results <= SHOWN)?)
        };
        let executor = BatchExecutor { tracer: &telemetry.tracer, cancel: &cancel_on_signal()? };
        let outcome = block_in_place(|| executor.execute(&mut prepared, &mut on_result));
        telemetry.stop().await;
        let outcome = outcome?.worded(describe_error);
        if results > SHOWN && !self.json && action != AuditAction::Discard {
            print(format_args!("And {} more; `nixie dlt audit --batch {batch}` has them all.", results - SHOWN))?;
        }
        match self.json {
            true => print_json(&JsonLine { kind: "summary", fields: &outcome })?,
            false => print_outcome(action, &outcome)?,
        }
        Ok(if outcome.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn print_result(&self, event: &AuditEvent, is_shown: bool) -> Result<()> {
        let AuditEvent { id, state, new_id, cause, .. } = event;
        if self.json {
            let fields = serde_json::json!({ "id": id, "state": state, "new_id": new_id, "cause": cause });
            return print_json(&JsonLine { kind: "letter", fields });
        }
        let id = id.as_deref().unwrap_or_default();
        match (event.step, new_id) {
            (Some(AuditStep::Undone), _) => {
                print(format_args!("{id} was not sent: {}", cause.as_deref().unwrap_or_default()))
            }
            (_, Some(new_id)) if is_shown => print(format_args!("{id} -> {new_id}")),
            _ => Ok(()),
        }
    }
}

/// The first signal cancels the token, so that the current window is finished. The second ends the process.
fn cancel_on_signal() -> Result<CancelToken> {
    let mut signals = Signals::listen()?;
    let cancel = CancelToken::default();
    let on_signal = cancel.clone();
    tokio::spawn(async move {
        signals.next().await;
        on_signal.cancel();
        signals.next().await;
        std::process::exit(1);
    });
    Ok(cancel)
}

fn print_outcome(
    action: AuditAction,
    BatchOutcome { batch, done_before, left_out, counts, may_be_replayed, stopped }: &BatchOutcome<String>,
) -> Result<()> {
    let others = [
        (*done_before, "done by an earlier run of the batch"),
        (counts.taken, "taken by another run"),
        (counts.parked_again, "parked again so far"),
        (counts.refused, "refused by Kafka"),
        (counts.uncertain, "uncertain"),
        (counts.held_back, "not sent, to stay behind an earlier dead letter of the same key"),
        (*left_out, "left out"),
        (counts.not_reached, "not reached"),
    ];
    let others = String::from_iter(
        others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {count} {what}")),
    );
    print(format_args!("{} {}{others}.", counted(counts.done, "dead letter"), action.state().name()))?;
    if let Some(cause) = stopped {
        print(format_args!("It stopped early: {cause}."))?;
    }
    if *may_be_replayed {
        print(
            "The service has refused them again. If it is fixed, it may be replaying the answers that it stored under \
             their idempotency keys; --new-idempotency-keys gives them new ones.",
        )?;
    }
    if counts.not_reached + counts.held_back > 0 {
        print(format_args!("To resume, run the same command with --batch {batch}"))?;
    }
    Ok(())
}
