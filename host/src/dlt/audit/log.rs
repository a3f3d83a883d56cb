//! Reads one audit topic into its index.

use std::ops::{ControlFlow, Range};

use super::index::AuditIndex;
use crate::dlt::{DltContext, DltError, Result};
use crate::kafka::{Tail, TopicLookup};
use crate::record::Millis;

/// Every action is written to this partition, so that all readers see one order.
pub const AUDIT_PARTITION: i32 = 0;
const MAX_LETTERS: usize = 20_000_000;

pub struct AuditLog {
    tail: Tail,
    pub index: AuditIndex,
    pub exists: bool,
    /// This counts how often the topic was recreated, which opens every dead letter again.
    pub recreations: u64,
    /// If the topic has lost its oldest events, none of those is later than this.
    pub expired_until: Option<Millis>,
}

impl AuditLog {
    pub fn new(tail: Tail) -> Self {
        Self { tail, index: AuditIndex::default(), exists: false, recreations: 0, expired_until: None }
    }

    pub fn topic(&self) -> &str {
        &self.tail.topic
    }

    pub fn next_offset(&self) -> i64 {
        self.tail.next().first().copied().unwrap_or(0)
    }

    pub fn require_known_version(&self) -> Result<()> {
        if self.index.has_newer_events() { Err(DltError::AuditTooNew { topic: self.topic().into() }) } else { Ok(()) }
    }

    /// Reads the topic to its end. A topic that does not exist has no events.
    pub fn catch_up(&mut self, context: &DltContext) -> Result<()> {
        let offsets = self.offsets(context)?;
        self.read_all(context, offsets)
    }

    /// Returns the offsets that the topic holds now, and starts again if it was recreated.
    pub fn offsets(&mut self, DltContext { cluster, .. }: &DltContext) -> Result<Range<i64>> {
        self.exists = match cluster.topic(self.topic())? {
            TopicLookup::Topic(_) => true,
            TopicLookup::Nothing => false,
            TopicLookup::Forbidden => return Err(DltError::AuditReadDenied { topic: self.topic().into() }),
        };
        let offsets = if self.exists { cluster.logs_of(self.topic(), 0..1)?.swap_remove(0) } else { 0..0 };
        if self.tail.rewind_if_recreated(cluster, std::slice::from_ref(&offsets)) {
            self.index.clear();
            self.expired_until = None;
            self.recreations += 1;
        }
        Ok(offsets)
    }

    /// Reads what is new among these offsets.
    pub fn read_all(&mut self, context: &DltContext, offsets: Range<i64>) -> Result<()> {
        if offsets.start > self.next_offset() {
            self.expired_until = Some(Millis::MAX);
        }
        let mut progress = context.progress("audit events", offsets.end - offsets.start.max(self.next_offset()));
        self.read(offsets, || progress.step())?;
        self.tail.disconnect();
        Ok(())
    }

    /// Forgets what it has read, and goes on from this offset.
    pub fn restart_at(&mut self, offset: i64) {
        self.index.clear();
        self.tail.seek(vec![offset]);
    }

    /// Reads up to and including the event at `offset`.
    pub fn read_through(&mut self, offset: i64) -> Result<()> {
        self.read(0..offset + 1, || ())
    }

    fn read(&mut self, offsets: Range<i64>, mut step: impl FnMut()) -> Result<()> {
        let flow = self.tail.read(&[offsets], |at, event| {
            step();
            if self.expired_until == Some(Millis::MAX) {
                self.expired_until = at.timestamp.map(|timestamp| timestamp.millis).or(self.expired_until);
            }
            self.index.apply(at.offset, &event);
            if self.index.size() > MAX_LETTERS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if flow.is_break() {
            return Err(DltError::AuditTooLarge { topic: self.topic().into(), limit: MAX_LETTERS });
        }
        Ok(())
    }
}
