//! The `batch` interface. The host picks each next record, so it always knows which one a plugin is working on.

use std::sync::{Arc, OnceLock};

use wasmtime::{Result, bail, ensure};

use super::bindings::{self, batch};
use super::outcome::{self, Outcome};
use super::state::InstanceState;
use crate::delivery::CallBatch;
use crate::record::{Failure, FetchedBatch, FetchedRecord, Output, Record};
use crate::registry::{Frame, Part};

/// A larger record gains nothing from a batch. This one is within every limit on a record.
const MAX_RECORD_BYTES: usize = 64 << 10;
/// The machine cannot count a batch's outputs against `max_pending` until it ends.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub fn fits_batch(record: &FetchedRecord) -> bool {
    record.content.size() <= MAX_RECORD_BYTES
}

/// Each result comes with its record's index in the fetch.
pub type BatchResults = Vec<(usize, BatchResult)>;

pub enum BatchResult {
    /// It has succeeded with no output.
    Processed,
    Called(Box<CalledRecord>),
}

pub struct CalledRecord {
    /// It has the trace that its outputs and log lines name.
    pub record: Record,
    pub result: Outcome<Vec<Output>>,
}

pub struct BatchState {
    fetched: Arc<FetchedBatch>,
    batch: CallBatch,
    /// The present record's index in the fetch.
    present: Option<usize>,
    /// The present record is copied only if the plugin asks for more than its value.
    record: OnceLock<Arc<Record>>,
    output_bytes: usize,
    pub results: BatchResults,
}

impl BatchState {
    pub fn new(fetched: Arc<FetchedBatch>, batch: CallBatch) -> Self {
        let results = Vec::with_capacity(batch.fetched_indexes().len());
        Self { fetched, batch, present: None, record: OnceLock::new(), output_bytes: 0, results }
    }

    /// Returns the `values` and `offsets` of `process-batch`. The plugin must ask for the values beyond `max_bytes`.
    pub fn values(&self, max_bytes: usize) -> (Vec<u8>, Vec<u32>) {
        let indexes = self.batch.fetched_indexes();
        let mut values = Vec::with_capacity(max_bytes.min(self.fetched.size() * indexes.len() / self.fetched.len()));
        let mut offsets = Vec::with_capacity(indexes.len() + 1);
        offsets.push(0);
        for FetchedRecord { content, .. } in indexes.filter_map(|index| self.fetched.record(index)) {
            let value = content.value().unwrap_or_default();
            let is_plain = Frame::new(Part::Value, value, content.header(Part::Value.header())).is_none();
            if is_plain && values.len() + value.len() <= max_bytes {
                values.extend_from_slice(value);
            }
            offsets.push(values.len() as u32);
        }
        (values, offsets)
    }

    pub fn record(&self) -> Option<&Arc<Record>> {
        let fetched = self.fetched.record(self.present?)?;
        Some(self.record.get_or_init(|| Arc::new(fetched.to_record())))
    }

    /// Whether a record has begun and has no result.
    pub fn is_unfinished(&self) -> bool {
        self.present.is_some()
    }

    #[cold]
    fn keep(&mut self, index: usize, result: Outcome<Vec<Output>>) {
        let copy = || self.fetched.record(index).expect("a batch has only records").to_record();
        let record = self.record.take().and_then(Arc::into_inner).unwrap_or_else(copy);
        match &result {
            Ok(outputs) => self.output_bytes += outputs.iter().map(|it| it.weight(&record.content)).sum::<usize>(),
            Err(_) => self.batch.fail(),
        }
        if self.output_bytes >= MAX_OUTPUT_BYTES {
            self.batch.end();
        }
        self.results.push((index, BatchResult::Called(Box::new(CalledRecord { record, result }))));
    }
}

impl batch::Host for InstanceState {
    #[inline]
    fn next(&mut self) -> Result<i32> {
        self.end_present_record(None)?;
        let Some(state) = &mut self.call.batch else { bail!("a batch was used outside its call") };
        // The route waits for the batch, so it ends once it has used up its turn on the core, or has had to wait.
        if self.call.call_timer.has_paused() {
            state.batch.end();
        }
        let next = state.batch.start_next();
        state.present = next.map(|(_, fetched_index)| fetched_index);
        self.call.logs_have_trace_id = false;
        Ok(next.map_or(-1, |(index, _)| index as i32))
    }

    fn fail(&mut self, failure: bindings::Failure) -> Result<()> {
        ensure!(self.call.batch.as_ref().is_some_and(|it| it.is_unfinished()), "`fail` was called with no record");
        self.end_present_record(Some(Box::new(outcome::from_plugin(failure))))
    }

    fn abandon(&mut self) -> Result<()> {
        bail!("the plugin has abandoned its batch")
    }
}

impl InstanceState {
    #[inline]
    fn end_present_record(&mut self, failure: Option<Box<Failure>>) -> Result<()> {
        let Some(state) = &mut self.call.batch else { return Ok(()) };
        let Some(index) = state.present else { return Ok(()) };
        let is_refused = self.call.undeclared_output.take().is_some() && failure.is_none();
        // That is the plugin's fault, so a single call must count it, and may fall back on an older version.
        ensure!(!is_refused, "the plugin named an undeclared output");
        state.present = None;
        let outputs = self.call.outputs.get_or_insert_default();
        if failure.is_none() && outputs.is_empty() {
            state.record.take();
            state.results.push((index, BatchResult::Processed));
        } else {
            let outputs = std::mem::take(outputs);
            self.budget.clear_outputs();
            state.keep(index, failure.map_or(Ok(outputs), Err));
        }
        Ok(())
    }
}
