//! A whole control topic, folded into the board.

use std::collections::BTreeMap;

use nixie_core::control::{ControlState, Stage};
use nixie_core::record::{Content, Role};

use super::control_record::records;
use crate::input::NOW;

pub fn check(input: &[u8]) {
    let (records, mut board, mut last_of_key) = (records(input), ControlState::default(), BTreeMap::new());
    for (offset, record) in (0..).zip(&records) {
        if board.apply(offset, record).is_ok() {
            last_of_key.insert(record.key(), (offset, record));
        }
        assert!(board.has_reached(offset) && !board.has_reached(offset + 1));
    }

    // An instance that starts after compaction must agree with one that read it all.
    let mut compacted = ControlState::default();
    for (offset, record) in BTreeMap::from_iter(last_of_key.into_values().filter(|(_, it)| it.value().is_some())) {
        compacted.apply(offset, record).unwrap();
    }
    assert_eq!((compacted.lineup(), compacted.releases()), (board.lineup(), board.releases()));
    assert_eq!((compacted.pause(), compacted.flood()), (board.pause(), board.flood()));
    assert_eq!(compacted.comparison(NOW), board.comparison(NOW));

    let resumed = board.resume().map(|(offset, _)| offset);
    assert!(board.flood().is_none_or(|(offset, _)| Some(offset) > resumed));
    assert_eq!(board.pause().is_some(), board.last_order() > resumed);
    serves_the_newest_live_release(&board);
    for now in [NOW, i64::MAX] {
        tidying_changes_nothing_that_serves(board.clone(), records.len() as i64, now);
    }
}

fn serves_the_newest_live_release(board: &ControlState) {
    let (lineup, releases) = (board.lineup(), board.releases());
    for (role, serving) in Role::ALL.into_iter().zip([lineup.processor, lineup.classifier]) {
        let mut live = releases.iter().filter(|it| matches!(it.stage, Stage::Live { .. }) && it.roles.contains(&role));
        assert_eq!(serving, live.find(|it| board.ending(&it.id).is_none()).map(|it| it.id.clone()));
    }
}

/// Also halfway, since instances follow each erasure.
fn tidying_changes_nothing_that_serves(mut board: ControlState, end: i64, now: i64) {
    let (lineup, litter, reports) = (board.lineup(), board.litter(now), board.live_reports(now).count());
    assert!(!litter.chunks_of.iter().any(|release| lineup.has(&release.id)));
    for (offset, key) in (end..).zip(&litter.keys) {
        board.apply(offset, &Content::new(Some(key.as_bytes()), None, [])).unwrap();
        assert_eq!((&board.lineup(), board.live_reports(now).count()), (&lineup, reports));
    }
    assert_eq!(board.litter(now).keys, [""; 0]);
}
