//! The simulated plugins, and the service behind them.

use super::broker::serial_of;
use super::planted_bug::Bug;
use super::record_checker::{Outcome, Serial};
use super::scenario::{RecordKind, pick};
use super::violation::Violation;
use super::world::Environment;
use crate::delivery::Job;
use crate::record::{Class, ClassifiedFailure, Failure, Millis, Output};

pub type CallResult = Result<Vec<Output>, Box<ClassifiedFailure>>;

pub struct Call {
    pub job: Job,
    pub ends_at: Millis,
    /// Only the classifier runs.
    pub is_classification: bool,
    pub failure: Option<Class>,
    /// Its partition has gone since it began.
    pub is_stale: bool,
    pub has_stalled: bool,
    is_in_outage: bool,
}

impl Environment {
    pub fn would_fail(&self, serial: Serial) -> bool {
        self.scenario.outage.contains(&self.now) || matches!(self.checker.records[serial].kind, RecordKind::Bad(_))
    }

    pub fn begin_call(&mut self, job: Job) -> Result<Call, Violation> {
        let serial = serial_of(&job.record);
        let is_in_outage = self.scenario.outage.contains(&self.now);
        let mut longest = pick(&mut self.scenario.random, [5, 5, 5, 5, 50, 400]);
        let failure = if is_in_outage {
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
        self.checker.call_began(self.now, serial, failure.is_none())?;
        let ends_at = self.now + self.scenario.random.i64(1..=longest);
        Ok(Call { job, ends_at, is_classification: false, failure, is_stale: false, has_stalled: false, is_in_outage })
    }

    pub fn begin_classification(&mut self, job: Job) -> Call {
        let ends_at = self.now + self.scenario.random.i64(1..50);
        Call {
            job,
            ends_at,
            is_classification: true,
            failure: Some(Class::Defect),
            is_stale: false,
            has_stalled: false,
            is_in_outage: false,
        }
    }

    pub fn end_call(&mut self, call: &Call) -> Result<CallResult, Violation> {
        let serial = serial_of(&call.job.record);
        if !call.is_stale && !call.is_classification {
            self.checker.call_ended(serial);
        }
        let kind = self.checker.records[serial].kind;
        let Some(class) = call.failure else {
            self.checker.finished(serial);
            if kind == (RecordKind::Good { has_output: false }) {
                return self.checker.ended(serial, Outcome::Processed).map(|()| Ok(Vec::new()));
            }
            return Ok(Ok(vec![Output { topic: "out".into(), content: None, label: None }]));
        };
        let random = &mut self.scenario.random;
        let retry_after = pick(random, [None, None, None, Some(50), Some(1000)]);
        let error_type = if call.is_in_outage { pick(random, ["http.503", "http.429", "http.timeout"]) } else { "bad" };
        // An operator may cut a bad record's wait short, and a stall or a jump of the clock voids the failure.
        let is_binding = matches!(kind, RecordKind::Good { .. }) && !call.is_stale && !call.has_stalled;
        if let Some(wait) = retry_after.filter(|_| is_binding && self.clock_stepped_at < Some(call.ends_at - 5000)) {
            self.checker.asked_to_wait(serial, self.now + wait.min(self.scenario.policy.max_retry_after()));
        }
        let failure = Failure { error_type: error_type.into(), hint: Some(class), retry_after, ..Failure::default() };
        Ok(Err(Box::new(ClassifiedFailure { failure, ..ClassifiedFailure::default() })))
    }
}
