//! Waits for stored commands to take effect, and gives each record the result that Kafka shows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::sender::SentCommands;
use super::{CommandResult, CommandedRecord};
use crate::checkpoint::RetryAction;
use crate::retries::entries::FailingEntries;
use crate::retries::{RetryContext, RoutePartition};

pub const CONFIRM_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// After an error each record keeps the last result that was seen.
pub fn confirm(context: &RetryContext, action: RetryAction, sent: &mut SentCommands) -> Result<()> {
    let deadline = Instant::now() + CONFIRM_TIMEOUT;
    let mut awaited = sent.offsets.clone();
    for route in BTreeSet::from_iter(awaited.keys().map(|partition| partition.route)) {
        if context.cluster.members(context.routes[route].group())?.is_empty() {
            awaited.retain(|partition, _| partition.route != route);
            set_result(&mut sent.records, CommandResult::Stored, |record| record.partition.route == route);
        }
    }
    let once_taken_in = if action == RetryAction::Now { CommandResult::Due } else { CommandResult::Pending };
    poll_until(deadline, || {
        let taken_in = partitions_past_their_commands(context, &awaited)?;
        awaited.retain(|partition, _| !taken_in.contains(partition));
        set_result(&mut sent.records, once_taken_in, |record| taken_in.contains(&record.partition));
        Ok(awaited.is_empty())
    })?;
    if action == RetryAction::GiveUp { confirm_give_up(context, sent, deadline) } else { Ok(()) }
}

fn partitions_past_their_commands(
    context: &RetryContext,
    commands: &BTreeMap<RoutePartition, i64>,
) -> Result<BTreeSet<RoutePartition>> {
    let mut past = BTreeSet::new();
    for (route, topic) in BTreeSet::from_iter(commands.keys().map(|it| (it.route, it.id.topic))) {
        let source = &context.routes[route].topics[topic];
        let commits = context.cluster.commits(context.routes[route].group())?;
        let commits = commits.with_metadata(source, context.cluster.partitions(source)?)?;
        for (partition, offset) in commands.iter().filter(|(it, _)| (it.route, it.id.topic) == (route, topic)) {
            let pointer = commits.get(partition.id.index as usize).and_then(|commit| commit.as_ref()?.pointer.as_ref());
            past.extend(pointer.filter(|pointer| pointer.inbox_offset > *offset).map(|_| *partition));
        }
    }
    Ok(past)
}

fn confirm_give_up(context: &RetryContext, sent: &mut SentCommands, deadline: Instant) -> Result<()> {
    let SentCommands { records, dead_letters, .. } = sent;
    let is_pending = |record: &CommandedRecord| record.result == CommandResult::Pending;
    let partitions = BTreeSet::from_iter(records.iter().filter(|it| is_pending(it)).map(|it| it.partition));
    let mut find_dead_letters = |records: &mut [CommandedRecord]| {
        dead_letters.catch_up(context)?;
        set_result(records, CommandResult::DeadLettered, |record| dead_letters.has(record));
        Ok(!records.iter().any(is_pending))
    };
    poll_until(deadline, || find_dead_letters(records))?;

    // Until the checkpoint or the report is written, a second command would find the same records again.
    let mut listed = BTreeSet::new();
    let mut is_list_whole = false;
    poll_until(deadline, || {
        let FailingEntries { entries, omissions } = FailingEntries::load(context, Some(&partitions))?;
        listed = entries.into_iter().map(|entry| (entry.partition, entry.target)).collect();
        is_list_whole = omissions.is_empty();
        Ok(!records.iter().any(|it| partitions.contains(&it.partition) && listed.contains(&(it.partition, it.target))))
    })?;
    // A record may have been dead-lettered while the list was read.
    if is_list_whole && !find_dead_letters(records)? {
        let has_left = |it: &CommandedRecord| it.origin.is_some() && !listed.contains(&(it.partition, it.target));
        set_result(records, CommandResult::Finished, |record| is_pending(record) && has_left(record));
    }
    Ok(())
}

fn set_result(records: &mut [CommandedRecord], result: CommandResult, applies: impl Fn(&CommandedRecord) -> bool) {
    records.iter_mut().filter(|record| applies(record)).for_each(|record| record.result = result);
}

/// Asks at least once.
fn poll_until(deadline: Instant, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    while !is_done()? && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
