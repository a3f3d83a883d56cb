//! The file of `plugin backtest --expect`: the changes that a build may make.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::cases::MAX_BYTES;
use crate::cli::lines::{Lines, parse_object};
use crate::record::Class;

pub const PROCESSED: &str = "processed";
pub const NOT_COMPARED: &str = "not compared";

pub struct ExpectedChanges {
    pub file: String,
    changes: Vec<ExpectedChange>,
}

/// A field that is left out matches anything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExpectedChange {
    old: Option<String>,
    new: Option<String>,
    error_type: Option<String>,
}

impl ExpectedChanges {
    /// An empty file expects no change.
    pub fn read(path: &Path) -> Result<Self> {
        let lines = Lines::read(path, MAX_BYTES)?;
        let changes = if lines.is_empty() { Vec::new() } else { lines.parse("change", |_, line| parse(line))? };
        Ok(Self { file: lines.name, changes })
    }

    pub fn allows_not_compared(&self) -> bool {
        self.allow("", NOT_COMPARED, "")
    }

    /// `old` and `new` are as the table shows them, and `error_type` is the dead letter's.
    pub fn allow(&self, old: &str, new: &str, error_type: &str) -> bool {
        self.changes.iter().any(|change| {
            // An unknown result must be expected by its name, or a build would pass that has compared nothing.
            change.new.as_ref().map_or(new != NOT_COMPARED, |wanted| matches(wanted, new))
                && change.old.as_ref().is_none_or(|wanted| matches(wanted, old))
                && change.error_type.as_ref().is_none_or(|wanted| wanted == error_type)
        })
    }
}

fn parse(line: &str) -> Result<ExpectedChange> {
    let change: ExpectedChange = parse_object(line)?;
    let results = Vec::from_iter(change.old.iter().chain(&change.new));
    ensure!(
        !results.is_empty() || change.error_type.is_some(),
        "it would allow every change; name `old`, `new` or `error_type`"
    );
    let known = Vec::from_iter(Class::ALL.map(Class::name).into_iter().chain([PROCESSED, NOT_COMPARED]));
    for result in results {
        let is_known = known.iter().any(|start| matches(start, result));
        ensure!(is_known, "`{result}` is no result; use `{}`", known.join("`, `"));
    }
    Ok(change)
}

/// A class alone also matches that class with any wait or destination.
fn matches(wanted: &str, found: &str) -> bool {
    let (wanted, found) = (wanted.to_lowercase(), found.to_lowercase());
    found.strip_prefix(&wanted).is_some_and(|rest| rest.is_empty() || (rest.starts_with(' ') && !wanted.contains(' ')))
}
