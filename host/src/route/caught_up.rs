//! Waits until a route has caught up. It goes by the group's commits, so it holds for all instances.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::inputs;
use crate::config::{OutOfRange, Route};
use crate::kafka::{Cluster, OffsetGap};
use crate::setup::ClusterSnapshot;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("{}; {}", .0, OutOfRange::Hold.fix())]
struct Held(OffsetGap);

/// The future ends when every record that the sources hold now is settled, and no retry is waiting.
pub fn until_caught_up(
    cluster: &Arc<Cluster>,
    snapshot: &ClusterSnapshot,
    route: &Arc<Route>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let (sources, retries): (Vec<_>, Vec<_>) =
        inputs::of(route, snapshot).into_iter().partition(|input| input.retry_tier == 0);
    let sources =
        sources.into_iter().map(|input| Ok((cluster.logs(&input.topic)?, input.topic))).collect::<Result<Vec<_>>>()?;
    let (cluster, route) = (cluster.clone(), route.clone());

    Ok(async move {
        let commits = cluster.commits(route.group())?;
        let has_passed = |topic: &str, logs: &[Range<i64>], offsets: &[Option<i64>]| {
            if !OffsetGap::among(topic, logs, offsets).is_empty()
                && let Some(gap) = OffsetGap::among(topic, &cluster.logs(topic)?, offsets).first()
            {
                match route.out_of_range {
                    OutOfRange::Hold => bail!(Held(gap.clone())),
                    OutOfRange::Earliest => return Ok(false),
                }
            }
            Ok(logs.iter().zip(offsets).all(|(log, offset)| offset.is_some_and(|offset| offset >= log.end)))
        };
        let is_caught_up = || {
            for (logs, topic) in &sources {
                if !has_passed(topic, logs, &commits.of(topic, logs.len())?)? {
                    return Ok(false);
                }
            }
            // All commits before any end: a record is on the next topic before the commit passes it.
            let offsets = retries.iter().map(|input| commits.of(&input.topic, cluster.partitions(&input.topic)?));
            for (input, offsets) in retries.iter().zip(offsets.collect::<Result<Vec<_>>>()?) {
                if !has_passed(&input.topic, &cluster.logs(&input.topic)?, &offsets)? {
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
