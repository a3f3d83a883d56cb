//! Collects the outcome of each of the demo's records, as the engine reports it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::delivery::{Job, Write, WriteResult};
use crate::route::{FinishedCall, FinishedWrite, Observer};

const OUTCOME_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct RecordOutcome {
    pub attempts: u32,
    /// This is set once the record has left the source.
    pub ending: Option<String>,
}

/// A record's partition and offset on the source.
pub type PartitionOffset = (i32, i64);

#[derive(Clone, Default)]
pub struct RecordOutcomes(watch::Sender<BTreeMap<PartitionOffset, RecordOutcome>>);

impl RecordOutcomes {
    pub async fn of(&self, position: PartitionOffset) -> Result<RecordOutcome> {
        let mut outcomes = self.0.subscribe();
        let ended =
            outcomes.wait_for(|outcomes| outcomes.get(&position).is_some_and(|outcome| outcome.ending.is_some()));
        let outcomes = tokio::time::timeout(OUTCOME_TIMEOUT, ended)
            .await
            .ok()
            .context("a record was not processed; stop any other demo on this cluster")?;
        Ok(outcomes?[&position].clone())
    }

    fn note(&self, job: &Job, ending: Option<String>) {
        let record = &job.record;
        let position =
            (record.origin.partition, if record.redrive.is_some() { record.offset } else { record.origin.offset });
        self.0.send_modify(|outcomes| drop(outcomes.insert(position, RecordOutcome { attempts: job.attempt, ending })));
    }
}

impl Observer for RecordOutcomes {
    fn call_finished(&mut self, FinishedCall { job, result, .. }: &FinishedCall) {
        self.note(job, result.is_ok().then(|| "processed".into()));
    }

    fn needs_each_record(&self) -> bool {
        true
    }

    fn write_finished(&mut self, FinishedWrite { job, write, result, .. }: &FinishedWrite, topic: &dyn Fn() -> String) {
        let (verb, evidence) = match (result, &**write) {
            (WriteResult::Copied(..), Write::Retry { evidence, .. }) => ("waits on", evidence),
            (WriteResult::Acknowledged, Write::Park(_, evidence)) => ("parked on", evidence),
            (WriteResult::Acknowledged, Write::Skip(evidence)) => ("skipped, as noted on", evidence),
            _ => return,
        };
        self.note(job, Some(format!("{}: {verb} {}", evidence.classified.class().name(), topic())));
    }
}
