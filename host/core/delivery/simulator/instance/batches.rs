//! An instance's fetched records go to its machine, in batches where it allows them.

use std::collections::{BTreeMap, BTreeSet};

use super::Instance;
use crate::delivery::CallBatch;
use crate::delivery::simulator::broker::serial_of;
use crate::delivery::simulator::planted_bug::Bug;
use crate::delivery::simulator::record_checker::Outcome;
use crate::delivery::simulator::scenario::RecordKind;
use crate::delivery::simulator::violation::Checked;
use crate::delivery::simulator::world::Environment;
use crate::record::{Fetched, FetchedBatch, FetchedRecord};

/// For each record of the fetch that has run, whether it succeeded.
type Results = BTreeMap<usize, bool>;

impl Instance {
    pub(super) fn take_fetched(&mut self, fetched: &FetchedBatch, env: &mut Environment) -> Checked {
        let count = if env.scenario.runs_batches { env.scenario.random.usize(..=3) } else { 0 };
        let unfit = env.scenario.random.i64(..);
        let fits = |record: &FetchedRecord| record.offset % 16 != unfit.rem_euclid(64);
        let mut results = Results::new();
        for batch in self.machine.plan_batches(fetched, 0..fetched.len(), count, fits) {
            self.run_batch(batch, fetched, &mut results, env)?;
        }
        for index in 0..fetched.len() {
            match (fetched.get(index), results.get(&index)) {
                (Fetched::End { partition, next }, _) => self.machine.reached_end(partition, next),
                (Fetched::Record(record), Some(&has_succeeded)) => self.take_result(&record, has_succeeded, env)?,
                (Fetched::Record(record), None) if !results.is_empty() && env.scenario.has(Bug::SettlesWholeBatch) => {
                    self.machine.advance(record.partition, record.offset + 1);
                }
                (Fetched::Record(record), None) => self.machine.fetched(record.partition, record.to_record()),
            }
        }
        Ok(())
    }

    fn run_batch(
        &self,
        mut batch: CallBatch,
        fetched: &FetchedBatch,
        results: &mut Results,
        env: &mut Environment,
    ) -> Checked {
        let mut succeeded = BTreeSet::new();
        let before = results.clone();
        while let Some((_, index)) = batch.start_next() {
            let serial = serial_of(&fetched.record(index).expect("a batch has only records").to_record());
            self.check_may_call(serial, env)?;
            env.checker.runs_in_batch(serial, &succeeded)?;
            // The plugin traps, or its time is up.
            if env.scenario.random.u8(..40) == 0 {
                env.count("batch cut short");
                if env.scenario.random.bool() {
                    *results = before;
                }
                break;
            }
            let has_succeeded = !env.would_fail(serial);
            results.insert(index, has_succeeded);
            if has_succeeded {
                succeeded.insert(serial);
            } else if !env.scenario.has(Bug::RunsPastFailureInBatch) {
                env.count("failure in a batch");
                batch.fail();
            }
        }
        Ok(())
    }

    fn take_result(&mut self, record: &FetchedRecord, has_succeeded: bool, env: &mut Environment) -> Checked {
        let serial = serial_of(&record.to_record());
        let has_no_output = env.checker.records[serial].kind == RecordKind::Good { has_output: false };
        if has_succeeded && has_no_output && self.machine.processed_in_batch(record).is_some() {
            env.count("settled in a batch");
            self.check_may_call(serial, env)?;
            env.checker.call_began(env.now, serial, true)?;
            env.checker.call_ended(serial);
            env.checker.finished(serial);
            return env.checker.ended(serial, Outcome::Processed);
        }
        let Some(job) = self.machine.called_in_batch(record.partition, record.to_record()) else {
            env.count("dropped batch result");
            return Ok(());
        };
        self.begin_call(job, env)?;
        // A classifier may take its time.
        if has_succeeded || env.scenario.random.bool() {
            let call = self.calls.pop().expect("it has just begun");
            self.machine.call_finished(call.job.handle, env.end_call(&call)?);
        }
        Ok(())
    }
}
