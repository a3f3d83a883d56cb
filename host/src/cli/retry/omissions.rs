//! Says on stderr what a selection of failing records lacks.

use crate::cli::output::printable;
use crate::retries::{Omission, Selection};

/// Returns whether nothing is unknown.
pub fn warn(selection: Selection) -> bool {
    let omissions = selection.into_omissions();
    for Omission { route, cause } in &omissions {
        tracing::warn!(route, "{}", printable(&cause.describe()));
    }
    omissions.is_empty()
}
