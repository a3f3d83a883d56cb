//! What `redrive`, `discard` and `quarantine` share: their flags, the real run and its report.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{counted, print, print_json};
use crate::cli::run::Signals;
use crate::cli::{Misconfigured, fleet};
use crate::desk::Desk;
use crate::desk::act::{Order, Tally};
use crate::desk::choice::{Batch, Choice};
use crate::desk::plan::Plan;
use crate::desk::warnings::Warning;
use crate::letter::event::Step;
use crate::letter::{Action, Event};
use crate::telemetry::Telemetry;

const MAX_NAME_BYTES: usize = 128;
const MAX_REASON_BYTES: usize = 1024;
/// Results beyond these are in the audit.
pub const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Execution {
    /// Really do it
    #[arg(long)]
    pub execute: bool,
    /// A name for the audit; running the command again with it resumes the batch [default: from the time]
    #[arg(long, value_name = "NAME", value_parser = name)]
    batch: Option<String>,
    /// Who does it [default: USER@HOST]
    #[arg(long, value_name = "NAME", value_parser = name)]
    operator: Option<String>,
    /// Print each letter, each warning and the summary as a line of JSON
    #[arg(long)]
    pub json: bool,
}

/// What differs between the actions.
pub struct Manner<'a> {
    pub action: Action,
    pub reason: Option<&'a str>,
    pub fix: Option<&'a str>,
    pub is_addressed: bool,
    pub rate: Option<f64>,
    pub keeps_going: bool,
}

/// A line of `--json`.
#[derive(Serialize)]
pub struct Line<T> {
    pub kind: &'static str,
    #[serde(flatten)]
    pub fields: T,
}

#[derive(Serialize)]
struct Summary<'a> {
    batch: &'a str,
    done_before: usize,
    left_out: usize,
    #[serde(flatten)]
    tally: &'a Tally,
}

fn name(text: &str) -> Result<String, String> {
    let is_fine = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    is_fine.then(|| text.into()).ok_or(format!("write 1 to {MAX_NAME_BYTES} bytes, with no control character"))
}

pub fn reason(text: &str) -> Result<String, String> {
    let is_fine = !text.trim().is_empty() && text.len() <= MAX_REASON_BYTES;
    is_fine.then(|| text.into()).ok_or(format!("write 1 to {MAX_REASON_BYTES} bytes"))
}

/// Of the letters that match and are not acted on.
pub fn omissions(choice: &Choice, plan: &Plan) -> Vec<Warning> {
    let uncertain = "it is uncertain: a run has claimed it and not reported, so it may or may not have been sent; \
                     when no run is at work, repeat this with --state uncertain, which sends only what the target lacks";
    let mut warnings = Vec::from_iter(Warning::about("uncertain", uncertain, choice.uncertain.iter().cloned()));
    let mut left_out = Vec::from_iter(&plan.left_out);
    left_out.sort_by_key(|(_, cause)| cause);
    for alike in left_out.chunk_by(|one, other| one.1 == other.1) {
        warnings.extend(Warning::about(
            "left-out",
            format!("left out, since {}", alike[0].1),
            alike.iter().map(|it| it.0.clone()),
        ));
    }
    warnings
}

impl Execution {
    pub fn batch(&self, terms: String) -> Batch {
        let unique = || format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), fastrand::u16(..));
        let operator = self.operator.clone().unwrap_or_else(|| fleet::operator_stamp().by);
        Batch { name: self.batch.clone().unwrap_or_else(unique), operator, terms }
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

    pub async fn run(
        &self,
        desk: &mut Desk,
        batch: &Batch,
        choice: &Choice,
        plan: &Plan,
        manner: Manner<'_>,
    ) -> Result<ExitCode> {
        let Manner { action, reason, fix, is_addressed, rate, keeps_going } = manner;
        self.print_warnings(&omissions(choice, plan))?;
        if !self.json && !plan.moves.is_empty() {
            print(format_args!("Batch {}: {} to {}.", batch.name, counted(plan.moves.len(), "letter"), action.name()))?;
        }
        let telemetry = Telemetry::start(&desk.tracing, false, None).await.map_err(Misconfigured)?;
        let (opening, operator, is_interrupted) = (&choice.opening, &batch.operator, &*interruption()?);
        let order = Order { action, opening, operator, reason, fix, is_addressed, rate, keeps_going, is_interrupted };
        let mut told = 0;
        let mut tell = |event: &Event| {
            told += 1;
            self.print_result(event, told <= SHOWN)
        };
        let tally = desk.carry_out(plan, &order, &telemetry.tracer, &mut tell).await;
        telemetry.stop().await;
        let mut tally = tally?;
        if told > SHOWN && !self.json && action != Action::Discard {
            print(format_args!("And {} more; `nixie dlt audit --batch {}` has them all.", told - SHOWN, batch.name))?;
        }
        tally.uncertain += choice.uncertain.len();
        let summary = Summary {
            batch: &batch.name,
            done_before: choice.done_before,
            left_out: plan.left_out.len(),
            tally: &tally,
        };
        if self.json {
            print_json(&Line { kind: "summary", fields: &summary })
        } else {
            print_summary(action, &summary)
        }?;
        let is_whole = [tally.held_back, tally.refused, tally.uncertain, tally.not_reached, summary.left_out] == [0; 5];
        Ok(if is_whole && tally.stopped.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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

fn print_summary(action: Action, Summary { batch, done_before, left_out, tally }: &Summary) -> Result<()> {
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
