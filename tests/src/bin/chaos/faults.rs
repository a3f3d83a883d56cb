//! What is done to the world, two things at a time. Each fault is mended before it returns.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use nixie_tests::{component_version, wait_until};

use crate::dependency::Outage;
use crate::fleet::NAMES;
use crate::world::{DLT, ROUTES, World};

const AT_ONCE: usize = 2;
/// Longer than the group's session timeout, and than a broker's.
const LONG_ABSENCE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    KillInstance,
    FreezeInstance,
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
    /// The first round goes in this order, so that a short run has one of each kind.
    pub const ALL: [Self; 18] = [
        KillInstance,
        KillCoordinator,
        FreezeInstance,
        RefuseLetters,
        ServiceRefuses,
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

/// Each with the seed of its own choices.
pub fn schedule(kinds: &[Fault], count: usize, random: &mut fastrand::Rng) -> Vec<(Fault, u64)> {
    let (mut round, mut faults) = (kinds.to_vec(), Vec::new());
    while faults.len() < count {
        faults.extend(round.iter().map(|fault| (*fault, random.u64(..))));
        random.shuffle(&mut round);
    }
    faults.truncate(count);
    faults
}

pub fn inflict(world: &World, faults: &[(Fault, u64)]) {
    let (queue, targets) = (Mutex::new(faults.iter()), Targets::default());
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some((fault, seed)) = next() {
            let mut random = fastrand::Rng::with_seed(*seed);
            sleep(Duration::from_millis(random.u64(500..3000)));
            world.fleet.revive();
            let (began, clock) = (world.began.elapsed().as_secs(), SystemTime::now());
            let victim = targets.inflict(world, *fault, &mut random);
            let (clock, lasted) = (humantime::format_rfc3339_seconds(clock), world.began.elapsed().as_secs() - began);
            eprintln!("{clock} {fault:?} {victim}, for {lasted} s");
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
}

/// Each suffers one fault at a time.
#[derive(Default)]
struct Targets {
    brokers: Mutex<()>,
    dlt: Mutex<()>,
    service: Mutex<()>,
    control: Mutex<()>,
}

impl Targets {
    /// Names its victim.
    fn inflict(&self, world: &World, fault: Fault, random: &mut fastrand::Rng) -> String {
        let World { rig, fleet, cluster, service, .. } = world;
        let (instance, route) = (random.usize(..NAMES.len()), ROUTES[random.usize(..ROUTES.len())]);
        let a_while = Duration::from_millis(random.u64(3000..7000));
        // A command may fail while a broker is away.
        let attempt = |command: &[&str]| rig.spawn(command).wait().status == Some(0);
        let insist = |command: &[&str]| wait_until(&command.join(" "), || attempt(command));
        match fault {
            KillInstance | Restart => {
                let mut instance = fleet.seize(instance);
                instance.end(if matches!(fault, Restart) { "TERM" } else { "KILL" });
                sleep(Duration::from_millis(random.u64(..8000)));
                instance.start();
                instance.name.into()
            }
            FreezeInstance | StallInstance => {
                let instance = fleet.seize(instance);
                instance.signal("STOP");
                sleep(if matches!(fault, StallInstance) { a_while / 2 } else { LONG_ABSENCE + a_while });
                service.note(&format!("thaw {}", instance.name));
                instance.signal("CONT");
                instance.name.into()
            }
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
                world.wait_until_in_sync();
                id.to_string()
            }
            RefuseLetters => {
                let _alone = self.dlt.lock().unwrap();
                rig.kafka.alter(DLT, "max.message.bytes", "100");
                sleep(a_while);
                rig.kafka.alter(DLT, "max.message.bytes", "2000000");
                DLT.into()
            }
            ServiceRefuses => self.outage(world, Outage::Refuses, a_while),
            ServiceHangs => self.outage(world, Outage::Hangs, a_while),
            ServiceOverloaded => self.outage(world, Outage::Overloaded, a_while),
            Swap => {
                let next = format!("worker-{}", random.u64(..));
                rig.write(&next, component_version("chaos-worker", random.u64(..)));
                std::fs::rename(rig.path(&next), rig.path("worker.wasm")).unwrap();
                "the processor".into()
            }
            Release => {
                let _alone = self.control.lock().unwrap();
                rig.write("rules.wasm", component_version("rules", random.u64(..)));
                insist(&["plugin", "deploy", "rules.wasm", "--route", route]);
                if random.bool() {
                    sleep(a_while / 2);
                    attempt(&["plugin", "rollback", "--route", route]);
                }
                route.into()
            }
            Pause => {
                let _alone = self.control.lock().unwrap();
                insist(&["pause", route]);
                sleep(a_while / 2);
                insist(&["resume", route]);
                route.into()
            }
            Redrive => {
                attempt(&World::redrive_command(route, "open"));
                route.into()
            }
            KillRedrive => {
                let (audit, command) = ("chaos.DLT.audit", World::redrive_command(route, "open"));
                let mut redrive = rig.spawn(&[&command[..], &["--rate", "20"]].concat());
                let events = rig.kafka.count(audit);
                wait_until("the redrive to begin", || redrive.has_ended() || rig.kafka.count(audit) > events);
                sleep(a_while / 2);
                route.into()
            }
        }
    }

    fn outage(&self, World { service, .. }: &World, outage: Outage, lasts: Duration) -> String {
        let _alone = self.service.lock().unwrap();
        service.fail(outage);
        sleep(lasts);
        service.recover();
        "the service".into()
    }
}
