//! Names the groups of `--by schema` by their subjects and versions.

use super::StatsGroup;
use crate::dlt::DltContext;

/// Each group takes a request, and damaged values may have any number of ids.
const MAX_NAMED_GROUPS: usize = 50;
const MAX_SUBJECTS: usize = 3;

pub fn name_groups(groups: &mut [StatsGroup], context: &DltContext) {
    let is_of_source = |subject: &str| subject.strip_suffix("-value").is_some_and(|it| context.topics.is_source(it));
    for group in groups.iter_mut().take(MAX_NAMED_GROUPS) {
        let Ok(id) = group.value.parse() else { continue };
        let mut versions = match context.registry.versions_blocking(id) {
            Ok(versions) => versions,
            Err(outage) => return tracing::warn!(cause = outage.problem, mend = outage.fix, "schemas are not named"),
        };
        // Many subjects may share one schema.
        if versions.iter().any(|(subject, _)| is_of_source(subject)) {
            versions.retain(|(subject, _)| is_of_source(subject));
        }
        let names = versions.iter().take(MAX_SUBJECTS).map(|(subject, version)| format!("{subject} version {version}"));
        if !versions.is_empty() {
            group.value = format!("{} (id {id})", Vec::from_iter(names).join(", "));
        }
    }
}
