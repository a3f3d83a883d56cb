//! The benchmarks, on one real broker. `docs/performance.md` has their method.

mod desk;
mod endurance;
mod scale;
mod swaps;
mod throughput;

use clap::{Parser, ValueEnum};
use nixie_tests::{Broker, Nixie};

#[derive(Parser)]
struct Arguments {
    /// Only this benchmark
    only: Option<Benchmark>,
    /// The backlog, for `throughput`
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(i64).range(500_000..=20_000_000))]
    records: i64,
    /// How often each contender runs, for `throughput`, `desk` and `scale`
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// How many swaps of each kind, for `swaps` and `endurance`
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(4..=1000))]
    swaps: u16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    Throughput,
    Swaps,
    Desk,
    Scale,
    Endurance,
}

fn main() {
    let Arguments { only, records, runs, swaps } = Arguments::parse();
    let broker = Broker::with_jvm(&["-Xmx1g"], "", &[]);
    for benchmark in Benchmark::value_variants().iter().filter(|it| only.is_none_or(|only| only == **it)) {
        match benchmark {
            Benchmark::Throughput => throughput::run(&broker, records, runs),
            Benchmark::Swaps => swaps::run(&broker, swaps.into()),
            Benchmark::Desk => desk::run(&broker, runs),
            Benchmark::Scale => scale::run(&broker, runs),
            Benchmark::Endurance => endurance::run(&broker, swaps.into()),
        }
    }
}

/// In user and kernel mode, over all its threads.
fn cpu_seconds(process: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).expect("the benchmark needs Linux");
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A field of `/proc/PID/status`.
fn megabytes(nixie: &Nixie, field: &str) -> f64 {
    try_megabytes(nixie, field).expect("nixie runs")
}

/// `None` once it has ended.
fn try_megabytes(nixie: &Nixie, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", nixie.id())).expect("the benchmark needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(line.trim().strip_suffix(" kB").unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

fn report(what: &str, decimals: usize, mut values: Vec<f64>) {
    values.sort_by(f64::total_cmp);
    let (median, lowest, highest) = (values[values.len() / 2], values[0], values[values.len() - 1]);
    println!("{what:<36} {median:>9.decimals$} ({lowest:.decimals$} to {highest:.decimals$})");
}
