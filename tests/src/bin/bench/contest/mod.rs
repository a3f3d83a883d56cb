//! nixie beside what its users would run instead.

mod chart;
mod commits;
mod contender;
mod harness;
mod jvm;
mod results;
mod service;
mod targets;
mod throughput;
mod workloads;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use nixie_tests::Broker;

use harness::Harness;
use results::Results;
use workloads::Workload;

#[derive(Args)]
pub struct Options {
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    /// Leave out the Java contenders, for a quick look at a change
    #[arg(long)]
    no_java: bool,
    /// The usual backlog
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(i64).range(1_000_000..=6_000_000))]
    records: i64,
    /// Write every run's figures to this file
    #[arg(long)]
    json: Option<PathBuf>,
    /// Write a chart of the rates to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

pub fn run(broker: &Broker, options: &Options, runs: u8) {
    let workloads = if options.only.is_empty() { Workload::value_variants() } else { &options.only };
    let mut harness = Harness::new(broker, options.records);
    let mut results = Results::default();
    // The first round only warms the JVMs, the broker's too.
    for round in 0..=usize::from(runs) {
        for workload in workloads.iter().filter(|workload| round > 0 || workload.needs_warming()) {
            let mut contenders = workload.contenders();
            contenders.retain(|contender| !(options.no_java && contender.java_name().is_some()));
            // So that none always follows the same other.
            let shift = round % contenders.len();
            contenders.rotate_left(shift);
            for contender in contenders {
                let figures = workload.measure(&mut harness, contender);
                eprintln!("round {round}, {}, {}: {figures:.1?}", workload.title(), contender.name());
                figures.into_iter().filter(|_| round > 0).for_each(|it| results.add(*workload, contender, it));
            }
        }
    }
    let targets = targets::of(&results);
    println!("Median (lowest to highest) of {runs} runs.\n\n{}\n{}", results.table(), targets::table(&targets));
    if let Some(file) = &options.json {
        let targets = Vec::from_iter(targets.iter().map(targets::Target::json));
        let all = serde_json::json!({ "records": options.records, "figures": results.json(), "targets": targets });
        std::fs::write(file, format!("{all:#}\n")).expect("--json names a file that can be written");
    }
    if let Some(file) = &options.chart {
        std::fs::write(file, chart::draw(&results)).expect("--chart names a file that can be written");
    }
}
