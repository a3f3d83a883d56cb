//! The demo ends by fixing a dead letter and redriving it.

use anyhow::{Context, Result};
use tokio::task::block_in_place;

use super::{Demo, print, table};
use crate::cli::dlt::{advice, audit};
use crate::clock::now;
use crate::config::Tracing;
use crate::dlt::batch::{BatchAction, BatchExecutor, BatchRequest, PreparedBatch, RedriveOptions, RedriveTarget};
use crate::dlt::fix::Fix;
use crate::dlt::{CancelToken, DltContext, DltTopics, Filter, RecordId};
use crate::letter::AuditEvent;
use crate::record::Origin;
use crate::telemetry::Tracer;

const FIXED: &str = "loan-created member=M-999 payload=ok";

impl Demo {
    pub(super) async fn repair(&self, letter: &Origin, tracer: &Tracer) -> Result<()> {
        let topics = DltTopics::of_routes(std::slice::from_ref(&self.route));
        let context = DltContext::new(&self.cluster, topics, &Tracing::default());
        let options = RedriveOptions::new(RedriveTarget::Source, Fix::Value(FIXED.into()));
        let request = BatchRequest {
            action: BatchAction::Redrive(RedriveOptions { force: true, ..options }),
            filter: Filter { ids: [letter.into()].into(), now: now(), ..Filter::default() },
            batch: Some(format!("demo-{}", now())),
            operator: "demo".into(),
            reason: Some("wrong member".into()),
            snapshot: None,
            leaves_out_closed: false,
        };
        let cancel = &CancelToken::default();
        let mut prepared =
            block_in_place(|| PreparedBatch::prepare(&context, request, cancel)).map_err(advice::to_error)?;
        for (_, outgoing) in prepared.plan.outgoing() {
            let [before, after] = [&outgoing.original, outgoing.content()]
                .map(|it| String::from_utf8_lossy(it.value().unwrap_or_default()));
            print(format_args!("   - {before}\n   + {after}\n"))?;
        }
        let mut events = Vec::new();
        let mut note = |event: &AuditEvent| {
            events.push(event.clone());
            Ok(())
        };
        let outcome = block_in_place(|| BatchExecutor { tracer, cancel }.execute(&mut prepared, &mut note));
        let outcome = outcome.map_err(advice::to_error)?.worded(advice::describe_error);
        print(table(audit::HEAD, events.iter().map(audit::cells)))?;
        let written = events.iter().find_map(|event| event.new_id.as_ref()?.parse::<RecordId>().ok());
        let written =
            written.with_context(|| format!("the redrive failed: {}", outcome.stopped.unwrap_or_default()))?;
        let outcome = self.outcomes.of((written.partition, written.offset)).await?;
        print(format_args!(
            "\n   That is its audit event. At {written} the record is {}.",
            outcome.ending.unwrap_or_default()
        ))
    }
}
