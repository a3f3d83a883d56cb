//! Texts that change whenever an operator would decide differently, so that an order given on an old view is refused.

use crate::clock::now;
use crate::control::ControlState;
use crate::delivery::HoldReason;
use crate::record::sha256;

/// This covers what a pause or a resume starts or ends.
pub fn holds_revision(state: &ControlState) -> String {
    let pause = state.pause().map(|_| state.last_command_offset());
    short_hash(format!("{pause:?} {:?} {}", state.flood().map(|(offset, _)| offset), has_deploy_hold(state)))
}

pub fn releases_revision(state: &ControlState) -> String {
    short_hash(state.current().map(|it| format!("{} {} {}\n", it.id, it.stage, it.attribution.at)).collect())
}

pub fn has_deploy_hold(state: &ControlState) -> bool {
    state.live_reports(now()).flat_map(|report| &report.holds).any(|hold| hold == HoldReason::BrokenDeploy.name())
}

fn short_hash(text: String) -> String {
    sha256(text.as_bytes())[..16].into()
}
