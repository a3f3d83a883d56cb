//! The chaos run: numbered records through three instances and three brokers, under faults. A Java program
//! then accounts for each record. `docs/guarantees.md` has the method.

mod dependency;
mod faults;
mod fleet;
mod traffic;
mod verdict;
mod world;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

use faults::Fault;
use traffic::Traffic;
use verdict::Checker;
use world::World;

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
    let (checker, world) = (Checker::compile(), World::start(&arguments));
    let mut traffic = Traffic::new(&world, random.fork(), arguments.rate);

    // A crash repeats records from before it, so those of the clean part are all settled first.
    let clean = faults::schedule(&Fault::CLEAN, usize::from(arguments.faults / 5).max(Fault::CLEAN.len()), &mut random);
    traffic.flow_while(0, || faults::inflict(&world, &clean));
    world.settle(&mut traffic);
    let clean_records = traffic.sent();

    let (began, faults) = (Instant::now(), faults::schedule(&Fault::ALL, arguments.faults.into(), &mut random));
    traffic.flow_while(arguments.records, || faults::inflict(&world, &faults));
    world.settle(&mut traffic);
    world.fleet.stop();
    let lasted = Duration::from_secs(began.elapsed().as_secs());

    let mut verdict = checker.judge(&world, traffic.sent(), clean_records);
    verdict.add_exits(world.fleet.unplanned_exits());
    println!(
        "seed {}: {} clean events, then {} faults in {lasted:?}\n{verdict}",
        arguments.seed,
        clean.len(),
        faults.len()
    );
    if !verdict.is_pass() {
        println!("FAILED; the instances' logs and the calls are in {}", world.keep_logs().display());
        return ExitCode::FAILURE;
    }
    checker.prove(&world, &mut traffic, clean_records);
    println!("passed, and the checker then caught each planted fault");
    ExitCode::SUCCESS
}
