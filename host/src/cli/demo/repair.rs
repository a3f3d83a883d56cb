//! The demo ends by fixing a dead letter and redriving it.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use super::{Demo, print, table};
use crate::cli::dlt::audit;
use crate::clock::now;
use crate::config::Tracing;
use crate::desk::errand::{Deed, Errand, Redrive};
use crate::desk::fix::Fix;
use crate::desk::plan::Target;
use crate::desk::{Desk, Filter, Id};
use crate::letter::Event;
use crate::record::Origin;
use crate::telemetry::Tracer;

const FIXED: &str = "loan-created member=M-999 payload=ok";

impl Demo {
    pub(super) async fn repair(&self, letter: &Origin, tracer: &Tracer) -> Result<()> {
        let mut desk = Desk::of_routes(&self.cluster, std::slice::from_ref(&self.route), &Tracing::default());
        let errand = Errand {
            deed: Deed::Redrive(Redrive { is_forced: true, ..Redrive::to(Target::Source, Fix::Value(FIXED.into())) }),
            filter: Filter { ids: [letter.into()].into(), now: now(), ..Filter::default() },
            batch: Some(format!("demo-{}", now())),
            operator: "demo".into(),
            reason: Some("wrong member".into()),
            snapshot: None,
        };
        let prepared = desk.prepare(errand).await?;
        for (_, parcel) in prepared.plan.parcels() {
            let [before, after] =
                [&parcel.original, parcel.content()].map(|it| String::from_utf8_lossy(it.value().unwrap_or_default()));
            print(format_args!("   - {before}\n   + {after}\n"))?;
        }
        let mut events = Vec::new();
        let mut note = |event: &Event| {
            events.push(event.clone());
            Ok(())
        };
        let tally = desk.perform(&prepared, tracer, &AtomicBool::new(false), &mut note).await?.tally;
        print(table(audit::HEAD, events.iter().map(audit::cells)))?;
        let written = events.iter().find_map(|event| event.new_id.as_ref()?.parse::<Id>().ok());
        let written = written.with_context(|| format!("the redrive failed: {}", tally.stopped.unwrap_or_default()))?;
        let outcome = self.outcomes.of((written.partition, written.offset)).await?;
        print(format_args!(
            "\n   That is its audit event. At {written} the record is {}.",
            outcome.ending.unwrap_or_default()
        ))
    }
}
