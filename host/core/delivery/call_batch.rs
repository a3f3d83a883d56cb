//! Many calls handed out at once, for a spare core to make one after another. They count as one call in flight.

use super::{Job, Machine};

impl Machine {
    /// Returns up to `count` calls. There are none unless half as many are ready and nothing slows the route.
    pub fn start_call_batch(&mut self, count: usize) -> Vec<Job> {
        let is_slowed = self.breaker.is_open() || self.rate_limiter.is_limiting() || self.concurrency.is_reduced();
        let may_start = self.next_call_at().is_some() && !self.scheduler.has_refused_outputs();
        if is_slowed || !may_start || self.scheduler.ready_count() < count / 2 {
            return Vec::new();
        }
        let jobs: Vec<_> = (0..count).map_while(|_| self.take_ready()).collect();
        self.calls_in_flight += usize::from(!jobs.is_empty());
        jobs
    }

    /// Must follow every batch. Each call that `began` is then in flight like any other, until
    /// [`Self::call_finished`]. The rest are ready again, and have spent no attempt.
    pub fn end_call_batch(&mut self, began: usize, rest: impl IntoIterator<Item = Job>) {
        self.calls_in_flight = self.calls_in_flight + began - 1;
        for job in rest {
            let Some(slot) = self.slot_of(job.handle) else { continue };
            let (_, partition) = self.record_and_partition(slot);
            partition.in_flight -= 1;
            self.make_ready(slot);
        }
    }
}
