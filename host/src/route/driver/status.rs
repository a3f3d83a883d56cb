//! Tells the observers and the control topic how the route stands.

use super::Driver;
use crate::delivery::HoldReason;
use crate::record::{Millis, PartitionId};
use crate::route::observers::Status;
use crate::route::problems;

const STATUS_INTERVAL: Millis = 1_000;

impl Driver {
    pub(super) fn report_status(&mut self) {
        self.report_status_at = self.clock.monotonic + STATUS_INTERVAL;
        let ends_at = self.machine.deploy_hold_ends_at();
        let known = &mut self.hold_details.deploy_hold_ends_at;
        *known = known.filter(|(at, _)| Some(*at) == ends_at).or(ends_at.map(|at| (at, self.clock.to_wall(at))));
        let stuck = &self.machine.stuck_partitions();
        let holds = &Vec::from_iter(HoldReason::ALL.into_iter().filter(|reason| self.machine.is_held(*reason)));
        let mut problems = problems::describe(&self.route, holds, &self.hold_details, stuck, &self.gaps, &self.writer);
        let last_recovery_error = self.readers.last_recovery_error();
        let retry_problems = &self.machine.retry_problems();
        problems.extend(
            retry_problems.iter().map(|problem| problems::of_retries(&self.route, problem, last_recovery_error)),
        );
        self.source_monitor.refresh();
        if self.source_monitor.take_rejoin() {
            tracing::info!(
                route = self.route.name,
                "some partitions have no owner, so this member joins its group again"
            );
            self.consumer.rejoin();
        }
        let source_faults = self.source_monitor.faults.as_ref();
        let is_own = |topic: &str, index| {
            let topic = self.route.topics.iter().position(|source| source == topic);
            topic.is_some_and(|topic| self.machine.is_assigned(PartitionId { topic, index }))
        };
        problems.extend(source_faults.into_iter().flat_map(|faults| problems::of_sources(faults, is_own)));
        let problems = &problems;
        let waiting = &self.machine.waiting();
        let limits = self.machine.limits();
        let status = Status {
            clock: self.clock,
            holds,
            stuck,
            gaps: &self.gaps,
            problems,
            retry_problems,
            source_faults,
            waiting,
            limits,
            plugins: &self.version.plugins,
        };
        self.observers.iter_mut().for_each(|observer| observer.status(&status));
        self.recent_outcomes.fade(self.clock.monotonic);
        if let Some(control) = &mut self.control {
            control.report(&status, &self.machine, &self.version, &self.recent_outcomes);
        }
        // One instance counts for all: the owner of the first source's first partition.
        self.backlog.set_running(self.machine.is_assigned(PartitionId { topic: 0, index: 0 }));
    }
}
