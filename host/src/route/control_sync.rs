//! The I/O between a route's task and its control topic: commands come in, and reports and flood holds go out.
//!
//! Nothing here waits. `delivery/control_sync.rs` decides what the commands and holds mean.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;

use super::inputs::Input;
use super::observers::Status;
use crate::clock::now;
use crate::control::{ActivePlugin, ControlRecord, ControlState, FloodRecord, HEARTBEAT, InstanceReport};
use crate::delivery::Machine;
use crate::fleet::ControlTopic;
use crate::kafka::DeliveryFuture;
use crate::record::{Millis, MonotonicTime};
use crate::releases::Version;

const WARNING_INTERVAL: Millis = 60_000;
const MAX_PROBLEMS: usize = 100;

pub struct ControlSync {
    control: Arc<ControlTopic>,
    route: String,
    last_report: InstanceReport,
    /// Only one report is on its way at a time, so that none pile up while Kafka is away.
    report_in_flight: Option<DeliveryFuture>,
    warned_at: MonotonicTime,
}

impl ControlSync {
    pub fn join(control: &Arc<ControlTopic>, route: &str, machine: &mut Machine) -> Self {
        machine.join_control_topic(&control.instance, &control.state.borrow());
        let last_report = InstanceReport {
            id: control.instance.to_string(),
            nixie: env!("CARGO_PKG_VERSION").into(),
            started_at: now(),
            ..InstanceReport::default()
        };
        let control = control.clone();
        Self { control, route: route.into(), last_report, report_in_flight: None, warned_at: MonotonicTime::LONG_AGO }
    }

    pub fn state(&self) -> watch::Ref<'_, ControlState> {
        self.control.state.borrow()
    }

    /// Returns whether a command has taken effect, which its operator waits to hear.
    pub fn sync(&self, machine: &mut Machine) -> bool {
        let obeyed_before = machine.last_obeyed_command();
        if let Some(resume) = machine.sync_control(&self.state()) {
            tracing::info!(route = self.route, by = resume.attribution.by, "route resumed");
        }
        machine.last_obeyed_command() != obeyed_before
    }

    pub fn publish_flood_hold(&self, plugins: String) {
        let hold = FloodRecord { attribution: self.control.attribution(), plugins };
        self.control.warn_on_failure(self.control.send(&ControlRecord::Flood(hold)));
    }

    pub fn erase_flood_hold(&self) {
        self.control.warn_on_failure(self.control.delete(ControlRecord::FLOOD_KEY));
    }

    pub fn report(&mut self, status: &Status, machine: &Machine, version: &Version, inputs: &[Input]) {
        match self.report_in_flight.as_mut().map(FutureExt::now_or_never) {
            Some(None) => return,
            Some(Some(Err(cause))) if status.clock.monotonic - self.warned_at >= WARNING_INTERVAL => {
                self.warned_at = status.clock.monotonic;
                let topic = &self.control.topic;
                tracing::warn!(route = self.route, topic, %cause, "`nixie status` cannot see this instance");
            }
            _ => {}
        }
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for id in machine.assigned() {
            partitions.entry(inputs[id.topic].topic.to_string()).or_default().push(id.index);
        }
        let in_use = version.plugins.in_use();
        let report = InstanceReport {
            partitions,
            plugins: in_use
                .map(|(role, stage, it)| ActivePlugin { role, stage: stage.into(), plugin: it.label.to_string() })
                .collect(),
            releases: version.releases.clone(),
            refusals: version.refusals.clone(),
            shadow: version.plugins.shadow.as_ref().map(|shadow| shadow.comparison()),
            holds: status.holds.iter().map(|hold| hold.name().into()).collect(),
            troubles: status.problems.iter().take(MAX_PROBLEMS).cloned().collect(),
            stranded: if status.stuck.is_empty() { 0 } else { machine.stranded_count() },
            obeyed: machine.last_obeyed_command(),
            ..self.last_report.clone()
        };
        self.report_in_flight = None;
        // Readers judge a report's age by the wall clock.
        let is_fresh = (0..HEARTBEAT).contains(&(status.clock.wall - self.last_report.at));
        if report != self.last_report || !is_fresh {
            self.last_report = InstanceReport { at: status.clock.wall, ..report };
            let record = ControlRecord::Instance(Box::new(self.last_report.clone()));
            self.report_in_flight = Some(self.control.send(&record));
        }
    }

    /// Erases the instance's report. The acknowledgement also covers what was written before.
    pub fn leave(&self) -> DeliveryFuture {
        self.control.delete(&self.last_report.key())
    }
}
