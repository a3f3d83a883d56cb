//! Drives the real machine in virtual time, through faults of the process, the broker, the service and the clock.
//!
//! The simulator holds no part of the protocol: `instance` only carries out the machine's actions, as the daemon's
//! driver does. A seed decides everything. `NIXIE_SEED=N` replays one run, and `NIXIE_SEEDS=N` sets how many are made.

mod broker;
mod control_checker;
mod instance;
mod operator;
mod planted_bug;
mod record_checker;
pub(super) mod retry_logs;
mod scenario;
mod service;
mod violation;
mod world;

use planted_bug::Bug;
use scenario::Scenario;
use violation::Violation;
use world::{EventCounts, World};

fn run(seed: u64, bug: Option<Bug>) -> Result<EventCounts, Violation> {
    World::new(Scenario::new(seed, bug)).run()
}

#[test]
fn every_promise_holds_under_faults() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds = number("NIXIE_SEED").map_or(0..number("NIXIE_SEEDS").unwrap_or(400), |seed| seed..seed + 1);
    for seed in seeds {
        // It is printed first, so that a panic in the machine has its seed too.
        println!("NIXIE_SEED={seed}");
        if let Err(violation) = run(seed, None) {
            panic!("NIXIE_SEED={seed}: {violation:?}");
        }
    }
}

#[test]
fn a_seed_gives_one_run_and_the_runs_meet_every_fault() {
    let runs: Vec<_> = (0..100).map(|seed| run(seed, None).unwrap()).collect();
    assert_eq!(run(7, None).unwrap(), runs[7]);
    let faults = ["crash", "stop", "revoke", "loss", "stall", "fence", "late commit", "clock back", "clock forward"];
    let writes = ["failed write", "abandoned write", "refused output", "retry", "park", "skip", "commit metadata"];
    let control = ["flood hold", "erased flood hold", "swap", "pause", "resume"];
    let others = ["outage call", "paused partition"];
    let batches = ["settled in a batch", "failure in a batch", "dropped batch result", "batch cut short"];
    let copies = ["follower", "renewed copy", "refused copy", "copy read", "unindexed retry"];
    let checkpoints = ["checkpoint", "checkpoint of a fenced owner", "takeover", "takeover with no pointer", "reset"];
    let inbox = ["redrive", "retry now", "give up"];
    for event in [&faults[..], &writes, &copies, &checkpoints, &inbox, &control, &batches, &others].concat() {
        assert!(runs.iter().any(|counts| counts.contains_key(event)), "no run had a {event}");
    }
}
