//! Waits until a route has caught up. It goes by the group's commits, so it holds for all instances.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::config::{OutOfRange, Route};
use crate::kafka::{Cluster, OffsetGap};
use crate::record::OffsetCommit;
use crate::setup::ClusterSnapshot;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("{}; {}", .0, OutOfRange::Hold.fix())]
struct Held(OffsetGap);

/// The future ends when every record that the sources hold now is settled, every redrive so far is taken in, and
/// no record waits.
pub fn until_caught_up(
    cluster: &Arc<Cluster>,
    snapshot: &ClusterSnapshot,
    route: &Arc<Route>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let sources =
        route.topics.iter().map(|topic| Ok((cluster.logs(topic)?, topic.clone()))).collect::<Result<Vec<_>>>()?;
    let checkpoint_topic = route.checkpoint_topic();
    let inbox = snapshot.facts(&checkpoint_topic).map(|_| cluster.logs_of(&checkpoint_topic, 0..1)).transpose()?;
    let inbox_end = inbox.and_then(|logs| Some(logs.first()?.end));
    let (cluster, route) = (cluster.clone(), route.clone());

    Ok(async move {
        let commits = cluster.commits(route.group())?;
        let has_passed = |topic: &str, logs: &[Range<i64>], offsets: &[Option<i64>]| {
            if !OffsetGap::among(topic, logs, offsets).is_empty()
                && let Some(gap) = OffsetGap::among(topic, &cluster.written_logs(topic)?, offsets).first()
            {
                match route.out_of_range {
                    OutOfRange::Hold => bail!(Held(gap.clone())),
                    OutOfRange::Earliest => return Ok(false),
                }
            }
            Ok(logs.iter().zip(offsets).all(|(log, offset)| offset.is_some_and(|offset| offset >= log.end)))
        };
        let has_nothing_waiting = |commit: &Option<OffsetCommit>| {
            let pointer = commit.as_ref().and_then(|commit| commit.pointer.as_ref());
            inbox_end.is_none_or(|end| pointer.is_some_and(|it| it.waiting.is_empty() && it.inbox_offset >= end))
        };
        let is_caught_up = || {
            for (logs, topic) in &sources {
                let commits = commits.with_metadata(topic, logs.len())?;
                let offsets = Vec::from_iter(commits.iter().map(|commit| Some(commit.as_ref()?.offset)));
                if !has_passed(topic, logs, &offsets)? || !commits.iter().all(has_nothing_waiting) {
                    return Ok(false);
                }
            }
            anyhow::Ok(true)
        };
        loop {
            match tokio::task::block_in_place(is_caught_up) {
                Ok(true) => return Ok(()),
                Err(error) if error.is::<Held>() => bail!("route `{}` cannot catch up: {error}", route.name),
                // The route waits for Kafka too, and reports why.
                Ok(false) | Err(_) => tokio::time::sleep(LOOK_INTERVAL).await,
            }
        }
    })
}
