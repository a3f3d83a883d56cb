//! The benchmarks, on real brokers. `docs/performance.md` has their method.

mod bare;
mod console;
mod contest;
mod decoding;
mod dlt;
mod endurance;
mod failures;
mod footprint;
mod loans;
#[path = "../common/progress.rs"]
mod progress;
mod scale;
mod spread;
mod swaps;
mod usage;

use clap::{Parser, ValueEnum};
use nixie_tests::{Broker, Cluster};

use contest::Brokers;

const BROKER_FLAGS: [&str; 1] = ["-Xmx1g"];
/// Or the first of Spring's consumers would take every partition, until the others had joined.
const GROUPS_FORM_AT_ONCE: &str = "group.initial.rebalance.delay.ms=300";

#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "contest")]
    benchmark: Benchmark,
    /// How often each contender runs, for `contest`, `replicated`, `dlt`, `console`, `scale`, `footprint` and `decoding`
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// How many swaps of each kind, for `swaps` and `endurance`
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(4..=1000))]
    swaps: u16,
    /// Only these situations, for `failures`
    #[arg(long, value_delimiter = ',')]
    situations: Vec<failures::Situation>,
    #[command(flatten, next_help_heading = "For `contest` and `replicated`")]
    contest: contest::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    Contest,
    /// The contest on three brokers, with replication 3
    Replicated,
    Swaps,
    #[value(alias = "desk")]
    Dlt,
    Console,
    Scale,
    Endurance,
    Failures,
    Footprint,
    Decoding,
}

fn main() {
    let Arguments { benchmark, runs, swaps, situations, contest } = Arguments::parse();
    let broker = |properties| Broker::with_jvm(&BROKER_FLAGS, properties, &[]);
    match benchmark {
        Benchmark::Contest => contest::run(&broker(GROUPS_FORM_AT_ONCE).address, Brokers::One, &contest, runs),
        Benchmark::Replicated => {
            let cluster = Cluster::with_jvm(&BROKER_FLAGS, GROUPS_FORM_AT_ONCE);
            contest::run(&cluster.addresses, Brokers::Three, &contest, runs);
        }
        Benchmark::Swaps => swaps::run(&broker(""), swaps.into()),
        Benchmark::Dlt => dlt::run(&broker(""), runs),
        Benchmark::Console => console::run(&broker(""), runs),
        Benchmark::Scale => scale::run(&broker(""), runs),
        Benchmark::Footprint => footprint::run(&broker(""), runs),
        Benchmark::Decoding => decoding::run(&broker(""), runs),
        Benchmark::Endurance => endurance::run(&broker(""), swaps.into()),
        Benchmark::Failures => failures::run(&broker(""), &situations),
    }
}
