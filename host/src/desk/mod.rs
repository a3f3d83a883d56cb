//! Reading a route's letters back from Kafka. It commits nothing.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, ensure};

use crate::config::Route;
use crate::kafka::{Cluster, Found};
use crate::letter::overflow::{Pieces, Spilled};
use crate::letter::{self, Opened};
use crate::record::{Content, Origin};

/// Above any record that librdkafka can fetch by default.
const MAX_SPILLED_BYTES: usize = 256 << 20;

/// What a scan has passed over.
#[derive(Default)]
pub struct PassedOver {
    /// Older than the limit reaches.
    pub older: i64,
    /// Written by another system, or damaged.
    pub foreign: usize,
}

/// Gives `each` the group's letters among the `last` records of each partition that takes them. Copies made
/// by a crash come once. A letter whose overflow cannot be put together comes as an error.
pub fn letters(
    cluster: &Cluster,
    route: &Route,
    last: i64,
    mut each: impl FnMut(Origin, Result<Opened>),
) -> Result<PassedOver> {
    let own = route.topics.iter().flat_map(|source| [route.dead_letter_topic(source), route.quarantine_topic(source)]);
    let topics: BTreeSet<_> = own.chain(route.compensation_topics().map(String::from)).collect();
    let (mut passed_over, mut seen) = (PassedOver::default(), HashSet::new());
    for topic in topics {
        if let Found::Nothing = cluster.topic(&topic)? {
            continue;
        }
        let logs = cluster.logs(&topic)?;
        let starts: Vec<_> = (0..).zip(logs.iter().map(|log| log.start.max(log.end - last))).collect();
        passed_over.older += logs.iter().zip(&starts).map(|(log, (_, start))| start - log.start).sum::<i64>();
        cluster.scan(route.group(), &topic, &starts, |id, content| {
            match letter::open(&topic, &content) {
                None => passed_over.foreign += 1,
                Some(letter) if letter.group != route.group() => {}
                Some(letter) if !seen.insert((letter.record.origin.to_string(), letter.record.redrives())) => {}
                Some(letter) => each(id, made_whole(cluster, letter)),
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(passed_over)
}

fn made_whole(cluster: &Cluster, mut letter: Opened) -> Result<Opened> {
    let fetch = |spilled: Option<Spilled>| spilled.map(|spilled| fetch(cluster, &letter.group, &spilled)).transpose();
    let (value, head) = (fetch(letter.spilled_value.take())?, fetch(letter.spilled_head.take())?);
    let content = &mut letter.record.content;
    if let Some(head) = head {
        *content = Content::with_encoded_key_and_headers(&head, value.as_deref()).context("its overflow is damaged")?;
    } else if value.is_some() {
        *content = Content::new(content.key(), value.as_deref(), content.headers());
    }
    Ok(letter)
}

fn fetch(cluster: &Cluster, group: &str, Spilled { at, length, sha256 }: &Spilled) -> Result<Vec<u8>> {
    let place = || {
        let mut parts = at.rsplitn(3, ':');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?))
    };
    let (offset, partition, topic) = place().context("its overflow pointer is damaged")?;
    ensure!(*length <= MAX_SPILLED_BYTES, "its overflow pointer is damaged");
    let mut pieces = Pieces::new(*length);
    cluster.scan(group, topic, &[(partition, offset)], |_, chunk| {
        if chunk.key() == Some(sha256.as_bytes()) { pieces.add(&chunk) } else { ControlFlow::Continue(()) }
    })?;
    pieces.whole(sha256).map_err(|cause| anyhow!("on `{topic}`, {cause}"))
}
