//! A dead letter and its events as people may see them, under the route's `mask`.

use std::borrow::Cow;
use std::sync::Arc;

use super::Letter;
use super::letter::LetterKind;
use super::originals::inline;
use crate::config::{Mask, Route};
use crate::letter::{AuditEvent, LetterMetadata, PayloadLocation};
use crate::masking::{MASKED, Masker};
use crate::record::Content;

impl<'a> Letter<'a> {
    pub fn masking_route(&self) -> Option<&'a Arc<Route>> {
        self.context.topics.masking_route(self).filter(|route| route.mask().is_some())
    }

    /// What is written to the audit, or read back from an edit, is masked also if the caller has revealed it.
    pub(super) fn masker_for_storage(&self, records: &[&Content]) -> Option<Masker<'a>> {
        Some(self.new_masker(self.masking_route()?.mask()?, records))
    }

    /// `records` are the dead letter's original, and what a fix has made of it. With none, it goes by what it holds.
    pub fn masker(&self, records: &[&Content]) -> Option<Masker<'a>> {
        self.shown_mask().map(|mask| self.new_masker(mask, records))
    }

    /// Gives `read` the dead letter with all that it holds masked. It fetches nothing.
    pub fn with_masked<T>(&self, read: impl FnOnce(&Letter) -> T) -> T {
        match self.masker(&[]) {
            Some(masker) => self.with_masked_by(&masker, read),
            None => read(self),
        }
    }

    fn new_masker(&self, mask: &'a Mask, records: &[&Content]) -> Masker<'a> {
        let held = records.is_empty().then(|| inline(&self.metadata));
        let masker = Masker::new(mask, &self.context.registry, &Vec::from_iter(records.iter().copied().chain(&held)));
        let is_complete = match self.kind {
            // An event has no headers, and its message may be about an earlier value.
            LetterKind::Skip(event) => event.mask == Some(mask.fingerprint()),
            _ if held.is_none() => true,
            _ => matches!(self.metadata.payload_location, PayloadLocation::Inline) && self.metadata.defect.is_none(),
        };
        if is_complete { masker } else { masker.without_record() }
    }

    pub(super) fn with_masked_by<T>(&self, masker: &Masker, read: impl FnOnce(&Letter) -> T) -> T {
        let metadata = &self.metadata;
        let mut record = masker.record(&inline(metadata));
        // The value of a malformed dead letter may be an envelope, with the record in base64.
        if metadata.defect.is_some() {
            record = Content::new(record.key(), record.value().map(|_| MASKED.as_bytes()), record.headers());
        }
        let stack = metadata.stack.map(|stack| masker.message(&String::from_utf8_lossy(stack)));
        let details = metadata.details.and_then(|details| masker.details(details));
        let metadata = LetterMetadata::with_record(metadata.clone(), &record);
        let mut masked = Letter { stored: &record, metadata, is_revealed: true, ..self.clone() };
        masked.metadata.message = self.metadata.message.as_deref().map(|message| masker.message(message).into());
        masked.metadata.stack = stack.as_deref().map(str::as_bytes);
        masked.metadata.details = details.as_deref();
        masked.metadata.trace_ids.iter_mut().for_each(|id| *id = masker.remark(id).into());
        read(&masked)
    }

    /// `self` is what the event says of its record. An event may be older than the mask, so it is masked again.
    pub(super) fn shown_event<'e>(&self, event: &'e AuditEvent) -> Cow<'e, AuditEvent> {
        let Some(masker) = self.masker(&[]) else { return Cow::Borrowed(event) };
        Cow::Owned(self.with_masked_by(&masker, |Letter { metadata, .. }| AuditEvent {
            mask: self.shown_mask().map(Mask::fingerprint),
            original_key: metadata.key.as_deref().map(|key| String::from_utf8_lossy(key).into()),
            error_message: metadata.message.as_deref().map(String::from),
            value_base64: metadata.value.as_deref().map(AuditEvent::encoded_value),
            trace_ids: metadata.trace_ids.iter().map(|id| id.to_string()).collect(),
            reason: event.reason.as_deref().map(|reason| masker.remark(reason)),
            // With the rest of a value known, its hash would give a short field away.
            value_sha256: None,
            value_sha256_before: None,
            fix: event.fix.as_deref().and_then(|fix| fix.split(' ').next()).map(String::from),
            ..event.clone()
        }))
    }

    pub(super) fn shown_mask(&self) -> Option<&'a Mask> {
        self.masking_route().filter(|_| !self.is_revealed)?.mask()
    }
}
