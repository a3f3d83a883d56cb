//! The demo's end: a letter is fixed and redriven.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use super::{Demo, print, table};
use crate::cli::dlt::audit;
use crate::config::Tracing;
use crate::desk::act::Order;
use crate::desk::choice::Batch;
use crate::desk::export::Edit;
use crate::desk::fix::Fix;
use crate::desk::plan::{Plan, Target};
use crate::desk::{Desk, Filter, Id};
use crate::letter::{Action, Event};
use crate::record::Origin;
use crate::route::now;
use crate::telemetry::Tracer;

const FIXED: &str = "loan-created member=M-999 payload=ok";

impl Demo {
    pub(super) async fn repair(&self, letter: &Origin, tracer: &Tracer) -> Result<()> {
        let mut desk = Desk::of_routes(&self.cluster, std::slice::from_ref(&self.route), &Tracing::default());
        let batch = Batch { name: format!("demo-{}", now()), operator: "demo".into(), terms: String::new() };
        let mut choice =
            desk.choose(&Filter { ids: [letter.into()].into(), now: now(), ..Filter::default() }, &batch)?;
        let edit =
            Edit::read(serde_json::from_value(serde_json::json!({ "id": letter.to_string(), "value": FIXED }))?)?;
        let plan =
            Plan::redrive(&desk, &mut choice, &Target::Source, &Fix::From([(edit.id.clone(), edit)].into()), 1).await?;
        for (_, parcel) in plan.parcels() {
            let [before, after] =
                [&parcel.original, parcel.content()].map(|it| String::from_utf8_lossy(it.value().unwrap_or_default()));
            print(format_args!("   - {before}\n   + {after}\n"))?;
        }
        let order = Order {
            action: Action::Redrive,
            opening: &choice.opening,
            operator: &batch.operator,
            reason: Some("wrong member"),
            fix: Some("an edit"),
            is_addressed: true,
            rate: None,
            keeps_going: false,
            is_interrupted: &AtomicBool::new(false),
        };
        let mut events = Vec::new();
        let mut note = |event: &Event| {
            events.push(event.clone());
            Ok(())
        };
        let tally = desk.carry_out(&plan, &order, tracer, &mut note).await?;
        print(table(audit::HEAD, events.iter().map(audit::cells)))?;
        let landed = events.iter().find_map(|event| event.new_id.as_ref()?.parse::<Id>().ok());
        let landed = landed.with_context(|| format!("the redrive failed: {}", tally.stopped.unwrap_or_default()))?;
        let fate = self.fates.of((landed.partition, landed.offset)).await?;
        print(format_args!(
            "\n   That is its audit event. At {landed} the record is {}.",
            fate.ending.unwrap_or_default()
        ))
    }
}
