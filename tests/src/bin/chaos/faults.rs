//! The faults, of which two are injected at a time. Each is undone before it returns.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use nixie_tests::{component_version, wait_until};

use crate::aim::Write;
use crate::dependency::Outage;
use crate::environment::{CHECKPOINTS, ChaosEnvironment, DLT, ROUTES};
use crate::fleet::{Instance, NAMES};
use crate::{aim, reset};

const AT_ONCE: usize = 2;
/// This is longer than the group's session timeout, and than a broker's.
const LONG_ABSENCE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    KillInstance,
    KillAfterCopy,
    KillAfterCheckpoint,
    FreezeInstance,
    FreezeOwner,
    ResetOffsets,
    RefuseCheckpoints,
    KillCoordinator,
    RefuseLetters,
    ServiceRefuses,
    KillRedrive,
    KillBroker,
    ServiceHangs,
    FreezeBroker,
    ServiceOverloaded,
    StallInstance,
    Restart,
    Swap,
    Release,
    Redrive,
    Pause,
}

use Fault::*;

impl Fault {
    /// After these, no record may run twice.
    pub const CLEAN: [Self; 6] = [Restart, Swap, Release, Redrive, Pause, Restart];
    /// The first round goes in this order, so that a short run has those that are aimed at waiting records.
    pub const ALL: [Self; 21] = [
        KillAfterCheckpoint,
        KillCoordinator,
        FreezeOwner,
        RefuseCheckpoints,
        ResetOffsets,
        ServiceRefuses,
        KillAfterCopy,
        RefuseLetters,
        KillRedrive,
        Swap,
        KillBroker,
        KillInstance,
        ServiceHangs,
        FreezeInstance,
        FreezeBroker,
        Restart,
        Release,
        Redrive,
        StallInstance,
        ServiceOverloaded,
        Pause,
    ];
}

/// Returns each fault with the seed of its own choices.
pub fn schedule(kinds: &[Fault], count: usize, random: &mut fastrand::Rng) -> Vec<(Fault, u64)> {
    let mut round = kinds.to_vec();
    let mut faults = Vec::new();
    while faults.len() < count {
        faults.extend(round.iter().map(|fault| (*fault, random.u64(..))));
        random.shuffle(&mut round);
    }
    faults.truncate(count);
    faults
}

