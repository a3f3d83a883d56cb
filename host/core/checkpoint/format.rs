//! The bytes of a checkpoint. `docs/letter-formats.md` describes them.
//!
//! A checkpoint is one or more records. Each has a [`Link`] and then a body, and only the last body has the
//! partition's state.

use std::ops::Range;

use integer_encoding::VarInt;

use super::{CopyLocation, Position, StoredEntry, StoredProgress};
use crate::record::{Content, Header, OffsetCommit, TopicId};

pub(super) const HEADER: &str = "x-nixie-checkpoint";
pub(super) const VERSION: &[u8] = b"1";
/// With the state, a body stays well below Kafka's default size limit.
const BODY_BYTES: usize = 256 * 1024;
const MAX_SETTLED_RANGES: usize = 65_536;

const REMOVED: i64 = 0;
const FOLLOWER: i64 = 1;
const FAILING: i64 = 2;
const STATE: i64 = 3;

/// How a record belongs to a chain. An offset that is `None` is the record's own, which its writer cannot know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Link {
    /// The offset of the owner's first record.
    pub epoch: Option<i64>,
    /// This counts the owner's checkpoints. Number 0 is its claim, and any later one confirms the claim.
    pub sequence: i64,
    /// The offset at which the chain's snapshot begins.
    pub first: Option<i64>,
    /// A snapshot's first record has no parent.
    pub parent: Option<i64>,
    pub is_snapshot: bool,
    /// The checkpoint ends with this record.
    pub is_complete: bool,
}

/// What held for a source partition at the instant of a checkpoint, besides its index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionState {
    /// Unlike a commit's metadata, this has every settled range.
    pub source: OffsetCommit,
    pub topic_id: Option<TopicId>,
    /// This is added to a source offset to give its [`Position`].
    pub base: i64,
    pub inbox_offset: i64,
    pub waiting: u64,
    /// For each retry partition, the last record of an earlier release that is done with or in the index. It is left
    /// out once a confirmed checkpoint has had it.
    pub migrated: Vec<CopyLocation>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CheckpointBody {
    /// An entry that is `None` has left the index.
    pub changes: Vec<(Position, Option<StoredEntry>)>,
    pub state: Option<PartitionState>,
}

pub fn encode_bodies(
    changes: impl IntoIterator<Item = (Position, Option<StoredEntry>)>,
    state: &PartitionState,
) -> Vec<Vec<u8>> {
    let mut bodies = Vec::new();
    let mut body = Writer::default();
    for (position, entry) in changes {
        body.change(position, entry.as_ref());
        if body.0.len() >= BODY_BYTES {
            bodies.push(std::mem::take(&mut body.0));
        }
    }
    body.state(state);
    bodies.push(body.0);
    bodies
}

pub fn encode_record(address: &str, link: Link, body: &[u8]) -> Content {
    let mut value = Writer::default();
    let [epoch, first, parent] = [link.epoch, link.first, link.parent].map(|offset| offset.unwrap_or(-1));
    value.numbers([epoch, link.sequence, first, parent, link.is_snapshot.into(), link.is_complete.into()]);
    value.0.extend_from_slice(body);
    Content::new(Some(address.as_bytes()), Some(&value.0), [Header { name: HEADER.as_bytes(), value: Some(VERSION) }])
}

impl Link {
    /// Also returns the body that follows.
    pub fn decode(value: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(value);
        let link = Self {
            epoch: reader.optional()?,
            sequence: reader.number()?,
            first: reader.optional()?,
            parent: reader.optional()?,
            is_snapshot: reader.flag()?,
            is_complete: reader.flag()?,
        };
        Some((link, reader.0))
    }
}

impl CheckpointBody {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut body = Self::default();
        while !reader.0.is_empty() {
            match reader.number()? {
                STATE => body.state = Some(reader.state()?),
                REMOVED => body.changes.push((reader.position()?, None)),
                kind @ (FOLLOWER | FAILING) => body.changes.push((reader.position()?, Some(reader.entry(kind)?))),
                _ => return None,
            }
        }
        Some(body)
    }
}

