//! A whole control topic, folded into a `ControlState`.

use std::collections::BTreeMap;

use nixie_core::control::{ControlState, Stage};
use nixie_core::record::{Content, Role};

use super::control_record::records;
use crate::input::NOW;

pub fn check(input: &[u8]) {
    let records = records(input);
    let mut state = ControlState::default();
    let mut last_of_key = BTreeMap::new();
    for (offset, record) in (0..).zip(&records) {
        if state.apply(offset, record).is_ok() {
            last_of_key.insert(record.key(), (offset, record));
        }
        assert!(state.has_reached(offset) && !state.has_reached(offset + 1));
    }

    // An instance that starts after compaction must agree with one that read it all.
    let mut compacted = ControlState::default();
    for (offset, record) in BTreeMap::from_iter(last_of_key.into_values().filter(|(_, it)| it.value().is_some())) {
        compacted.apply(offset, record).unwrap();
    }
    assert_eq!((compacted.active_releases(), compacted.releases()), (state.active_releases(), state.releases()));
    assert_eq!((compacted.pause(), compacted.flood()), (state.pause(), state.flood()));
    assert_eq!(compacted.comparison(NOW), state.comparison(NOW));

    let resumed = state.resume().map(|(offset, _)| offset);
    assert!(state.flood().is_none_or(|(offset, _)| Some(offset) > resumed));
    assert_eq!(state.pause().is_some(), state.last_command_offset() > resumed);
    serves_the_newest_live_release(&state);
    for now in [NOW, i64::MAX] {
        garbage_collection_changes_nothing_that_serves(state.clone(), records.len() as i64, now);
    }
}

fn serves_the_newest_live_release(state: &ControlState) {
    let active_releases = state.active_releases();
    let releases = state.releases();
    for (role, serving) in Role::ALL.into_iter().zip([active_releases.processor, active_releases.classifier]) {
        let mut live = releases.iter().filter(|it| matches!(it.stage, Stage::Live { .. }) && it.roles.contains(&role));
        assert_eq!(serving, live.find(|it| state.ending(&it.id).is_none()).map(|it| it.id.clone()));
    }
}

/// This must also hold halfway, since instances follow each deletion.
fn garbage_collection_changes_nothing_that_serves(mut state: ControlState, end: i64, now: i64) {
    let active_releases = state.active_releases();
    let garbage = state.garbage(now);
    let reports = state.live_reports(now).count();
    assert!(!garbage.chunks_of.iter().any(|release| active_releases.has(&release.id)));
    for (offset, key) in (end..).zip(&garbage.keys) {
        state.apply(offset, &Content::new(Some(key.as_bytes()), None, [])).unwrap();
        assert_eq!((&state.active_releases(), state.live_reports(now).count()), (&active_releases, reports));
    }
    assert_eq!(state.garbage(now).keys, [""; 0]);
}
