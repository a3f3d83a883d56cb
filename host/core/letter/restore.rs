//! One of nixie's dead letters as the engine had it: the record, and the failure as the classifier saw it.

use serde::Deserialize;

use super::LetterMetadata;
use super::metadata::Text;
use crate::record::{Class, ClassifiedFailure, Content, Failure, FinalAction, Millis, Record, Redrive, Verdict};

pub struct RestoredFailure {
    pub record: Record,
    pub attempts: u32,
    pub classified: ClassifiedFailure,
}

#[derive(Deserialize)]
struct Details {
    hint: Option<Class>,
    retry_after_ms: Option<Millis>,
    details: Vec<(String, String)>,
    verdict: Option<VerdictDetails>,
}

#[derive(Deserialize)]
struct VerdictDetails {
    class: Class,
    retry_after_ms: Option<Millis>,
    destination: Option<FinalAction>,
    details: Vec<(String, String)>,
}

/// Returns a failure with what `x-failure-details` says of it. Its texts and its plugins are left empty.
pub(super) fn parse_details(json: &[u8]) -> Option<ClassifiedFailure> {
    let Details { hint, retry_after_ms, details, verdict } = serde_json::from_slice(json).ok()?;
    Some(ClassifiedFailure {
        failure: Failure { hint, retry_after: retry_after_ms, details, ..Failure::default() },
        verdict: verdict.map(|VerdictDetails { class, retry_after_ms, destination, details }| Verdict {
            class,
            retry_after: retry_after_ms,
            destination,
            details,
        }),
        ..ClassifiedFailure::default()
    })
}

impl LetterMetadata<'_> {
    /// Returns `None` for a dead letter that is malformed, or not nixie's.
    pub fn restore(&self, original: Content) -> Option<RestoredFailure> {
        let mut classified = parse_details(self.details.filter(|_| self.is_own && self.defect.is_none())?)?;
        let text = |text: &Text| text.as_deref().unwrap_or_default().to_owned();
        classified.failure.error_type = text(&self.error_type);
        classified.failure.message = text(&self.message);
        classified.failure.backtrace = self.stack.map(|stack| String::from_utf8_lossy(stack).into());
        classified.processor = text(&self.processor).into();
        classified.classifier = self.classifier.as_deref().map(Into::into);
        let record = Record { redrive: Redrive::counted(self.redrives), ..Record::fresh(self.origin()?, original) };
        Some(RestoredFailure { record, attempts: self.attempts?, classified })
    }
}
