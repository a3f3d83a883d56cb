//! The records that wait on Kafka, as a new owner and the `nixie retry` commands read them. Every read blocks.
//!
//! A [`Selection`] lists the failing records of a [`RetryContext`], and [`command`] makes them due or gives them up.

pub mod command;
mod context;
mod entries;
mod failing_record;
mod filter;
mod logs;
mod lost_copies;
mod omission;
mod record_reader;
mod reports;
mod selection;

pub use context::{RetryContext, RoutePartition};
pub use failing_record::FailingRecord;
pub use filter::RetryFilter;
pub use logs::KafkaLogs;
pub use lost_copies::{LostCopies, lost_copies};
pub use omission::{Omission, OmissionCause};
pub use selection::Selection;

use crate::clock::now;
use crate::config::Route;
use crate::letter::{self, ReadContext};
use crate::record::{Content, Origin, Record};

/// Reads a record of a retry topic, or of the checkpoint topic at tier 0. `None` if it is for another group.
pub fn read_copy(route: &Route, retry_tier: u8, here: Origin, content: Content) -> Option<Record> {
    let delays = route.delays();
    let own_delay = usize::from(retry_tier).checked_sub(1).and_then(|index| delays.get(index));
    let delay = own_delay.or(delays.iter().max()).copied().unwrap_or(0);
    letter::read(here, content, &ReadContext { group: route.group(), retry_tier: retry_tier.into(), delay, now: now() })
}

/// Turns counts by retry tier into one for each retry topic, without end. Redriven records count for the first.
pub fn lag_by_retry_topic(by_retry_tier: &[u64]) -> impl Iterator<Item = u64> {
    let count = move |tier: usize| by_retry_tier.get(tier).copied().unwrap_or(0);
    (1..).map(move |tier| if tier == 1 { count(0).saturating_add(count(1)) } else { count(tier) })
}
