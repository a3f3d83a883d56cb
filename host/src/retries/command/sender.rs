//! Appends commands to the checkpoint topics, each after its records' audit events.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::dead_letters::NewDeadLetters;
use super::{CommandRequest, CommandResult, CommandedRecord, audit, require_topics};
use crate::checkpoint::{RetryAction, RetryCommand};
use crate::dlt::audit::AUDIT_PARTITION;
use crate::kafka::Producer;
use crate::retries::{FailingRecord, RetryContext, RoutePartition};

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const INBOX_PARTITION: i32 = 0;

pub struct CommandSender<'a> {
    context: &'a RetryContext,
    request: &'a CommandRequest,
    producer: Producer,
    pub sent: SentCommands,
}

/// The commands that Kafka has acknowledged.
#[derive(Default)]
pub struct SentCommands {
    pub records: Vec<CommandedRecord>,
    /// This has the offset of each partition's last command.
    pub offsets: BTreeMap<RoutePartition, i64>,
    pub dead_letters: NewDeadLetters,
}

impl<'a> CommandSender<'a> {
    pub fn new(context: &'a RetryContext, request: &'a CommandRequest) -> Self {
        let producer = Producer::new(context.cluster.settings(), None, None);
        Self { context, request, producer, sent: SentCommands::default() }
    }

    pub fn send(&mut self, records: &[FailingRecord]) -> Result<()> {
        require_topics(self.context, records)?;
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            by_partition.entry(record.entry.partition).or_default().push(record);
        }
        for (partition, records) in by_partition {
            if self.request.action == RetryAction::GiveUp {
                self.sent.dead_letters.watch(self.context, partition)?;
            }
            records.chunks(RetryCommand::MAX_TARGETS).try_for_each(|records| self.send_command(partition, records))?;
        }
        Ok(())
    }

    fn send_command(&mut self, partition: RoutePartition, records: &[&FailingRecord]) -> Result<()> {
        self.write_audit(partition, records, None)?;
        let names = self.context.route(partition).names();
        let topic = &*names.checkpoint_topic;
        let targets = records.iter().map(|record| record.entry.target).collect();
        let command = RetryCommand { action: self.request.action, targets }.encode(&names.address(partition.id));
        let delivery = self.producer.send_to(topic, INBOX_PARTITION, &command);
        let offset = match delivery.wait_until(Instant::now() + WRITE_TIMEOUT) {
            Some(Ok(written)) => written.offset,
            Some(Err(error)) if error.is_certain() => {
                let refusal = format!("cannot write to `{topic}`: {error}");
                return Err(match self.write_audit(partition, records, Some(&refusal)) {
                    Ok(()) => anyhow!(refusal),
                    Err(error) => anyhow!("{refusal}. The audit does not say so: {error}"),
                });
            }
            Some(Err(error)) => bail!("cannot write to `{topic}`: {error}. The command may still take effect"),
            None => bail!("`{topic}` does not answer; check that it has a leader. The command may still take effect"),
        };
        self.sent.offsets.insert(partition, offset);
        self.sent.records.extend(records.iter().map(|record| CommandedRecord {
            partition,
            origin: record.origin.as_ref().map(Into::into),
            result: CommandResult::Unconfirmed,
            target: record.entry.target,
            redrives: record.redrives.unwrap_or(0),
        }));
        Ok(())
    }

    fn write_audit(&self, partition: RoutePartition, records: &[&FailingRecord], refusal: Option<&str>) -> Result<()> {
        let topic = self.context.route(partition).audit_topic(self.context.source(partition));
        let events = records.iter().map(|record| audit::event(self.context, self.request, record, refusal));
        let deliveries =
            Vec::from_iter(events.map(|event| self.producer.send_at(&topic, Some(AUDIT_PARTITION), &event)));
        let deadline = Instant::now() + WRITE_TIMEOUT;
        deliveries.into_iter().try_for_each(|delivery| match delivery.wait_until(deadline) {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) => bail!("cannot write to `{topic}`: {error}"),
            None => bail!("`{topic}` does not answer; check that it has a leader"),
        })
    }
}
