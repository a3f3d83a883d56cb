//! The simulated operator, who redrives records and steers those that keep failing.

use std::collections::BTreeMap;

use super::broker::serial_of;
use super::instance::Instance;
use super::record_checker::Arrival;
use super::retry_logs::names;
use super::scenario::RecordKind;
use super::violation::Checked;
use super::world::Environment;
use crate::checkpoint::{RetryAction, RetryCommand, RetryTarget};
use crate::control::{Attribution, ControlRecord, OperatorCommand};
use crate::record::{PartitionId, Record};

impl Environment {
    pub fn command(&mut self, event: &'static str, record: fn(OperatorCommand) -> ControlRecord) {
        self.count(event);
        let attribution = Attribution { at: self.wall(), by: "operator".into() };
        self.write_control(record(OperatorCommand { attribution, reason: None, park: BTreeMap::new() }).encode());
    }

    pub fn redrive(&mut self) {
        for _ in 0..self.scenario.random.usize(1..6) {
            self.count("redrive");
            let kind = self.scenario.next_record_kind();
            let key = self.scenario.next_key();
            self.produce(kind, key, |env, partition, content| {
                let now = env.wall();
                Arrival::Inbox { offset: env.broker.retry_logs.redrive(partition, &content, now) }
            });
        }
    }

    /// Finds the failing records as `nixie retry list` does, and gives a command about those that are bad.
    pub fn steer_bad_records(&mut self, instances: &[Instance], action: RetryAction) -> Checked {
        let is_bad = |record: &Record| matches!(self.checker.records[serial_of(record)].kind, RecordKind::Bad(class) if class.may_be_outage());
        let mut targets = BTreeMap::<PartitionId, Vec<_>>::new();
        for failing in instances.iter().flat_map(Instance::failing_in_place).filter(|it| is_bad(&it.record)) {
            targets.entry(failing.partition).or_default().push(failing.target);
        }
        for partition in self.broker.source.keys() {
            for (position, entry) in self.load(*partition)?.entries {
                if entry.progress.is_some() && self.broker.retry_logs.copy_at(entry.copy).is_some_and(|it| is_bad(&it))
                {
                    targets.entry(*partition).or_default().push(RetryTarget { key_hash: entry.key_hash, position });
                }
            }
        }
        for (partition, targets) in targets {
            self.count(if action == RetryAction::Now { "retry now" } else { "give up" });
            let command = RetryCommand { action, targets }.encode(&names().address(partition));
            let now = self.wall();
            self.broker.retry_logs.append_to_checkpoints(command, now);
        }
        Ok(())
    }
}