#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn numbers(&mut self, numbers: impl IntoIterator<Item = i64>) {
        let mut bytes = [0; 10];
        for number in numbers {
            let used = number.encode_var(&mut bytes);
            self.0.extend_from_slice(&bytes[..used]);
        }
    }

    fn location(&mut self, location: CopyLocation) {
        self.numbers([location.retry_tier.into(), location.partition.into(), location.offset]);
    }

    fn change(&mut self, position: Position, entry: Option<&StoredEntry>) {
        let kind = entry.map_or(REMOVED, |entry| if entry.progress.is_some() { FAILING } else { FOLLOWER });
        self.numbers([kind, position.offset, position.is_of_source().into()]);
        self.numbers(Some(position.rank).filter(|_| !position.is_of_source()));
        let Some(entry) = entry else { return };
        self.0.extend(entry.key_hash.to_be_bytes());
        self.0.extend(entry.fingerprint.to_be_bytes());
        self.location(entry.copy);
        self.numbers([entry.copied_at, entry.joined_at]);
        if let Some(progress) = &entry.progress {
            self.numbers([
                progress.attempts.into(),
                progress.failures.into(),
                progress.delays_used.into(),
                progress.first_failure_at,
                progress.due_at,
                progress.suspect_for.unwrap_or(-1),
                progress.given_up_type.map_or(-1, i64::from),
                progress.has_retry_after.into(),
                progress.must_give_up.into(),
            ]);
        }
    }

    fn state(&mut self, state: &PartitionState) {
        let settled = &state.source.settled[..state.source.settled.len().min(MAX_SETTLED_RANGES)];
        self.numbers([STATE, state.base, state.inbox_offset, state.waiting as i64]);
        self.0.extend(state.topic_id.unwrap_or_default());
        self.numbers([state.source.offset, settled.len() as i64]);
        let mut edge = state.source.offset;
        for range in settled {
            self.numbers([range.start - edge, range.end - range.start]);
            edge = range.end;
        }
        self.numbers([state.migrated.len() as i64]);
        for location in &state.migrated {
            self.location(*location);
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn number<T: TryFrom<i64>>(&mut self) -> Option<T> {
        let (number, used) = i64::decode_var(self.0)?;
        self.0 = &self.0[used..];
        number.try_into().ok()
    }

    fn offset(&mut self) -> Option<i64> {
        // This leaves room to add a base to it.
        self.number().filter(|offset| (0..1 << 62).contains(offset))
    }

    /// The inner `None` is written as -1.
    fn optional<T: TryFrom<i64>>(&mut self) -> Option<Option<T>> {
        match self.number::<i64>()? {
            -1 => Some(None),
            ..-1 => None,
            number => number.try_into().ok().map(Some),
        }
    }

    fn flag(&mut self) -> Option<bool> {
        Some(self.number::<u8>()? != 0)
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn position(&mut self) -> Option<Position> {
        let offset = self.offset()?;
        Some(if self.flag()? { Position::of_source(offset) } else { Position { offset, rank: self.number()? } })
    }

    fn location(&mut self) -> Option<CopyLocation> {
        let retry_tier = self.number()?;
        Some(CopyLocation { retry_tier, partition: self.number().filter(|it| *it >= 0)?, offset: self.offset()? })
    }

    fn entry(&mut self, kind: i64) -> Option<StoredEntry> {
        Some(StoredEntry {
            key_hash: u64::from_be_bytes(self.bytes()?),
            fingerprint: u32::from_be_bytes(self.bytes()?),
            copy: self.location()?,
            copied_at: self.number()?,
            joined_at: self.number()?,
            progress: if kind == FAILING { Some(Box::new(self.progress()?)) } else { None },
        })
    }

    fn progress(&mut self) -> Option<StoredProgress> {
        Some(StoredProgress {
            attempts: self.number()?,
            failures: self.number()?,
            delays_used: self.number()?,
            first_failure_at: self.number()?,
            due_at: self.number()?,
            suspect_for: self.optional()?,
            given_up_type: self.optional()?,
            has_retry_after: self.flag()?,
            must_give_up: self.flag()?,
        })
    }

    fn state(&mut self) -> Option<PartitionState> {
        Some(PartitionState {
            base: self.offset()?,
            inbox_offset: self.offset()?,
            waiting: self.number()?,
            topic_id: Some(self.bytes()?).filter(|id| *id != TopicId::default()),
            source: self.source()?,
            migrated: (0..self.offset()?).map(|_| self.location()).collect::<Option<_>>()?,
        })
    }

    fn source(&mut self) -> Option<OffsetCommit> {
        let offset = self.offset()?;
        let mut edge = offset;
        let mut settled = Vec::<Range<i64>>::new();
        for _ in 0..self.offset()? {
            let start = edge.checked_add(self.offset()?)?;
            edge = start.checked_add(self.offset()?)?;
            settled.push(start..edge);
        }
        Some(OffsetCommit::new(offset, settled))
    }
}
