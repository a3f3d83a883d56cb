//! The simulated plugins, and the service behind them.

use super::broker::identify;
use super::planted_bug::Bug;
use super::record_checker::Outcome;
use super::scenario::{RecordKind, pick};
use super::violation::{Checked, Violation, require};
use super::world::Environment;
use crate::delivery::Job;
use crate::record::{Class, ClassifiedFailure, Failure, Millis, Output};

pub type CallResult = Result<Vec<Output>, Box<ClassifiedFailure>>;

pub struct Call {
    pub job: Job,
    pub ends_at: Millis,
    /// Only the classifier runs.
    pub is_classification: bool,
    /// The other calls of its batch. They are handed back when it ends.
    pub rest_of_batch: Option<Vec<Job>>,
    pub failure: Option<Class>,
    /// Its partition has gone since it began.
    pub is_stale: bool,
}

impl Environment {
    pub fn begin_call(&mut self, job: Job, rest_of_batch: Option<Vec<Job>>) -> Result<Call, Violation> {
        let (position, serial) = identify(&job);
        let mut longest = pick(&mut self.scenario.random, [5, 5, 5, 5, 50, 400]);
        let failure = if self.scenario.outage.contains(&self.now) {
            self.count("outage call");
            longest = pick(&mut self.scenario.random, [5, 5000]);
            let class = pick(&mut self.scenario.random, [Class::Transient, Class::Transient, Class::Systemic]);
            Some(if self.scenario.has(Bug::CallsOutageADefect) { Class::Defect } else { class })
        } else {
            match self.checker.records[serial].kind {
                RecordKind::Bad(class) => Some(class),
                RecordKind::Good { .. } | RecordKind::BadOutput => None,
            }
        };
        self.check_is_due(&job)?;
        self.checker.call_began(position, serial, failure.is_none())?;
        let ends_at = self.now + self.scenario.random.i64(1..=longest);
        Ok(Call { job, ends_at, is_classification: false, rest_of_batch, failure, is_stale: false })
    }

    pub fn begin_classification(&mut self, job: Job) -> Call {
        let ends_at = self.now + self.scenario.random.i64(1..50);
        Call {
            job,
            ends_at,
            is_classification: true,
            rest_of_batch: None,
            failure: Some(Class::Defect),
            is_stale: false,
        }
    }

    pub fn end_call(&mut self, call: &Call) -> Result<CallResult, Violation> {
        let (position, serial) = identify(&call.job);
        if !call.is_stale && !call.is_classification {
            self.checker.call_ended(position, serial);
        }
        Ok(match (call.failure, self.checker.records[serial].kind) {
            (Some(class), _) => {
                let retry_after = pick(&mut self.scenario.random, [None, None, None, Some(50), Some(1000)]);
                let failure = Failure { hint: Some(class), retry_after, ..Failure::default() };
                Err(Box::new(ClassifiedFailure { failure, ..ClassifiedFailure::default() }))
            }
            (None, RecordKind::Good { has_output: false }) => {
                self.checker.ended(position, serial, Outcome::Processed)?;
                Ok(Vec::new())
            }
            (None, _) => Ok(vec![Output { topic: "out".into(), content: None, label: None }]),
        })
    }

    /// A due time is stored on the wall clock, so it says nothing once that has been stepped.
    fn check_is_due(&self, job: &Job) -> Checked {
        let (position @ (partition, offset), serial) = identify(job);
        let was_stepped = self.clock_stepped_at >= Some(self.checker.records[serial].produced_at);
        let is_due = self.wall() >= self.broker.logs[&partition].records[&offset].due_at;
        require(is_due || was_stepped, Violation::RanEarly { position })
    }
}
