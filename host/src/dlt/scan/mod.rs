//! One pass over the dead letters, or over the audit events, up to end offsets that are fixed before it.

mod bounds;
mod cache;
mod gaps;
mod read_ahead;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

pub use bounds::{EndOffsets, ScanBounds};

use super::audit::AuditEntry;
use super::letter::LetterKind;
use super::{DltContext, DltError, Filter, Letter, LetterStates, Matcher, RecordId, Result, archive};
use crate::letter::{AuditAction, AuditEvent, LetterState};
use crate::record::{Content, Origin};
use cache::RecordCache;
use gaps::ScanGaps;

pub struct Scanner {
    pub(super) states: LetterStates,
    cache: Option<RecordCache>,
    /// This many records have expired before a scan reached them.
    expired: Cell<i64>,
}

impl Scanner {
    pub fn new(context: &DltContext) -> Self {
        Self { states: LetterStates::new(context), cache: None, expired: Cell::new(0) }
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
        let DltContext { cluster, topics, archive, .. } = self.context();
        if let Some(folder) = archive {
            return ScanBounds::of_archive(folder);
        }
        let bounds = ScanBounds::fetch(cluster, topics.letter_topics())?;
        // A route's topics may not have been created yet, but one that was named directly must exist.
        match topics.letter_topics().next() {
            Some(topic) if !topics.has_routes() && bounds.of(topic).is_none() => {
                Err(DltError::NoSuchTopic { topic: topic.into() })
            }
            _ => Ok(bounds),
        }
    }

    /// Returns the ends that a batch's events cover. An archive leaves out copies, which its topic may still have.
    pub(super) fn covered_ends(&self, bounds: &ScanBounds) -> Result<EndOffsets> {
        let DltContext { cluster, topics, archive, .. } = self.context();
        let mut ends = bounds.ends();
        if archive.is_some() {
            for (topic, live) in ScanBounds::fetch(cluster, topics.letter_topics())?.ends() {
                let archived = ends.entry(topic).or_default();
                archived.resize(archived.len().max(live.len()), 0);
                archived.iter_mut().zip(live).for_each(|(end, live)| *end = live.max(*end));
            }
        }
        Ok(ends)
    }

    pub(super) fn audit_bounds(&self) -> Result<ScanBounds> {
        ScanBounds::fetch(&self.context().cluster, self.context().topics.audit_topic_names())
    }

    /// Fails if the scans so far have missed records.
    pub fn require_complete(&self) -> Result<()> {
        if let records @ 1.. = self.expired.get() { Err(DltError::ExpiredDuringScan { records }) } else { Ok(()) }
    }

    /// Catches up, and calls `each` once for every dead letter that matches. Skipped records count as dead letters if
    /// the filter's state includes them.
    pub fn each(&mut self, filter: &Filter, mut each: impl FnMut(&Self, &Letter) -> Result<()>) -> Result<()> {
        self.catch_up()?;
        let mut bounds = self.bounds()?;
        bounds.keep_around(filter.ids.iter());
        let mut matcher = Matcher::new(filter);
        let mut visit = |letter: &Letter| {
            if matcher.accept(letter)? {
                each(self, letter)?;
            }
            Ok(matcher.flow())
        };
        if filter.state != Some(LetterState::Skipped) && self.scan(&bounds, &mut visit)?.is_break() {
            return Ok(());
        }
        self.scan_skips_for(filter, visit)
    }

    /// Replaces a filter's limit with the ids of the dead letters that an action would take under it.
    pub fn resolve_limit(&mut self, filter: Filter) -> Result<Filter> {
        let Some(limit) = filter.limit else { return Ok(filter) };
        let unlimited = Filter { limit: None, ..filter };
        let mut lowest = BTreeSet::<(RecordId, RecordId)>::new();
        self.each(&unlimited, |_, letter| {
            if letter.state != LetterState::Uncertain || unlimited.state == Some(LetterState::Uncertain) {
                lowest.insert((letter.source_position(), letter.at.into()));
            }
            if lowest.len() > limit {
                lowest.pop_last();
            }
            Ok(())
        })?;
        Ok(Filter { limit: Some(lowest.len()), ids: lowest.into_iter().map(|(_, id)| id).collect(), ..unlimited })
    }

