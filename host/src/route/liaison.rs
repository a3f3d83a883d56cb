//! Between a route's task and its control topic: orders come in, and reports go out. Nothing here waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;

use super::inputs::Input;
use super::observers::Status;
use crate::clock::now;
use crate::control::{ControlRecord, Flood, HEARTBEAT, InUse, InstanceReport};
use crate::delivery::{Hold, Machine};
use crate::fleet::ControlTopic;
use crate::kafka::DeliveryFuture;
use crate::record::Millis;
use crate::releases::Version;

const REMIND_INTERVAL: Millis = 60_000;
const MAX_TROUBLES: usize = 100;

pub struct Liaison {
    control: Arc<ControlTopic>,
    route: String,
    /// The offsets of the last resume and the last flood that were acted on.
    resumed: Option<i64>,
    flooded: Option<i64>,
    /// The offset of a flood from before this instance started.
    inherited: Option<i64>,
    /// The machine's flood hold is on the board, or on its way there.
    is_flood_known: bool,
    obeyed: Option<i64>,
    last: InstanceReport,
    /// One report at a time, so that none pile up while Kafka is away.
    receipt: Option<DeliveryFuture>,
    warned_at: Millis,
}

impl Liaison {
    pub fn new(control: &Arc<ControlTopic>, route: &str) -> Self {
        let (id, nixie) = (control.instance.to_string(), env!("CARGO_PKG_VERSION").into());
        let resumed = control.board.borrow().resume().map(|(offset, _)| offset);
        Self {
            control: control.clone(),
            route: route.into(),
            resumed,
            flooded: None,
            inherited: control.board.borrow().flood().map(|(offset, _)| offset),
            is_flood_known: false,
            obeyed: None,
            last: InstanceReport { id, nixie, started_at: now(), ..InstanceReport::default() },
            receipt: None,
            warned_at: 0,
        }
    }

    /// Says whether there is news to report.
    pub fn steer(&mut self, machine: &mut Machine, version: &Version) -> bool {
        let (control, route) = (&self.control, &self.route);
        let board = control.board.borrow();
        if let Some((offset, order)) = board.resume().filter(|(offset, _)| Some(*offset) != self.resumed) {
            tracing::info!(route, by = order.stamp.by, "route resumed");
            machine.clear_flood();
            machine.park_stranded(now(), order.park.get(&*control.instance).copied().unwrap_or(0));
            (self.resumed, self.is_flood_known) = (Some(offset), false);
        }
        machine.set_paused(board.pause().is_some());

        let flood = board.flood().filter(|(_, flood)| flood.plugins == version.fingerprint);
        if let Some((offset, _)) = flood.filter(|(offset, _)| Some(*offset) != self.flooded) {
            machine.hold_for_flood();
            (self.flooded, self.is_flood_known) = (Some(offset), true);
        }
        if machine.is_held(Hold::Flood) && !std::mem::replace(&mut self.is_flood_known, true) {
            let flood = Flood { stamp: control.stamp(), plugins: version.fingerprint.clone() };
            control.expect(control.post(&ControlRecord::Flood(flood)));
        }

        let is_stopping = machine.is_held(Hold::Paused) && machine.has_calls_in_flight();
        !is_stopping && std::mem::replace(&mut self.obeyed, board.last_order()) != self.obeyed
    }

    /// A swap ends a flood hold, also for a later start or a later return to that version.
    pub fn swapped(&mut self, old: &Version, new: &Version) {
        let board = self.control.board.borrow();
        let was_held = std::mem::take(&mut self.is_flood_known);
        let flood = board.flood().filter(|(_, flood)| [&old.fingerprint, &new.fingerprint].contains(&&flood.plugins));
        // An instance that swapped sooner has been flooded by the new version already.
        if flood.is_some_and(|(offset, flood)| flood.plugins == new.fingerprint && Some(offset) != self.inherited) {
            return;
        }
        self.flooded = flood.map(|(offset, _)| offset).or(self.flooded);
        if was_held || flood.is_some() {
            self.control.expect(self.control.erase(ControlRecord::FLOOD_KEY));
        }
    }

    pub fn report(&mut self, status: &Status, machine: &Machine, version: &Version, inputs: &[Input]) {
        match self.receipt.as_mut().map(FutureExt::now_or_never) {
            Some(None) => return,
            Some(Some(Err(cause))) if status.now - self.warned_at >= REMIND_INTERVAL => {
                self.warned_at = status.now;
                let (route, topic) = (&self.route, &self.control.topic);
                tracing::warn!(route, topic, %cause, "`nixie status` cannot see this instance");
            }
            _ => {}
        }
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        machine
            .assigned()
            .for_each(|id| partitions.entry(inputs[id.topic].topic.to_string()).or_default().push(id.index));
        let in_use = version.plugins.in_use();
        let report = InstanceReport {
            partitions,
            plugins: in_use
                .map(|(role, stage, it)| InUse { role, stage: stage.into(), plugin: it.label.to_string() })
                .collect(),
            releases: version.releases.clone(),
            refusals: version.refusals.clone(),
            shadow: version.plugins.shadow.as_ref().map(|shadow| shadow.comparison()),
            holds: status.holds.iter().map(|hold| hold.name().into()).collect(),
            troubles: status.problems.iter().take(MAX_TROUBLES).cloned().collect(),
            stranded: if status.obstacles.is_empty() { 0 } else { machine.stranded_count() },
            obeyed: self.obeyed,
            ..self.last.clone()
        };
        self.receipt = None;
        if report != self.last || !(self.last.at..self.last.at + HEARTBEAT).contains(&status.now) {
            self.last = InstanceReport { at: status.now, ..report };
            self.receipt = Some(self.control.post(&ControlRecord::Instance(Box::new(self.last.clone()))));
        }
    }

    /// The receipt also covers what was posted before.
    pub fn leave(&self) -> DeliveryFuture {
        self.control.erase(&self.last.key())
    }
}
