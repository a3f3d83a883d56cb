//! The benchmarks, on one real broker. `docs/performance.md` has their method.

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
use nixie_tests::Broker;

/// Or the first of Spring's consumers would take every partition, until the others had joined.
const GROUPS_FORM_AT_ONCE: &str = "group.initial.rebalance.delay.ms=300";

#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "contest")]
    benchmark: Benchmark,
    /// How often each contender runs, for `contest`, `dlt`, `console`, `scale`, `footprint` and `decoding`
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// How many swaps of each kind, for `swaps` and `endurance`
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(4..=1000))]
    swaps: u16,
    /// Only these situations, for `failures`
    #[arg(long, value_delimiter = ',')]
    situations: Vec<failures::Situation>,
    #[command(flatten, next_help_heading = "For `contest`")]
    contest: contest::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    Contest,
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
    let properties = if benchmark == Benchmark::Contest { GROUPS_FORM_AT_ONCE } else { "" };
    let broker = Broker::with_jvm(&["-Xmx1g"], properties, &[]);
    match benchmark {
        Benchmark::Contest => contest::run(&broker, &contest, runs),
        Benchmark::Swaps => swaps::run(&broker, swaps.into()),
        Benchmark::Dlt => dlt::run(&broker, runs),
        Benchmark::Console => console::run(&broker, runs),
        Benchmark::Scale => scale::run(&broker, runs),
        Benchmark::Footprint => footprint::run(&broker, runs),
        Benchmark::Decoding => decoding::run(&broker, runs),
        Benchmark::Endurance => endurance::run(&broker, swaps.into()),
        Benchmark::Failures => failures::run(&broker, &situations),
    }
}
