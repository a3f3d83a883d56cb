//! Runs the unread records in batches, and gives the machine their results in the order of the fetch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use super::Driver;
use crate::delivery::MIN_BATCH;
use crate::letter;
use crate::plugin::{BatchResult, CalledRecord, FinishedBatch, fits_batch};
use crate::record::{FetchedBatch, FetchedRecord, PartitionId};
use crate::route::calls::{BUG, FinishedCall};
use crate::route::observers::ProcessedRun;

impl Driver {
    #[inline]
    pub(super) fn runs_batches(&self) -> bool {
        self.batch_sizer.is_steady()
            && self.version.plugins.batch_processor().is_some()
            && self.machine.is_at_full_speed()
            && !self.observers.iter().any(|observer| observer.needs_each_record())
    }

    /// Whether the unread records should be kept for a batch.
    #[inline]
    pub(super) fn prefers_batches(&self) -> bool {
        self.unread.len() >= MIN_BATCH && self.runs_batches()
    }

    /// The machine is told nothing else meanwhile, which takes a few milliseconds as a rule, and 100 at most.
    pub(super) async fn run_batches(&mut self) -> Result<()> {
        let Some(processor) = self.version.plugins.batch_processor() else { return Ok(()) };
        let (records, count) = self.batch_sizer.size(self.unread.len());
        let indexes = self.unread.start..self.unread.start + records;
        // A sampled record needs its own span, with its own times.
        let tracer = &self.telemetry.tracer;
        let fits =
            |it: &FetchedRecord| fits_batch(it) && !letter::may_have_block(&it.content) && !tracer.would_record(it);
        let fetched = self.fetched.clone();
        let batches =
            self.machine.plan_batches(&fetched, indexes.clone(), processor.instances_for_batches(count), fits);

        let began = Instant::now();
        let mut calls = batches.into_iter().map(|batch| processor.clone().process_batch(fetched.clone(), batch));
        let finished = match calls.len() {
            1 => vec![calls.next().expect("there is one").await],
            _ => try_join_all(calls.map(tokio::spawn)).await.context(BUG)?,
        };
        self.read_clock();
        self.batch_sizer.batches_finished(&finished);
        let has_results = finished.iter().any(|batch| !batch.results.is_empty());
        if has_results {
            self.take_results(&fetched, finished, began);
        }
        if !has_results || !self.batch_sizer.is_steady() {
            self.admit_records(indexes.end - self.unread.start);
        }
        Ok(())
    }

    /// The records after the last result stay unread, for the next batch.
    fn take_results(&mut self, fetched: &FetchedBatch, finished: Vec<FinishedBatch>, began: Instant) {
        let took: Duration = finished.iter().map(|batch| batch.took).sum();
        let merge = |mut all: Vec<_>, mut more| {
            all.append(&mut more);
            all.sort_by_key(|(index, _)| *index);
            all
        };
        let results = finished.into_iter().map(|batch| batch.results).reduce(merge).unwrap_or_default();
        let times = (began, took / results.len() as u32);
        let mut run = None::<ProcessedRun>;
        let mut taken = 0;
        for (index, result) in results {
            self.admit_records(index - self.unread.start);
            self.unread.start += 1;
            let record = fetched.record(index).expect("a batch has only records");
            let called = match result {
                BatchResult::Called(called) => *called,
                BatchResult::Processed => match self.machine.processed_in_batch(&record) {
                    Some(sequence) => {
                        if let Some(ended) = run.take_if(|run| run.partition != record.partition) {
                            self.observers.iter_mut().for_each(|observer| observer.processed_in_batch(&ended));
                        }
                        let records = run.map_or(1, |run| run.records + 1);
                        run = Some(ProcessedRun { partition: record.partition, records, sequence, took: times.1 });
                        self.recent_outcomes.call_succeeded();
                        taken += 1;
                        continue;
                    }
                    None => CalledRecord { record: record.to_record(), result: Ok(Vec::new()) },
                },
            };
            taken += u64::from(self.take_called(record.partition, called, times));
        }
        for observer in &mut self.observers {
            run.iter().for_each(|run| observer.processed_in_batch(run));
            observer.batches_finished(taken);
        }
    }

    /// Returns whether the machine has taken the result.
    fn take_called(&mut self, partition: PartitionId, called: CalledRecord, times: (Instant, Duration)) -> bool {
        let Some(job) = self.machine.called_in_batch(partition, called.record) else { return false };
        let (plugins, (began, took)) = (Arc::clone(&self.version.plugins), times);
        let finished = match called.result {
            Ok(outputs) => Some(FinishedCall { job, began, took, plugins, version_index: 0, result: Ok(outputs) }),
            Err(failure) => self.calls.finish_failure(plugins, job, times, *failure),
        };
        finished.into_iter().for_each(|call| self.attempt_finished(call));
        true
    }
}
