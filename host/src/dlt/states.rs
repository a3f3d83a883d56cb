//! Gives each stored dead letter its state, from the audit logs.

use super::audit::{AuditEntry, AuditLog};
use super::letter::{LetterKind, hash128};
use super::{DltContext, Letter, Result};
use crate::letter::event::AuditStep;
use crate::letter::{AuditAction, AuditEvent, LetterMetadata, LetterState};
use crate::record::{Content, Origin};

pub struct LetterStates {
    pub(super) context: DltContext,
    /// There is one log for each audit topic, in the catalogue's order.
    pub(super) logs: Vec<AuditLog>,
}

impl LetterStates {
    /// Nothing is read until `catch_up`.
    pub fn new(context: &DltContext) -> Self {
        let topics = context.topics.audit_topics().iter();
        let logs = topics.map(|topic| AuditLog::new(context.cluster.tail(&topic.reader_group, &topic.name)));
        Self { context: context.clone(), logs: logs.collect() }
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.logs.iter_mut().try_for_each(|log| log.catch_up(&self.context))
    }

    /// Returns `None` for a record that belongs to another group, or is no dead letter.
    pub(super) fn letter<'a>(
        &'a self,
        at: &'a Origin,
        stored: &'a Content,
        kind: LetterKind<'a>,
    ) -> Option<Letter<'a>> {
        let archived = match kind {
            LetterKind::Skip(event) => return self.audit_entry(at, stored, event).map(|entry| self.skipped(entry)),
            LetterKind::Archived(facts) => Some(facts),
            LetterKind::Stored => None,
        };
        let metadata = LetterMetadata::read(&at.topic, stored);
        let (route, audit_topic) = self.context.topics.owner(&at.topic, &metadata)?;
        let identity = archived.map_or_else(|| metadata.identity(at), |facts| facts.identity.clone());
        let identity_hash = hash128(identity.as_bytes());
        let index = &self.logs[audit_topic].index;
        let last_event = index.last_event(identity_hash);
        let state = index.state(identity_hash, at).or(archived.map(|facts| facts.state)).unwrap_or(LetterState::Open);
        Some(Letter {
            at,
            stored,
            metadata,
            route,
            identity,
            state,
            identity_hash,
            audit_topic,
            last_event,
            context: &self.context,
            is_revealed: self.context.reveals,
            kind,
        })
    }

    /// A skipped record has the state of its last redrive, if it has had one.
    pub(super) fn skipped<'a>(&self, AuditEntry { letter, .. }: AuditEntry<'a>) -> Letter<'a> {
        let state = self.logs[letter.audit_topic].index.state(letter.identity_hash, letter.at);
        Letter { state: state.unwrap_or(LetterState::Skipped), ..letter }
    }

    /// Whether the dead letter may have been dealt with in events that the audit topic no longer has.
    pub(super) fn may_have_expired_events(&self, letter: &Letter) -> bool {
        let expired_until = self.logs[letter.audit_topic].expired_until;
        letter.state.is_pending()
            && letter.last_event.is_none()
            && expired_until.is_some_and(|until| letter.parked_at().is_none_or(|parked_at| parked_at <= until))
    }

    /// Returns `None` for an event that belongs to another group, or is about no record.
    pub(super) fn audit_entry<'a>(
        &'a self,
        at: &'a Origin,
        stored: &'a Content,
        event: &'a AuditEvent,
    ) -> Option<AuditEntry<'a>> {
        let topics = &self.context.topics;
        let has_no_letter = event.action == AuditAction::Skip || event.action.is_stateless();
        let state = event.state.or(has_no_letter.then(|| event.action.state()))?;
        let route = match &event.consumer_group {
            Some(group) if topics.has_routes() => Some(topics.route_of_group(group)?),
            _ => None,
        };
        let audit_topic = self.logs.iter().position(|log| log.topic() == &*at.topic)?;
        let index = &self.logs[audit_topic].index;
        let identity = String::from_utf8_lossy(stored.key()?).into_owned();
        let identity_hash = hash128(identity.as_bytes());
        let last_event = index.last_event(identity_hash);
        let is_answered = event.step == Some(AuditStep::Intent) && last_event.is_some_and(|it| it.offset != at.offset);
        let metadata = LetterMetadata::of_event(event);
        let kind = LetterKind::Skip(event);
        let letter = Letter {
            at,
            stored,
            metadata,
            route,
            identity,
            state,
            identity_hash,
            audit_topic,
            last_event,
            context: &self.context,
            is_revealed: self.context.reveals,
            kind,
        };
        Some(AuditEntry { event, letter, is_superseded: is_answered || index.is_void(at.offset) })
    }
}
