//! Drives the real machine through crashes, rebalances, failed writes and an outage, in virtual time.
//!
//! A seed decides everything. `NIXIE_SEED=N` replays one run, and `NIXIE_SEEDS=N` sets how many are made.

mod checker;
mod instance;
mod scenario;
mod world;

use checker::Violation;
use scenario::{Bug, Scenario};
use world::World;

fn run(seed: u64, bug: Option<Bug>) -> Result<checker::Tally, Violation> {
    World::new(Scenario::new(seed, bug)).run()
}

#[test]
fn every_promise_holds_under_faults() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds = number("NIXIE_SEED").map_or(0..number("NIXIE_SEEDS").unwrap_or(400), |seed| seed..seed + 1);
    for seed in seeds {
        // Before the run, so that a panic in the machine has its seed too.
        println!("NIXIE_SEED={seed}");
        if let Err(violation) = run(seed, None) {
            panic!("NIXIE_SEED={seed}: {violation:?}");
        }
    }
}

#[test]
fn a_seed_gives_one_run_and_the_runs_meet_every_fault() {
    let tallies: Vec<_> = (0..40).map(|seed| run(seed, None).unwrap()).collect();
    assert_eq!(run(7, None).unwrap(), tallies[7]);
    for event in [
        "crash",
        "revoke",
        "loss",
        "failed write",
        "abandoned write",
        "outage call",
        "retry",
        "park",
        "skip",
        "pause",
        "metadata",
        "series",
    ] {
        assert!(tallies.iter().any(|tally| tally.contains_key(event)), "no run had a {event}");
    }
}

/// What the checkers say of the first runs with a planted bug.
fn caught(bug: Bug) -> Vec<Violation> {
    (0..40).filter_map(|seed| run(seed, Some(bug)).err()).collect()
}

#[test]
fn committing_before_the_dead_letter_is_acknowledged_is_caught() {
    assert!(
        caught(Bug::TrustsUnsentLetters)
            .iter()
            .any(|violation| matches!(violation, Violation::CommittedUnsettled { .. }))
    );
}

#[test]
fn blaming_records_for_an_outage_is_caught() {
    assert!(caught(Bug::CallsOutageADefect).iter().any(|violation| matches!(violation, Violation::WrongFate { .. })));
}

#[test]
fn ignoring_keys_is_caught() {
    assert!(caught(Bug::IgnoresOrder).iter().any(|violation| matches!(violation, Violation::OutOfOrder { .. })));
}

#[test]
fn forgetting_a_failed_write_is_caught() {
    assert!(
        caught(Bug::ForgetsFailedWrites).iter().any(|violation| matches!(violation, Violation::NeverSettled { .. }))
    );
}
