//! One pass over the dead letters, or over the audit events, up to end offsets that are fixed before it.

mod bounds;
mod cache;

use std::ops::ControlFlow;

pub use bounds::{EndOffsets, ScanBounds};

use super::audit::AuditEntry;
use super::{DltContext, DltError, Filter, Letter, LetterStates, Matcher, RecordId, Result};
use crate::letter::{AuditAction, AuditEvent, LetterState};
use crate::record::{Content, Origin};
use cache::RecordCache;

pub struct Scanner {
    pub(super) states: LetterStates,
    cache: Option<RecordCache>,
}

impl Scanner {
    pub fn new(context: &DltContext) -> Self {
        Self { states: LetterStates::new(context), cache: None }
    }

    /// This scanner keeps what it reads, so that a further scan fetches only what is new.
    pub fn with_cache(context: &DltContext) -> Self {
        Self { cache: Some(RecordCache::default()), ..Self::new(context) }
    }

    pub fn context(&self) -> &DltContext {
        &self.states.context
    }

    /// Brings the states and the cache up to date. The `scan` methods see the states as of this call.
    pub fn catch_up(&mut self) -> Result<()> {
        self.states.catch_up()?;
        if let Some(cache) = &mut self.cache {
            let context = &self.states.context;
            context.topics.all().try_for_each(|topic| cache.catch_up(context, topic))?;
        }
        Ok(())
    }

    /// Returns the bounds of the dead-letter topics as they are now.
    pub fn bounds(&self) -> Result<ScanBounds> {
        let DltContext { cluster, topics, .. } = self.context();
        let bounds = ScanBounds::fetch(cluster, topics.letter_topics())?;
        // A route's topics may not have been created yet, but one that was named directly must exist.
        match topics.letter_topics().next() {
            Some(topic) if !topics.has_routes() && bounds.of(topic).is_none() => {
                Err(DltError::NoSuchTopic { topic: topic.into() })
            }
            _ => Ok(bounds),
        }
    }

    /// Catches up, and calls `each` once for every dead letter that matches. Skipped records count as dead letters if
    /// the filter's state includes them.
    pub fn each(&mut self, filter: &Filter, mut each: impl FnMut(&Self, &Letter) -> Result<()>) -> Result<()> {
        self.catch_up()?;
        let mut bounds = self.bounds()?;
        bounds.keep_around(filter.ids.iter());
        let mut matcher = Matcher::new(filter);
        let mut visit = |letter: &Letter| {
            if matcher.accept(letter) {
                each(self, letter)?;
            }
            Ok(matcher.flow())
        };
        if filter.state != Some(LetterState::Skipped) && self.scan(&bounds, &mut visit)?.is_break() {
            return Ok(());
        }
        if filter.matches_state(LetterState::Skipped) {
            self.scan_skips(filter, visit)?;
        }
        Ok(())
    }

    /// Calls `each` for every copy of every dead letter within the bounds.
    pub fn scan(
        &self,
        bounds: &ScanBounds,
        mut each: impl FnMut(&Letter) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut has_warned = false;
        self.read(self.context().topics.letter_topics(), bounds, |at, stored| {
            let Some(letter) = self.states.letter(at, stored) else { return Ok(ControlFlow::Continue(())) };
            let log = &self.states.logs[letter.audit_topic];
            if letter.metadata.is_own && !log.exists && !std::mem::replace(&mut has_warned, true) {
                let fix = "name the DLT's audit topic with --audit-topic";
                tracing::warn!(
                    topic = log.topic(),
                    mend = fix,
                    "there is no audit topic, so every dead letter seems open"
                );
            }
            each(&letter)
        })
    }

    pub(super) fn scan_skips(
        &self,
        filter: &Filter,
        mut each: impl FnMut(&Letter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.scan_audit(&Vec::from_iter(&filter.ids), |AuditEntry { event, letter, .. }| match event.action {
            AuditAction::Skip => each(&letter),
            _ => Ok(ControlFlow::Continue(())),
        })
    }

    /// If `around` names events, only the ranges that hold them are read.
    pub(super) fn scan_audit(
        &self,
        around: &[&RecordId],
        mut each: impl FnMut(AuditEntry) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let DltContext { cluster, topics, .. } = self.context();
        let mut bounds = ScanBounds::fetch(cluster, topics.audit_topic_names())?;
        bounds.keep_around(around.iter().copied());
        let flow = self.read(topics.audit_topic_names(), &bounds, |at, stored| {
            let event = serde_json::from_slice::<AuditEvent>(stored.value().unwrap_or_default()).ok();
            let entry = event.as_ref().and_then(|event| self.states.audit_entry(at, stored, event));
            entry.map_or(Ok(ControlFlow::Continue(())), &mut each)
        });
        flow.map(drop)
    }

    fn read<'t>(
        &self,
        topics: impl Iterator<Item = &'t str>,
        bounds: &ScanBounds,
        mut each: impl FnMut(&Origin, &Content) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut progress = self.context().progress("records", bounds.records());
        let mut outcome = Ok(ControlFlow::Continue(()));
        for (topic, logs) in topics.filter_map(|topic| Some((topic, bounds.of(topic)?))) {
            let mut visit = |at: &Origin, stored: &Content| {
                progress.step();
                outcome = each(at, stored);
                outcome.as_ref().map_or(ControlFlow::Break(()), |flow| *flow)
            };
            let mut uncached = logs.to_vec();
            if self.cache.as_ref().is_some_and(|cache| cache.read(topic, &mut uncached, &mut visit).is_break())
                || self.context().tail(topic).read(&uncached, |at, stored| visit(&at, &stored))?.is_break()
            {
                break;
            }
        }
        outcome
    }
}
