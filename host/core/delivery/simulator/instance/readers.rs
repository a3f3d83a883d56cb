//! An instance's simulated readers of the retry topics and the checkpoint topic.

use super::Instance;
use crate::checkpoint::{Recovered, RecoveryRequest};
use crate::delivery::CopyRequest;
use crate::delivery::simulator::planted_bug::Bug;
use crate::delivery::simulator::scenario::pick;
use crate::delivery::simulator::world::Environment;
use crate::record::Millis;

#[derive(Default)]
pub struct Readers {
    /// Each request has the time of its answer.
    recoveries: Vec<(Millis, Vec<RecoveryRequest>)>,
    copies: Option<(Millis, Box<CopyRequest>)>,
    inbox_position: Option<i64>,
}

impl Readers {
    pub fn recover(&mut self, requests: Vec<RecoveryRequest>, env: &mut Environment) {
        self.recoveries.push((env.now + pick(&mut env.scenario.random, [1, 20, 700]), requests));
    }

    pub fn read_copies(&mut self, request: Box<CopyRequest>, env: &mut Environment) {
        let earlier = self.copies.replace((env.now + pick(&mut env.scenario.random, [1, 5, 200]), request));
        assert!(earlier.is_none(), "only one read is in flight");
    }

    pub fn follow_inbox(&mut self, from: i64, env: &Environment) {
        let is_skipping = env.scenario.has(Bug::ReadsInboxFromItsEnd);
        self.inbox_position = Some(if is_skipping { env.broker.retry_logs.end(0) } else { from });
    }

    pub fn next_answer_at(&self) -> Option<Millis> {
        self.recoveries.iter().map(|(at, _)| *at).chain(self.copies.as_ref().map(|(at, _)| *at)).min()
    }
}

impl Instance {
    pub(super) fn answer_reads(&mut self, env: &mut Environment) {
        if let Some(position) = &mut self.readers.inbox_position {
            let end = env.broker.retry_logs.end(0).min(*position + env.scenario.random.i64(0..50));
            while *position < end && self.machine.wants_inbox() {
                self.machine.inbox_record(*position, env.broker.retry_logs.inbox_record(*position));
                *position += 1;
            }
        }
        let now = env.now;
        for (_, requests) in self.readers.recoveries.extract_if(.., |(at, _)| *at <= now) {
            for (request, mut outcome) in env.broker.retry_logs.recover(requests, env.wall()) {
                let has_pointer = request.commit.as_ref().is_some_and(|commit| commit.pointer.is_some());
                if let Ok(recovered) = &mut outcome {
                    if !recovered.entries.is_empty() {
                        env.count(if has_pointer { "takeover" } else { "takeover with no pointer" });
                    }
                    if !has_pointer && env.scenario.has(Bug::LoadsNothingWithoutPointer) {
                        *recovered = Recovered::default();
                    }
                    recovered.needs_claim &= !env.scenario.has(Bug::ClaimsOnlyWhenItWrites);
                }
                self.machine.recovered(request, outcome);
            }
        }
        if let Some((_, request)) = self.readers.copies.take_if(|(at, _)| *at <= now) {
            env.count("copy read");
            let count = pick(&mut env.scenario.random, [1, 3, usize::MAX]);
            let has_failed = env.scenario.random.u8(..10) == 0;
            let read = env.broker.retry_logs.read_copies(&request, count);
            self.machine.copies_read(if has_failed { Err("no leader".into()) } else { Ok(read) });
        }
    }
}
