//! Aims a fault at an instance whose records wait on Kafka, and at the moment of one of its writes.

use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::environment::{CHECKPOINTS, ChaosEnvironment, RETRY_TOPICS, ROUTES, SOURCE};
use crate::fleet::{Instance, NAMES};
use crate::progress;

/// The other fault may keep records from waiting, or from being written. The fault then goes ahead unaimed.
const OWNER_TIMEOUT: Duration = Duration::from_secs(15);
const WRITE_TIMEOUT: Duration = Duration::from_secs(6);
const SIGKILL: i32 = 9;

#[allow(unsafe_code, reason = "starting a shell to send the signal takes longer than a commit does")]
unsafe extern "C" {
    safe fn kill(process: i32, signal: i32) -> i32;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Copy,
    Checkpoint,
}

/// Returns an instance and a partition of its own on which records wait, or else any instance.
pub fn lock_owner<'a>(
    env: &'a ChaosEnvironment,
    random: &mut fastrand::Rng,
) -> (MutexGuard<'a, Instance>, Option<i32>) {
    let first = random.usize(..NAMES.len());
    let deadline = Instant::now() + OWNER_TIMEOUT;
    while Instant::now() < deadline {
        let waiting = progress::waiting(&env.rig.kafka, ROUTES[0], SOURCE);
        for instance in (0..NAMES.len()).filter_map(|step| env.fleet.try_lock((first + step) % NAMES.len())) {
            let log = instance.process().log();
            // One record alone may be about to succeed, and would leave nothing to write.
            let candidates = (0..).zip(&waiting).filter(|(partition, count)| **count > 1 && owns(&log, *partition));
            if let Some((partition, _)) = candidates.max_by_key(|(_, count)| **count) {
                return (instance, Some(partition));
            }
        }
        std::thread::sleep(Duration::from_millis(300));
    }
    (env.fleet.lock(first), None)
}

/// Kills the instance as soon as Kafka has such a write for that partition. Returns false if none came.
pub fn kill_after(env: &ChaosEnvironment, instance: &Instance, write: Write, partition: i32) -> bool {
    let logs = match write {
        Write::Copy => RETRY_TOPICS.map(|topic| (topic, partition)).to_vec(),
        Write::Checkpoint => vec![(CHECKPOINTS, 0)],
    };
    let mut ends = TopicPartitionList::new();
    logs.into_iter().for_each(|(topic, index)| ends.add_partition_offset(topic, index, Offset::End).unwrap());
    let watcher = env.rig.kafka.consumer("watcher");
    watcher.assign(&ends).unwrap();
    let address = format!("{SOURCE}:{partition}");
    let deadline = Instant::now() + WRITE_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(Ok(message)) = watcher.poll(Duration::from_millis(100))
            && (write == Write::Copy || message.key() == Some(address.as_bytes()))
        {
            // The process has not been waited for, so the id is still its own.
            assert_eq!(kill(instance.process().id() as i32, SIGKILL), 0);
            return true;
        }
    }
    false
}

fn owns(log: &str, partition: i32) -> bool {
    let name = format!("{SOURCE}:{partition}");
    let is_rebalance = |line: &&str| line.contains("partitions=") && line.contains(ROUTES[0]) && line.contains(&name);
    log.lines().rfind(is_rebalance).is_some_and(|line| line.contains("partitions assigned"))
}
