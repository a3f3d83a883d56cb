//! Judges a run by what the service and the broker saw. It knows nothing of the machine's state.

use std::collections::{BTreeMap, BTreeSet};

use super::scenario::Nature;
use crate::delivery::Ordering;
use crate::record::{Checkpoint, PartitionId};
use crate::record::{Class, Millis};

/// A record's number among all that were produced.
pub type Serial = usize;
/// One copy of a record, on a source or a retry topic.
pub type Copy = (PartitionId, i64);
pub type Tally = BTreeMap<&'static str, usize>;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the message")]
pub enum Violation {
    CommittedUnsettled { copy: Copy },
    CommitFell { partition: PartitionId },
    WrongFate { serial: Serial, nature: Nature, fate: Fate },
    OutOfOrder { copy: Copy },
    OlderHadLastWord { serial: Serial },
    RanEarly { copy: Copy },
    TooManyCalls,
    NeverSettled { serial: Serial },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Processed,
    DeadLettered,
    Quarantined,
    Skipped,
}

pub struct Produced {
    pub nature: Nature,
    pub key: Option<u32>,
    has_ended: bool,
}

type Lane = (PartitionId, Option<u32>);

#[derive(Default)]
pub struct Checker {
    pub records: Vec<Produced>,
    pub tally: Tally,
    pub ordering: Ordering,
    unsettled: BTreeMap<PartitionId, BTreeSet<i64>>,
    commits: BTreeMap<PartitionId, i64>,
    /// Under the present owner: the newest offset that was called, and whether that call is in flight.
    turns: BTreeMap<Lane, (i64, bool)>,
    /// On sources: the newest record that took effect, and the one that did so last.
    effects: BTreeMap<Lane, (Serial, Serial)>,
}

pub type Checked = Result<(), Violation>;

fn require(holds: bool, violation: Violation) -> Checked {
    if holds { Ok(()) } else { Err(violation) }
}

impl Checker {
    pub fn new(ordering: Ordering) -> Self {
        Self { ordering, ..Self::default() }
    }

    pub fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    pub fn produced(&mut self, nature: Nature, key: Option<u32>) -> Serial {
        self.records.push(Produced { nature, key, has_ended: false });
        self.records.len() - 1
    }

    pub fn stored(&mut self, (partition, offset): Copy) {
        self.unsettled.entry(partition).or_default().insert(offset);
    }

    pub fn changed_owner(&mut self, partition: PartitionId) {
        self.turns.retain(|(of, _), _| *of != partition);
    }

    pub fn call_began(
        &mut self,
        now: Millis,
        copy: Copy,
        serial: Serial,
        due_at: Millis,
        takes_effect: bool,
    ) -> Checked {
        require(now >= due_at, Violation::RanEarly { copy })?;
        let Some(lane) = self.lane(copy.0, serial) else { return Ok(()) };
        if takes_effect && copy.0.topic == 0 {
            let (newest, last) = self.effects.entry(lane).or_default();
            (*newest, *last) = (serial.max(*newest), serial);
        }
        let before = self.turns.insert(lane, (copy.1, true));
        require(
            before.is_none_or(|(offset, is_in_flight)| offset <= copy.1 && !is_in_flight),
            Violation::OutOfOrder { copy },
        )
    }

    pub fn call_ended(&mut self, copy: Copy, serial: Serial) {
        if let Some(lane) = self.lane(copy.0, serial) {
            self.turns.insert(lane, (copy.1, false));
        }
    }

    /// The copy has a successor on a retry topic.
    pub fn handed_on(&mut self, (partition, offset): Copy) {
        self.unsettled.entry(partition).or_default().remove(&offset);
    }

    pub fn ended(&mut self, copy: Copy, serial: Serial, fate: Fate) -> Checked {
        self.handed_on(copy);
        let Produced { nature, has_ended, .. } = &mut self.records[serial];
        *has_ended = true;
        let deserved = match nature {
            Nature::Good { .. } => Fate::Processed,
            Nature::Bad(Class::Corrupt) => Fate::Quarantined,
            Nature::Bad(Class::Harmless) => Fate::Skipped,
            Nature::Bad(_) => Fate::DeadLettered,
        };
        require(fate == deserved, Violation::WrongFate { serial, nature: *nature, fate })
    }

    /// `commit` is as the next owner will read it.
    pub fn committed(&mut self, partition: PartitionId, commit: &Checkpoint) -> Checked {
        let before = self.commits.insert(partition, commit.offset);
        require(before <= Some(commit.offset), Violation::CommitFell { partition })?;
        let unsettled = self.unsettled.entry(partition).or_default();
        let mut claimed = commit.settled.iter().cloned().chain(std::iter::once(0..commit.offset));
        match claimed.find_map(|range| unsettled.range(range).next()) {
            Some(offset) => Err(Violation::CommittedUnsettled { copy: (partition, *offset) }),
            None => Ok(()),
        }
    }

    pub fn first_unended(&self) -> Option<Serial> {
        self.records.iter().position(|record| !record.has_ended)
    }

    /// With no retry topics, a repeat after a crash must not leave an older record's effect on top.
    pub fn newest_had_last_word(&self) -> Checked {
        self.effects
            .values()
            .try_for_each(|(newest, last)| require(newest == last, Violation::OlderHadLastWord { serial: *last }))
    }

    fn lane(&self, partition: PartitionId, serial: Serial) -> Option<Lane> {
        match self.ordering {
            Ordering::Key => Some((partition, Some(self.records[serial].key?))),
            Ordering::Partition => Some((partition, None)),
            Ordering::None => None,
        }
    }
}
