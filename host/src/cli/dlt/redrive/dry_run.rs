//! What a redrive would change, what would come of it, and what harm it could do.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::cli::dlt::execute::{self, Execution, Line, SHOWN};
use crate::cli::output::{counted, excerpt, print, print_json, quoted};
use crate::cli::plugin::{live_plugins, runtime};
use crate::desk::choice::Choice;
use crate::desk::plan::{Parcel, Plan, Target};
use crate::desk::prediction::{Oracle, Prediction};
use crate::desk::{Desk, Letter, export, warnings};
use crate::plugin::{Plugins, Seat};
use crate::record::Role;

const VALUE_CHARS: usize = 160;
/// Of what both values start with.
const CONTEXT_BYTES: usize = 50;

#[derive(Default, Serialize)]
struct Summary {
    dry_run: bool,
    letters: usize,
    changed: usize,
    would_succeed: usize,
    would_fail: usize,
    unknown: usize,
    done_before: usize,
    left_out: usize,
    /// The first prediction of each kind that is no success.
    #[serde(skip)]
    examples: [Option<String>; 2],
}

pub async fn print_dry_run(
    desk: &Desk,
    choice: &Choice,
    plan: &Plan,
    target: &Target,
    execution: &Execution,
) -> Result<()> {
    let oracle = oracle(desk, plan).await?;
    let mut summary =
        Summary { dry_run: true, done_before: choice.done_before, left_out: plan.left_out.len(), ..Summary::default() };
    for (chosen, parcel) in plan.parcels() {
        let letter = desk.chosen(chosen);
        let prediction = oracle.predict(&letter, parcel, target).await;
        summary.count(&letter, parcel, &prediction);
        if execution.json {
            let mut fields = json!({ "id": chosen.at.to_string(), "topic": parcel.topic, "partition": parcel.partition, "changed": parcel.fixed.is_some(), "prediction": prediction });
            for (name, value) in [("before", parcel.original.value()), ("after", parcel.content().value())]
                .map(|(name, value)| export::field(name, value))
            {
                fields[name] = value;
            }
            print_json(&Line { kind: "letter", fields })?;
        } else if summary.letters <= SHOWN {
            print_letter(&letter, parcel, &prediction)?;
        }
    }
    if !execution.json && summary.letters > 0 {
        print(if summary.letters > SHOWN {
            format!("And {} more; --json has them all.\n", summary.letters - SHOWN)
        } else {
            String::new()
        })?;
    }
    let warnings =
        [execute::omissions(choice, plan), warnings::of_plan(plan), warnings::of_cluster(desk, plan, target)];
    execution.print_warnings(&Vec::from_iter(warnings.into_iter().flatten()))?;
    if execution.json { print_json(&Line { kind: "summary", fields: summary }) } else { summary.print() }
}

/// With the plugins that each route has now.
async fn oracle(desk: &Desk, plan: &Plan) -> Result<Oracle> {
    let routes: BTreeMap<_, _> = plan
        .parcels()
        .filter_map(|(chosen, _)| desk.chosen(chosen).route)
        .map(|route| (&route.name, Arc::clone(route)))
        .collect();
    let mut by_route = BTreeMap::new();
    for (name, route) in routes {
        let offline = |live: Arc<Plugins>| {
            let [processor, classifier] = Role::ALL.map(|role| Seat::of(live.seat(role).live().map(|it| it.offline())));
            Plugins::new(processor, classifier)
        };
        let live = live_plugins(&runtime()?, &desk.cluster, &route).await;
        by_route.insert(
            name.clone(),
            live.map(offline).map_err(|error| format!("its plugins do not load here: {error:#}")),
        );
    }
    Ok(Oracle::new(by_route))
}

fn print_letter(letter: &Letter, parcel: &Parcel, prediction: &Prediction) -> Result<()> {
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

impl Summary {
    fn count(&mut self, letter: &Letter, parcel: &Parcel, prediction: &Prediction) {
        self.letters += 1;
        self.changed += usize::from(parcel.fixed.is_some());
        match prediction {
            Prediction::Succeeds => self.would_succeed += 1,
            Prediction::Fails { .. } => {
                self.would_fail += 1;
                self.examples[0].get_or_insert_with(|| format!("such as {}", letter.at));
            }
            Prediction::Unknown { cause } => {
                self.unknown += 1;
                self.examples[1].get_or_insert_with(|| format!("since {cause}"));
            }
        }
    }

    fn print(&self) -> Result<()> {
        let [failing, unknown] = self.examples.each_ref().map(|example| example.as_deref().unwrap_or_default());
        let lines = [
            (self.would_succeed, "would succeed".into()),
            (self.would_fail, format!("would fail again, {failing}")),
            (self.unknown, format!("cannot be predicted, {unknown}")),
            (self.done_before, "done by an earlier run of the batch".into()),
        ];
        print(format_args!(
            "Dry run: --execute would redrive {}, {} with a new value.",
            counted(self.letters, "letter"),
            self.changed
        ))?;
        lines
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what): &(_, String)| print(format_args!("  {count} {what}")))
    }
}
