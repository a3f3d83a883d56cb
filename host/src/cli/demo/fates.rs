//! What became of each of the demo's records, as the engine told it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::delivery::{Job, Write, Written};
use crate::route::{Finished, Observer, Sent};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Fate {
    pub attempts: u32,
    /// Set once the record has left the source.
    pub ending: Option<String>,
}

/// By partition and offset on the source.
pub type Place = (i32, i64);

#[derive(Clone, Default)]
pub struct Fates(watch::Sender<BTreeMap<Place, Fate>>);

impl Fates {
    pub async fn of(&self, place: Place) -> Result<Fate> {
        let mut fates = self.0.subscribe();
        let ended = fates.wait_for(|fates| fates.get(&place).is_some_and(|fate| fate.ending.is_some()));
        let fates = tokio::time::timeout(PATIENCE, ended)
            .await
            .ok()
            .context("a record was not processed; stop any other demo on this cluster")?;
        Ok(fates?[&place].clone())
    }

    fn note(&self, job: &Job, ending: Option<String>) {
        let record = &job.record;
        let place =
            (record.origin.partition, if record.redrive.is_some() { record.offset } else { record.origin.offset });
        self.0.send_modify(|fates| drop(fates.insert(place, Fate { attempts: job.attempt, ending })));
    }
}

impl Observer for Fates {
    fn attempted(&mut self, Finished { job, result, .. }: &Finished) {
        self.note(job, result.is_ok().then(|| "processed".into()));
    }

    fn sent(&mut self, Sent { job, write, written, .. }: &Sent, topic: &dyn Fn() -> String) {
        let (verb, evidence) = match (written, &**write) {
            (Written::Acknowledged, Write::Retry { evidence, .. }) => ("waits on", evidence),
            (Written::Acknowledged, Write::Park(_, evidence)) => ("parked on", evidence),
            (Written::Acknowledged, Write::Skip(evidence)) => ("skipped, as noted on", evidence),
            _ => return,
        };
        self.note(job, Some(format!("{}: {verb} {}", evidence.classified.class().name(), topic())));
    }
}