pub fn inject(env: &ChaosEnvironment, faults: &[(Fault, u64)]) {
    let queue = Mutex::new(faults.iter());
    let targets = Targets::default();
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some((fault, seed)) = next() {
            let mut random = fastrand::Rng::with_seed(*seed);
            sleep(Duration::from_millis(random.u64(500..3000)));
            env.fleet.revive();
            let began = env.began.elapsed().as_secs();
            let clock = SystemTime::now();
            let target = targets.inject(env, *fault, &mut random);
            let clock = humantime::format_rfc3339_seconds(clock);
            let lasted = env.began.elapsed().as_secs() - began;
            eprintln!("{clock} {fault:?} {target}, for {lasted} s");
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
}

/// Each target has one fault at a time.
#[derive(Default)]
struct Targets {
    brokers: Mutex<()>,
    dlt: Mutex<()>,
    checkpoints: Mutex<()>,
    service: Mutex<()>,
    control: Mutex<()>,
}

impl Targets {
    /// Injects the fault, and returns the name of its target.
    fn inject(&self, env: &ChaosEnvironment, fault: Fault, random: &mut fastrand::Rng) -> String {
        let ChaosEnvironment { rig, fleet, cluster, .. } = env;
        let instance = random.usize(..NAMES.len());
        let route = ROUTES[random.usize(..ROUTES.len())];
        let a_while = Duration::from_millis(random.u64(3000..7000));
        // A command may fail while a broker is away.
        let attempt = |command: &[&str]| rig.spawn(command).wait().status == Some(0);
        let run_until_success = |command: &[&str]| wait_until(&command.join(" "), || attempt(command));
        match fault {
            KillInstance | Restart => {
                let mut instance = fleet.lock(instance);
                instance.end(if matches!(fault, Restart) { "TERM" } else { "KILL" });
                sleep(Duration::from_millis(random.u64(..8000)));
                instance.start();
                instance.name.into()
            }
            KillAfterCopy | KillAfterCheckpoint => {
                let (mut instance, partition) = aim::lock_owner(env, random);
                let write = if matches!(fault, KillAfterCopy) { Write::Copy } else { Write::Checkpoint };
                let is_hit = partition.is_some_and(|partition| aim::kill_after(env, &instance, write, partition));
                instance.end("KILL");
                sleep(Duration::from_millis(random.u64(..4000)));
                instance.start();
                format!("{}{}", instance.name, if is_hit { "" } else { " (no such write came)" })
            }
            FreezeInstance => freeze(env, &fleet.lock(instance), LONG_ABSENCE + a_while),
            StallInstance => freeze(env, &fleet.lock(instance), a_while / 2),
            FreezeOwner => {
                let (instance, partition) = aim::lock_owner(env, random);
                let name = freeze(env, &instance, LONG_ABSENCE + a_while);
                format!("{name}{}", if partition.is_some() { "" } else { " (no record waited)" })
            }
            ResetOffsets => format!("{} with {} records waiting", ROUTES[0], reset::reset_offsets(env, random)),
            KillBroker | KillCoordinator | FreezeBroker => {
                let _alone = self.brokers.lock().unwrap();
                let id = if matches!(fault, KillCoordinator) { cluster.coordinator() } else { random.i32(1..=3) };
                if matches!(fault, FreezeBroker) {
                    cluster.signal(id, "STOP");
                    sleep(LONG_ABSENCE);
                    cluster.signal(id, "CONT");
                } else {
                    cluster.kill(id);
                    sleep(a_while);
                    cluster.revive(&[id]);
                }
                env.wait_until_in_sync();
                id.to_string()
            }
            RefuseLetters | RefuseCheckpoints => {
                let (topic, target) =
                    if matches!(fault, RefuseLetters) { (DLT, &self.dlt) } else { (CHECKPOINTS, &self.checkpoints) };
                let _alone = target.lock().unwrap();
                rig.kafka.alter(topic, "max.message.bytes", "100");
                sleep(a_while);
                rig.kafka.alter(topic, "max.message.bytes", "2000000");
                topic.into()
            }
            ServiceRefuses => self.outage(env, Outage::Refuses, a_while),
            ServiceHangs => self.outage(env, Outage::Hangs, a_while),
            ServiceOverloaded => self.outage(env, Outage::Overloaded, a_while),
            Swap => {
                let next = format!("worker-{}", random.u64(..));
                rig.write(&next, component_version("chaos-worker", random.u64(..)));
                std::fs::rename(rig.path(&next), rig.path("worker.wasm")).unwrap();
                "the processor".into()
            }
            Release => {
                let _alone = self.control.lock().unwrap();
                rig.write("rules.wasm", component_version("rules", random.u64(..)));
                run_until_success(&["plugin", "deploy", "rules.wasm", "--route", route]);
                if random.bool() {
                    sleep(a_while / 2);
                    attempt(&["plugin", "rollback", "--route", route]);
                }
                route.into()
            }
            Pause => {
                let _alone = self.control.lock().unwrap();
                run_until_success(&["pause", route]);
                sleep(a_while / 2);
                run_until_success(&["resume", route]);
                route.into()
            }
            Redrive => {
                attempt(&ChaosEnvironment::redrive_command(route, "open"));
                route.into()
            }
            KillRedrive => {
                let audit = "chaos.DLT.audit";
                let command = ChaosEnvironment::redrive_command(route, "open");
                let mut redrive = rig.spawn(&[&command[..], &["--rate", "20"]].concat());
                let events = rig.kafka.count(audit);
                wait_until("the redrive to begin", || redrive.has_ended() || rig.kafka.count(audit) > events);
                sleep(a_while / 2);
                route.into()
            }
        }
    }

    fn outage(&self, ChaosEnvironment { service, .. }: &ChaosEnvironment, outage: Outage, lasts: Duration) -> String {
        let _alone = self.service.lock().unwrap();
        service.fail(outage);
        sleep(lasts);
        service.recover();
        "the service".into()
    }
}

fn freeze(env: &ChaosEnvironment, instance: &Instance, lasts: Duration) -> String {
    instance.signal("STOP");
    sleep(lasts);
    env.service.note(&format!("thaw {}", instance.name));
    instance.signal("CONT");
    instance.name.into()
}
