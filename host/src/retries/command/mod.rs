//! Makes failing records due or gives them up: the audit, then the commands, and then the wait for their effect.

mod audit;
mod confirmation;
mod dead_letters;
mod sender;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{FailingRecord, RetryContext, RoutePartition, Selection};
use crate::checkpoint::{RetryAction, RetryTarget};
use crate::dlt::RecordId;
use crate::kafka::TopicLookup;
pub use confirmation::CONFIRM_TIMEOUT;
use sender::CommandSender;

pub struct CommandRequest {
    pub action: RetryAction,
    pub operator: String,
    pub reason: String,
}

/// What has become of a record for which a command is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandResult {
    /// Its partition's owner has taken in the command to make it due.
    Due,
    /// Its dead letter has been seen.
    DeadLettered,
    /// It no longer fails, and has no new dead letter.
    Finished,
    /// Its partition's owner has taken in the command to give it up, and no dead letter has been seen.
    Pending,
    /// No instance runs.
    Stored,
    /// No commit shows that the command has been taken in.
    Unconfirmed,
}

pub struct CommandedRecord {
    pub partition: RoutePartition,
    pub origin: Option<RecordId>,
    pub result: CommandResult,
    target: RetryTarget,
    redrives: u32,
}

pub struct CommandOutcome {
    pub records: Vec<CommandedRecord>,
    /// This says why the command was not sent for all of the selection, or why its effect could not be checked.
    pub errors: Vec<anyhow::Error>,
}

impl CommandResult {
    pub const ALL: [Self; 6] =
        [Self::Due, Self::DeadLettered, Self::Finished, Self::Pending, Self::Stored, Self::Unconfirmed];

    pub fn name(self) -> &'static str {
        ["due", "dead_lettered", "finished", "pending", "stored", "unconfirmed"][self as usize]
    }
}

impl CommandOutcome {
    pub fn count(&self, result: CommandResult) -> usize {
        self.records.iter().filter(|record| record.result == result).count()
    }

    /// This is the summary in JSON, for the command and the API.
    pub fn summary(&self) -> Value {
        let errors = Vec::from_iter(self.errors.iter().map(|error| format!("{error:#}")));
        let mut fields = json!({ "records": self.records.len(), "errors": errors });
        for result in CommandResult::ALL {
            fields[result.name()] = self.count(result).into();
        }
        fields
    }

    pub fn is_complete(&self) -> bool {
        self.errors.is_empty() && self.count(CommandResult::Pending) + self.count(CommandResult::Unconfirmed) == 0
    }
}

/// Fails only if no command is known to be stored. The outcome has any later error.
pub fn execute(selection: &mut Selection, request: &CommandRequest) -> Result<CommandOutcome> {
    let mut sender = CommandSender::new(selection.context, request);
    let mut send_all = || {
        while let Some(page) = selection.next_page()? {
            sender.send(&page)?;
        }
        Ok(())
    };
    let mut errors = match send_all() {
        Err(error) if sender.sent.records.is_empty() => return Err(error),
        sent => Vec::from_iter(sent.err()),
    };
    let mut sent = sender.sent;
    errors.extend(confirmation::confirm(selection.context, request.action, &mut sent).err());
    Ok(CommandOutcome { records: sent.records, errors })
}

/// Fails if a command about these records has no topic to go to, or none for its audit.
pub fn require_topics(context: &RetryContext, records: &[FailingRecord]) -> Result<()> {
    let partitions = BTreeSet::from_iter(records.iter().map(|record| record.entry.partition));
    for partition in partitions {
        let route = context.route(partition);
        let topics = [
            ("checkpoint", route.checkpoint_topic(), ", and the instances read it after a restart"),
            ("audit", route.audit_topic(context.source(partition)), ""),
        ];
        for (purpose, topic, then) in topics {
            match context.snapshot.lookup(&topic) {
                TopicLookup::Topic(_) => {}
                TopicLookup::Nothing => {
                    bail!("the {purpose} topic `{topic}` does not exist; create it as `nixie topics` lists it{then}")
                }
                TopicLookup::Forbidden => bail!("cannot write to `{topic}`; grant Write on the topic `{topic}`"),
            }
        }
    }
    Ok(())
}
