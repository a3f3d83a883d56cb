//! Upgrades from the first release's real binary while records wait on its retry topics, and then goes back to it.

mod accounts;
mod old_release;
#[path = "../common/progress.rs"]
mod progress;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use nixie_tests::{Broker, Rig, wait_until};

use accounts::Fate::*;
use accounts::{Accounts, DELAY_SECONDS};
use old_release::OldProcess;

/// This names the source, the route and its group.
const NAME: &str = "upgrade";
const RETRY_TOPICS: [&str; 2] = ["upgrade.retry.1", "upgrade.retry.2"];
const PARTITIONS: i32 = 3;

#[derive(Parser)]
struct Arguments {
    /// The earlier release's `nixie`
    old_binary: PathBuf,
}

fn main() {
    let old_binary = std::fs::canonicalize(Arguments::parse().old_binary).expect("the old binary exists");
    let broker = Broker::start("", &[]);
    let mut accounts = Accounts::start();
    let rig = Rig::bare(&broker.address, NAME).with_variable("RELEASE", "new").with_variable("NIXIE_CACHE", "cache");
    rig.kafka.create(NAME, PARTITIONS, &[]);
    let (origin, [first, second]) = (&accounts.service.origin, DELAY_SECONDS);
    rig.configure(&format!(
        "processor.plugin = 'builtin:http'\nprocessor.settings.url = '{origin}/${{RELEASE}}'
         processor.allow_http = ['{origin}']\non.transient.attempts = 1
         retry = {{ max_backoff = '200ms', delays = ['{first}s', '{second}s'] }}"
    ));

    let old = leave_records_waiting(&old_binary, &rig, &mut accounts);
    println!("the old release leaves {} records waiting", accounts.unaccepted().len());
    upgrade(old, &rig, &mut accounts);
    println!("the new release waited for it, and then ran each once, before the newer records of its key");
    accounts.check_only_new_records_run(&rig, || drop(rig.catch_up()));
    println!("a restart repeated nothing");
    go_back(&old_binary, &broker, &rig, &mut accounts);
    println!("back on the old release, nothing repeated and new records ran");
}

/// Returns the old instance, paused.
fn leave_records_waiting(binary: &Path, rig: &Rig, accounts: &mut Accounts) -> OldProcess {
    let command = |arguments: &[&str]| OldProcess::spawn(binary, rig, arguments).wait_for_success();
    let redrive = |key| command(&["dlt", "redrive", "--key", key, "--to", "route", "--execute"]);
    let copies = || RETRY_TOPICS.map(|topic| rig.kafka.count(topic));
    command(&["topics", "--create"]);
    let old = OldProcess::spawn(binary, rig, &["run"]);

    let late = [("a", LateOnFirst), ("b", LateOnFirst), ("c", LateOnSecond), ("d", LateOnSecond)];
    accounts.send(rig, late.into_iter().chain([("e", Good), ("early", Rejected), ("paused", Rejected)]));
    wait_until("the first retries to be done", || retry_commits(rig).map(|it| it.iter().sum::<i64>()) == [2, 2]);

    // The old release lets a key's second record pass its first, so the keys `a` and `c` wait on both topics.
    let stuck = [("a", StuckOnFirst), ("c", StuckOnSecond), ("e", StuckOnFirst), ("f", StuckOnSecond)];
    accounts.send(rig, stuck.into_iter().chain([("a", StuckOnSecond), ("c", StuckOnFirst), ("e", StuckOnFirst)]));
    wait_until("records to wait on both retry topics", || copies() == [6, 5]);
    // This one may be done beyond a record that waits, which only the commit's metadata tells.
    redrive("early");
    // The pause keeps the old release from running the next redrive, and the newer records.
    command(&["pause", NAME, "--wait"]);
    redrive("paused");
    assert_eq!(copies(), [8, 5], "the pause came too late to keep records on the first retry topic");
    assert!(accounts.unaccepted().iter().any(|value| value.starts_with("paused ")), "a redriven record waits");
    old
}

fn upgrade(old: OldProcess, rig: &Rig, accounts: &mut Accounts) {
    accounts.send_good_to_every_key(rig);
    // The new release leaves a copy of its own, which the old one must not run on the way back.
    accounts.send(rig, [("g", Hiccup), ("g", Good)]);

    let mut new = rig.spawn(&["run"]);
    new.wait_for_log("an instance of an earlier release is in the group");
    std::thread::sleep(Duration::from_secs(3));
    assert!(!new.has_ended() && !new.log().contains("route starts"), "the new release did not wait");
    old.stop();
    new.wait_for_log("partitions assigned");
    rig.run(&["resume", NAME], 0);
    wait_until("every record to run", || progress::is_done(&rig.kafka, NAME, NAME));
    new.stop();
    accounts.check();
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 2, "only the rejected records are dead-lettered");
}

fn go_back(binary: &Path, broker: &Broker, rig: &Rig, accounts: &mut Accounts) {
    assert_eq!(progress::waiting(&rig.kafka, NAME, NAME), [0; PARTITIONS as usize]);
    let ends = RETRY_TOPICS.map(|topic| rig.kafka.ends(topic));
    assert_ne!(retry_commits(rig), ends, "the old release would have nothing to repeat");
    let [first, second] = RETRY_TOPICS;
    let reset = ["--reset-offsets", "--group", NAME, "--topic", first, "--topic", second, "--to-latest", "--execute"];
    let output = broker.tool("consumer.group.ConsumerGroupCommand", &reset, "");
    assert_eq!(retry_commits(rig), ends, "{output}");

    let catch_up = || OldProcess::spawn(binary, rig, &["run", "--until-caught-up"]).wait_for_success();
    accounts.check_only_new_records_run(rig, catch_up);
}

/// A partition with no commit counts as 0.
fn retry_commits(rig: &Rig) -> [Vec<i64>; 2] {
    RETRY_TOPICS.map(|topic| rig.kafka.commits(NAME, topic, PARTITIONS).iter().map(|it| it.0.max(0)).collect())
}
