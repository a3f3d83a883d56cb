//! Finds the retry topics that cannot hold the records which the group's commits say wait there.

use std::fmt;

use anyhow::Result;

use crate::config::Route;
use crate::kafka::{Cluster, TopicLookup};
use crate::record::OffsetCommit;

pub struct LostCopies {
    topic: String,
    waiting: u64,
    /// This is `None` if the topic does not exist.
    held: Option<u64>,
}

impl LostCopies {
    pub const FIX: &str = r#"restore the topic or the name that `retry.topic` gave it, or set out_of_range = "earliest" to go on without them"#;
}

impl fmt::Display for LostCopies {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { topic, waiting, held } = self;
        write!(formatter, "the group's commits say that {waiting} records wait on `{topic}`, which ")?;
        match held {
            Some(held) => write!(formatter, "has only {held}"),
            None => write!(formatter, "does not exist"),
        }
    }
}

/// The commits must be fetched first, so that the topics have every copy which they count.
pub fn lost_copies(
    cluster: &Cluster,
    route: &Route,
    source: &str,
    commits: &[Option<OffsetCommit>],
) -> Result<Vec<LostCopies>> {
    let counts = Vec::from_iter(commits.iter().flatten().filter_map(|commit| Some(&commit.pointer.as_ref()?.waiting)));
    let mut lost = Vec::new();
    for retry_tier in 1..counts.iter().map(|counts| counts.len()).max().unwrap_or(0) {
        let waiting =
            counts.iter().filter_map(|counts| counts.get(retry_tier)).fold(0, |sum, it| it.saturating_add(sum));
        if waiting == 0 {
            continue;
        }
        let topic = route.retry_topic(source, retry_tier);
        let held = match cluster.topic(&topic)? {
            TopicLookup::Topic(_) => Some(cluster.logs(&topic)?.iter().map(|log| log.end.abs_diff(log.start)).sum()),
            TopicLookup::Nothing => None,
            TopicLookup::Forbidden => continue,
        };
        lost.extend((waiting > held.unwrap_or(0)).then_some(LostCopies { topic, waiting, held }));
    }
    Ok(lost)
}
