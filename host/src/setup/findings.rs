//! A problem in a config, its topics or its groups, with its fix.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::config::Route;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The route does not start, or can process nothing.
    Error,
    Warning,
    Note,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// The code is stable, so scripts can match on it.
    pub code: &'static str,
    pub route: Option<String>,
    pub problem: String,
    /// The fix for the problem. The field is published under this name.
    pub mend: String,
}

impl Finding {
    pub fn new(
        severity: Severity,
        code: &'static str,
        route: &Route,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity, code, route: Some(route.name.clone()), problem: problem.into(), mend: fix.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(route) = &self.route {
            write!(formatter, "route `{route}`: ")?;
        }
        write!(formatter, "{}; {}", self.problem, self.mend)
    }
}

/// Fails with the errors among the findings, one to a line.
pub fn refuse_errors(findings: &[Finding]) -> Result<()> {
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.severity == Severity::Error).map(Finding::to_string).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}
