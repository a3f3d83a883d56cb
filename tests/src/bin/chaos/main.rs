//! The chaos run: numbered records through three instances and three brokers, under faults. A Java program
//! then accounts for each record. `docs/guarantees.md` has the method.

mod aim;
mod checker;
mod dependency;
mod environment;
mod faults;
mod fleet;
mod locks;
#[path = "../common/progress.rs"]
mod progress;
mod reset;
mod traffic;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

use checker::Checker;
use environment::{ChaosEnvironment, SOURCE};
use faults::Fault;
use traffic::Traffic;

#[derive(Parser)]
struct Arguments {
    /// Decides the records, the faults and their order, but not how threads interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults, after a first part that has only clean stops, swaps and redrives
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(..=1000))]
    faults: u16,
    /// At least so many records; they keep coming until the faults are over
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(..=5_000_000))]
    records: u32,
    /// Records a second
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(100..=20_000))]
    rate: u32,
    /// The group protocol
    #[arg(long, default_value = "classic", value_parser = ["classic", "consumer"])]
    protocol: String,
    /// Give each instance a `group.instance.id`
    #[arg(long)]
    static_members: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let mut random = fastrand::Rng::with_seed(arguments.seed);
    let checker = Checker::compile();
    let env = ChaosEnvironment::start(&arguments);
    let mut traffic = Traffic::new(&env, random.fork(), arguments.rate);

    // A crash repeats records from before it, so those of the clean part are all settled first.
    let clean = faults::schedule(&Fault::CLEAN, usize::from(arguments.faults / 5).max(Fault::CLEAN.len()), &mut random);
    traffic.flow_while(0, || faults::inject(&env, &clean));
    env.settle(&mut traffic);
    let clean_records = traffic.sent();
    let batched_when_clean = env.fleet.batched_records();
    env.clean_ends.set(env.rig.kafka.ends(SOURCE)).unwrap();

    let began = Instant::now();
    let faults = faults::schedule(&Fault::ALL, arguments.faults.into(), &mut random);
    traffic.flow_while(arguments.records, || faults::inject(&env, &faults));
    env.settle(&mut traffic);
    let batched = env.fleet.batched_records();
    env.fleet.stop();
    let lasted = Duration::from_secs(began.elapsed().as_secs());

    let mut report = checker.check(&env, traffic.sent(), clean_records);
    report.add_exits(env.fleet.unplanned_exits());
    println!(
        "seed {}: {} clean events, then {} faults in {lasted:?}\n{report}",
        arguments.seed,
        clean.len(),
        faults.len()
    );
    if !report.is_pass() {
        println!("FAILED; the instances' logs and the calls are in {}", env.keep_logs().display());
        return ExitCode::FAILURE;
    }
    assert!(report.has_seen_followers(), "no follower waited on Kafka, so the run says nothing of them");
    assert!(batched_when_clean + batched > 0, "no record ran in a batch, so the run says nothing of them");
    println!(
        "in batches, since the instances last started: {batched_when_clean} clean records, and {batched} at the end"
    );
    checker.check_planted_faults(&env, &mut traffic, clean_records);
    println!("passed, and the checker then caught each planted fault");
    ExitCode::SUCCESS
}
