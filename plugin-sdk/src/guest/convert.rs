use std::time::Duration;

use super::types;
use crate::{Class, Failure, Verdict};

macro_rules! same_classes {
    ($from:ty => $to:ty) => {
        impl From<$from> for $to {
            fn from(class: $from) -> Self {
                match class {
                    <$from>::Transient => Self::Transient,
                    <$from>::Systemic => Self::Systemic,
                    <$from>::Rejected => Self::Rejected,
                    <$from>::Corrupt => Self::Corrupt,
                    <$from>::Defect => Self::Defect,
                    <$from>::Harmless => Self::Harmless,
                }
            }
        }
    };
}

same_classes!(Class => types::Class);
same_classes!(types::Class => Class);

impl From<Failure> for types::Failure {
    fn from(failure: Failure) -> Self {
        Self {
            error_type: failure.error_type,
            message: failure.message,
            hint: failure.hint.map(Into::into),
            retry_after_ms: failure.retry_after.map(millis),
            details: failure.details,
        }
    }
}

impl From<types::Failure> for Failure {
    fn from(failure: types::Failure) -> Self {
        Self {
            error_type: failure.error_type,
            message: failure.message,
            hint: failure.hint.map(Into::into),
            retry_after: failure.retry_after_ms.map(Duration::from_millis),
            details: failure.details,
        }
    }
}

impl From<Verdict> for types::Verdict {
    fn from(verdict: Verdict) -> Self {
        Self {
            class: verdict.class.into(),
            retry_after_ms: verdict.retry_after.map(millis),
            destination: verdict.destination,
            details: verdict.details,
        }
    }
}

fn millis(wait: Duration) -> u64 {
    wait.as_millis().try_into().unwrap_or(u64::MAX)
}
