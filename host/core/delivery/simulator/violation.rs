//! The broken promises that the checkers report.

use super::record_checker::{Outcome, Position, Serial};
use super::scenario::RecordKind;
use crate::record::PartitionId;

pub type Checked = Result<(), Violation>;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the message")]
pub enum Violation {
    CommittedUnsettled { position: Position },
    CommitFell { partition: PartitionId },
    LateCommitNotRepaired { partition: PartitionId },
    WrongOutcome { serial: Serial, kind: RecordKind, outcome: Outcome },
    CallOutOfOrder { position: Position },
    OutputOutOfOrder { position: Position },
    OlderRecordRanLast { serial: Serial },
    RanEarly { position: Position },
    NeverSettled { serial: Serial },
    TooManyCalls,
    DrainOverdue,
    WriteLandedAfterRelease { position: Position },
    CalledAfterFence { position: Position },
    CalledWhilePaused,
    CalledDuringFloodHold,
    FloodHoldNotPublished,
    FloodHoldOutlastedSwap,
}

pub fn require(holds: bool, violation: Violation) -> Checked {
    if holds { Ok(()) } else { Err(violation) }
}
