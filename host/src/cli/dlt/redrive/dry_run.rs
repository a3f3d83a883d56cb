//! A redrive's dry run, for the terminal.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::cli::dlt::execute::{Execution, Line, SHOWN};
use crate::cli::output::{counted, excerpt, print, print_json, quoted};
use crate::cli::plugin::{live_plugins, runtime};
use crate::desk::Desk;
use crate::desk::dry_run::{Forecast, Preview};
use crate::desk::errand::{Prepared, Redrive};
use crate::desk::prediction::{Oracle, Prediction};

const VALUE_CHARS: usize = 160;
/// Of what both values start with.
const CONTEXT_BYTES: usize = 50;

#[derive(Serialize)]
struct Summary {
    dry_run: bool,
    #[serde(flatten)]
    forecast: Forecast,
}

pub async fn print_dry_run(desk: &Desk, prepared: &Prepared, redrive: &Redrive, execution: &Execution) -> Result<()> {
    let (runtime, mut live) = (runtime()?, BTreeMap::new());
    for route in prepared.routes(desk) {
        live.insert(route.name.clone(), live_plugins(&runtime, &desk.cluster, &route).await);
    }
    // The first prediction of each kind that is no success.
    let (mut letters, mut failing, mut unknown) = (0, None, None);
    let oracle = Oracle::new(live);
    let forecast = prepared.forecast(desk, redrive, &oracle, |preview| {
        letters += 1;
        match &preview.prediction {
            Prediction::Succeeds => {}
            Prediction::Fails { .. } => _ = failing.get_or_insert_with(|| preview.letter.at.to_string()),
            Prediction::Unknown { cause } => _ = unknown.get_or_insert_with(|| cause.clone()),
        }
        match execution.json {
            true => print_json(&Line { kind: "letter", fields: preview.json() }),
            false if letters <= SHOWN => print_letter(preview),
            false => Ok(()),
        }
    });
    let forecast = forecast.await?;
    if !execution.json && letters > 0 {
        let more = (letters > SHOWN).then(|| format!("And {} more; --json has them all.\n", letters - SHOWN));
        print(more.unwrap_or_default())?;
    }
    execution.print_warnings(&prepared.warnings(desk))?;
    match execution.json {
        true => print_json(&Line { kind: "summary", fields: Summary { dry_run: true, forecast } }),
        false => print_forecast(&forecast, &failing.unwrap_or_default(), &unknown.unwrap_or_default()),
    }
}

fn print_letter(Preview { letter, parcel, prediction }: &Preview) -> Result<()> {
    let place = parcel.partition.map(|partition| format!(":{partition}")).unwrap_or_default();
    print(format_args!("{} -> {}{place}: {}", letter.at, parcel.topic, describe(prediction)))?;
    let (before, after) = (parcel.original.value(), parcel.content().value());
    // From shortly before the first difference.
    let same =
        before.unwrap_or_default().iter().zip(after.unwrap_or_default()).take_while(|(old, new)| old == new).count();
    let from = if parcel.fixed.is_some() && same > VALUE_CHARS / 2 { same - CONTEXT_BYTES } else { 0 };
    let shown = |value: Option<&[u8]>| {
        let Some(value) = value else { return "(null)".into() };
        let is_mid_character = |byte: &&u8| from > 0 && (0x80..0xc0).contains(*byte);
        let from = from + value[from..].iter().take(3).take_while(is_mid_character).count();
        format!("{}{}", if from > 0 { "…" } else { "" }, quoted(&value[from..], VALUE_CHARS))
    };
    match parcel.fixed {
        Some(_) => print(format_args!("  - {}\n  + {}", shown(before), shown(after))),
        None => print(format_args!("  = {}", shown(before))),
    }
}

fn describe(prediction: &Prediction) -> String {
    match prediction {
        Prediction::Succeeds => "would succeed".into(),
        Prediction::Fails { class, error_type, message } => {
            format!("would fail again as {class}, {}", excerpt(&format!("{error_type}: {message}"), VALUE_CHARS))
        }
        Prediction::Unknown { .. } => "not predicted".into(),
    }
}

fn print_forecast(forecast: &Forecast, failing_letter: &str, cause_of_unknown: &str) -> Result<()> {
    let (letters, changed) = (counted(forecast.letters, "letter"), forecast.changed);
    print(format_args!("Dry run: --execute would redrive {letters}, {changed} with a new value."))?;
    let lines = [
        (forecast.would_succeed, "would succeed".into()),
        (forecast.would_fail, format!("would fail again, such as {failing_letter}")),
        (forecast.unknown, format!("cannot be predicted, since {cause_of_unknown}")),
        (forecast.done_before, "done by an earlier run of the batch".into()),
    ];
    let mut lines = lines.iter().filter(|(count, _)| *count > 0);
    lines.try_for_each(|(count, what): &(_, String)| print(format_args!("  {count} {what}")))
}
