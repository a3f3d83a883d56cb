//! Resets a group's offsets as Kafka's own tool does. That erases the pointers to its checkpoints.

use std::sync::MutexGuard;
use std::time::{SystemTime, UNIX_EPOCH};

use nixie_tests::wait_until;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::environment::{ChaosEnvironment, PARTITIONS, ROUTES, SOURCE};
use crate::fleet::{Instance, NAMES};
use crate::{aim, progress};

const MAX_REWIND: i64 = 300;

/// Returns how many records were waiting on Kafka at the reset.
pub fn reset_offsets(env: &ChaosEnvironment, random: &mut fastrand::Rng) -> u64 {
    let (kafka, group) = (&env.rig.kafka, ROUTES[0]);
    // This only waits until some records wait.
    drop(aim::lock_owner(env, random));
    let mut instances = Vec::from_iter((0..NAMES.len()).map(|index| env.fleet.lock(index)));
    all_at_once(&mut instances, |instance| drop(instance.end("TERM")));

    let waiting = progress::waiting(kafka, group, SOURCE).iter().sum();
    let clean_ends = env.clean_ends.get().expect("the clean part is over");
    let mut offsets = TopicPartitionList::new();
    for (partition, ((commit, _), clean_end)) in
        (0..).zip(kafka.commits(group, SOURCE, PARTITIONS).iter().zip(clean_ends))
    {
        let rewind = if random.bool() { random.i64(1..=MAX_REWIND) } else { 0 };
        // No record of the clean part may run twice.
        offsets.add_partition_offset(SOURCE, partition, Offset::Offset((commit - rewind).max(*clean_end))).unwrap();
    }
    let consumer = kafka.consumer(group);
    let began_at = epoch_millis();
    // A static member stays in the group until its session ends.
    wait_until("the group to be empty", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
    let ended_at = epoch_millis();
    for reset in offsets.elements() {
        let (partition, offset) = (reset.partition(), reset.offset().to_raw().unwrap());
        env.service.note(&format!("reset {group} {partition} {offset} {began_at} {ended_at}"));
    }

    all_at_once(&mut instances, Instance::start);
    waiting
}

fn all_at_once(instances: &mut [MutexGuard<Instance>], act: fn(&mut Instance)) {
    std::thread::scope(|scope| {
        for instance in instances {
            let instance = &mut **instance;
            scope.spawn(move || act(instance));
        }
    });
}

fn epoch_millis() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}
