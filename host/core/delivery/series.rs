//! Many calls handed out at once, to be made one after another. Together they count as one call in flight.

use super::entry::State;
use super::{Job, Machine};
use crate::record::Millis;

impl Machine {
    /// Up to `count` calls. It is empty unless half as many are ready and nothing paces the route.
    pub fn start_series(&mut self, now: Millis, count: usize) -> Vec<Job> {
        let is_paced = self.breaker.is_open() || self.policy.rate_limit.is_some();
        if is_paced || self.next_call_at().is_none() || self.schedule.ready_count() < count / 2 {
            return Vec::new();
        }
        let jobs: Vec<_> = (0..count).map_while(|_| self.take_ready(now)).collect();
        self.calls_in_flight += usize::from(!jobs.is_empty());
        jobs
    }

    /// Must follow every series. Each call that `began` is then in flight like any other, until
    /// [`Self::call_finished`]. The rest are ready again, and have spent no attempt.
    pub fn end_series(&mut self, began: usize, rest: impl IntoIterator<Item = Job>) {
        self.calls_in_flight = self.calls_in_flight + began - 1;
        for job in rest {
            let Some(slot) = self.slot_of(job.ticket) else { continue };
            let (entry, partition) = self.entry_and_partition(slot);
            entry.state = State::Waiting;
            partition.in_flight -= 1;
            self.make_ready(slot);
        }
    }
}