    /// Calls `each` for every copy of every dead letter within the bounds.
    pub fn scan(
        &self,
        bounds: &ScanBounds,
        mut each: impl FnMut(&Letter) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut has_warned = false;
        let mut visit = |at: &Origin, stored: &Content, kind: LetterKind| {
            let Some(letter) = self.states.letter(at, stored, kind) else { return Ok(ControlFlow::Continue(())) };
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
        };
        let Some(folder) = &self.context().archive else {
            let topics = self.context().topics.letter_topics();
            return self.read(topics, bounds, |at, stored| visit(at, stored, LetterKind::Stored));
        };
        let mut outcome = Ok(ControlFlow::Continue(()));
        let _ = archive::each_letter(folder, |at, stored, facts| {
            if bounds.contains(at) {
                outcome = visit(at, stored, LetterKind::Archived(facts));
            }
            outcome.as_ref().map_or(ControlFlow::Break(()), |flow| *flow)
        })?;
        outcome
    }

    /// Calls `each` for the skipped records, if the filter's state is one that they can have.
    pub(super) fn scan_skips_for(
        &self,
        filter: &Filter,
        each: impl FnMut(&Letter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        use LetterState::*;
        if self.context().archive.is_some() || !matches!(filter.state, None | Some(Skipped | Uncertain | Redriven)) {
            return Ok(());
        }
        let mut bounds = self.audit_bounds()?;
        bounds.keep_around(filter.ids.iter());
        self.scan_skips(&bounds, each)
    }

    pub(super) fn scan_skips(
        &self,
        bounds: &ScanBounds,
        mut each: impl FnMut(&Letter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.scan_audit_within(bounds, |entry| match entry.event.action {
            AuditAction::Skip => each(&self.states.skipped(entry)),
            _ => Ok(ControlFlow::Continue(())),
        })
    }

    /// It ends where the states end, or an intent and its later result would both seem to be the last event.
    pub(super) fn scan_audit(&self, each: impl FnMut(AuditEntry) -> Result<ControlFlow<()>>) -> Result<()> {
        let mut bounds = self.audit_bounds()?;
        bounds.end_first_partitions_at(self.states.logs.iter().map(|log| (log.topic(), log.next_offset())));
        self.scan_audit_within(&bounds, each)
    }

    fn scan_audit_within(
        &self,
        bounds: &ScanBounds,
        mut each: impl FnMut(AuditEntry) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let flow = self.read(self.context().topics.audit_topic_names(), bounds, |at, stored| {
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
            let mut gaps = ScanGaps::new(logs);
            let mut visit = |at: &Origin, stored: &Content| {
                progress.step();
                gaps.read(at);
                outcome = each(at, stored);
                outcome.as_ref().map_or(ControlFlow::Break(()), |flow| *flow)
            };
            let mut uncached = logs.to_vec();
            if self.cache.as_ref().is_some_and(|cache| cache.read(topic, &mut uncached, &mut visit).is_break())
                || read_ahead::read(self.context().tail(topic), &uncached, &mut visit)?.is_break()
            {
                break;
            }
            self.report_expired(topic, &gaps.finish(logs))?;
        }
        outcome
    }

    fn report_expired(&self, topic: &str, gaps: &[Range<i64>]) -> Result<()> {
        if gaps.iter().all(Range::is_empty) {
            return Ok(());
        }
        let records = gaps::count_expired(gaps, &self.context().cluster.logs(topic)?);
        if records > 0 {
            tracing::warn!(topic, records, "records expired before the scan reached them");
            self.expired.set(self.expired.get() + records);
        }
        Ok(())
    }
}
