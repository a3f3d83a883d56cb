//! A redrive's dry run, for the terminal.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tokio::task::block_in_place;

use crate::cli::dlt::execute::{ExecutionOptions, JsonLine, SHOWN};
use crate::cli::output::{counted, error_text, excerpt, print, print_json, quoted};
use crate::cli::plugin::{live_plugins, runtime};
use crate::dlt::batch::{DryRunSummary, DryRunner, Prediction, PreparedBatch, RedrivePreview};
use crate::dlt::{CancelToken, DltContext};

const VALUE_CHARS: usize = 160;
/// This much of what both values start with is shown before their first difference.
const CONTEXT_BYTES: usize = 50;

#[derive(Serialize)]
struct SummaryLine {
    dry_run: bool,
    #[serde(flatten)]
    summary: DryRunSummary,
}

pub async fn print_dry_run(context: &DltContext, prepared: &PreparedBatch, execution: &ExecutionOptions) -> Result<()> {
    let runtime = runtime(context.registry.clone())?;
    let mut live = BTreeMap::new();
    for route in prepared.routes() {
        live.insert(route.name.clone(), live_plugins(&runtime, &context.cluster, &route).await);
    }
    // The summary names the first failure, and the first cause of an unknown outcome.
    let mut letters = 0;
    let mut failing = None;
    let mut unknown = None;
    let cancel = &CancelToken::default();
    let print_preview = |preview: &RedrivePreview| {
        letters += 1;
        match &preview.prediction {
            Prediction::Succeeds => {}
            Prediction::Fails { .. } => _ = failing.get_or_insert_with(|| preview.letter.at.to_string()),
            Prediction::Unknown { cause } => _ = unknown.get_or_insert_with(|| cause.clone()),
        }
        if execution.json {
            print_json(&JsonLine { kind: "letter", fields: preview.json() })?;
        } else if letters <= SHOWN {
            print_letter(preview)?;
        }
        Ok(())
    };
    let summary = block_in_place(|| DryRunner::new(live).run(prepared, cancel, print_preview))?;
    if !execution.json && letters > 0 {
        let more = (letters > SHOWN).then(|| format!("And {} more; --json has them all.\n", letters - SHOWN));
        print(more.unwrap_or_default())?;
    }
    execution.print_warnings(block_in_place(|| prepared.warnings(cancel)))?;
    match execution.json {
        true => print_json(&JsonLine { kind: "summary", fields: SummaryLine { dry_run: true, summary } }),
        false => print_summary(&summary, &failing.unwrap_or_default(), &unknown.unwrap_or_default()),
    }
}

fn print_letter(RedrivePreview { letter, outgoing, values, decoded, prediction }: &RedrivePreview) -> Result<()> {
    let partition = outgoing.partition.map(|partition| format!(":{partition}")).unwrap_or_default();
    print(format_args!("{} -> {}{partition}: {}", letter.at, outgoing.topic, describe(prediction)))?;
    let [before, after] = match decoded {
        [Some(before), Some(after)] => [before, after].map(|json| Some(json.as_bytes())),
        [None, Some(after)] => [values[0].as_deref(), Some(after.as_bytes())],
        _ => values.each_ref().map(Option::as_deref),
    };
    // The values are shown from shortly before their first difference.
    let same =
        before.unwrap_or_default().iter().zip(after.unwrap_or_default()).take_while(|(old, new)| old == new).count();
    let from = if outgoing.fixed.is_some() && same > VALUE_CHARS / 2 { same - CONTEXT_BYTES } else { 0 };
    let shown = |value: Option<&[u8]>| {
        let Some(value) = value else { return "(null)".into() };
        let is_mid_character = |byte: &&u8| from > 0 && (0x80..0xc0).contains(*byte);
        let from = from + value[from..].iter().take(3).take_while(is_mid_character).count();
        format!("{}{}", if from > 0 { "…" } else { "" }, quoted(&value[from..], VALUE_CHARS))
    };
    match outgoing.fixed {
        Some(_) => print(format_args!("  - {}\n  + {}", shown(before), shown(after))),
        None => print(format_args!("  = {}", shown(before))),
    }
}

fn describe(prediction: &Prediction) -> String {
    match prediction {
        Prediction::Succeeds => "would succeed".into(),
        Prediction::Fails { class, error_type, message } => {
            format!("would fail again as {class}, {}", excerpt(&error_text(error_type, message), VALUE_CHARS))
        }
        Prediction::Unknown { .. } => "not predicted".into(),
    }
}

fn print_summary(summary: &DryRunSummary, failing_letter: &str, cause_of_unknown: &str) -> Result<()> {
    let letters = counted(summary.letters, "dead letter");
    let changed = summary.changed;
    print(format_args!("Dry run: --execute would redrive {letters}, {changed} with a new value."))?;
    let lines = [
        (summary.would_succeed, "would succeed".into()),
        (summary.would_fail, format!("would fail again, such as {failing_letter}")),
        (summary.unknown, format!("cannot be predicted, since {cause_of_unknown}")),
        (summary.done_before, "done by an earlier run of the batch".into()),
    ];
    let mut lines = lines.iter().filter(|(count, _)| *count > 0);
    lines.try_for_each(|(count, what): &(_, String)| print(format_args!("  {count} {what}")))
}
