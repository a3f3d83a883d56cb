//! The broken promises that the checkers report.

use super::record_checker::{Outcome, Serial};
use super::scenario::RecordKind;
use crate::record::PartitionId;

pub type Checked = Result<(), Violation>;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the message")]
pub enum Violation {
    CommittedUnsettled { serial: Serial },
    LostByReset { serial: Serial },
    CheckpointMissing { partition: PartitionId },
    CommitFell { partition: PartitionId },
    LateCommitNotRepaired { partition: PartitionId },
    WrongOutcome { serial: Serial, kind: RecordKind, outcome: Outcome },
    CallOutOfOrder { serial: Serial },
    OutOfOrderInBatch { serial: Serial },
    OutputOutOfOrder { serial: Serial },
    OlderRecordRanLast { serial: Serial },
    RanEarly { serial: Serial },
    NeverSettled { serial: Serial },
    TooManyCalls,
    DrainOverdue,
    WriteLandedAfterRelease { serial: Serial },
    CalledAfterFence { serial: Serial },
    CalledWhilePaused,
    CalledDuringFloodHold,
    FloodHoldNotPublished,
    FloodHoldOutlastedSwap,
}

pub fn require(holds: bool, violation: Violation) -> Checked {
    if holds { Ok(()) } else { Err(violation) }
}
