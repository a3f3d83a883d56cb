//! Telling a front end how far long work has got.

/// A counter reports once in this many single steps, so that a scan does not pay for a report on each record.
const STEPS_PER_REPORT: u64 = 256;

pub trait ProgressReporter: Send + Sync {
    /// Starts a task of `total` units. The callback is told how many are done, and is dropped when the task ends.
    fn start(&self, unit: &'static str, total: u64) -> Box<dyn FnMut(u64)>;
}

pub struct ProgressCounter {
    report: Option<Box<dyn FnMut(u64)>>,
    done: u64,
}

impl ProgressCounter {
    pub fn start(reporter: Option<&dyn ProgressReporter>, unit: &'static str, total: i64) -> Self {
        Self { report: reporter.map(|reporter| reporter.start(unit, total.max(0).unsigned_abs())), done: 0 }
    }

    pub fn step(&mut self) {
        self.done += 1;
        if self.done.is_multiple_of(STEPS_PER_REPORT) {
            self.advance(0);
        }
    }

    pub fn advance(&mut self, steps: usize) {
        self.done += steps as u64;
        if let Some(report) = &mut self.report {
            report(self.done);
        }
    }
}
