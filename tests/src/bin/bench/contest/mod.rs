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

use contender::Contender;
use harness::Harness;
use results::Results;
use workloads::Workload;

#[derive(Args)]
pub struct Options {
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    /// Only these contenders, for a quick look at a change
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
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

#[derive(Clone, Copy, PartialEq)]
pub enum Brokers {
    One,
    /// Each record has three replicas.
    Three,
}

pub fn run(addresses: &str, brokers: Brokers, options: &Options, runs: u8) {
    use Contender::{Nixie, SpringByBatch, SpringByRecord};
    let (usual_workloads, usual_contenders) = match brokers {
        Brokers::One => (Workload::value_variants(), Contender::value_variants()),
        Brokers::Three => (
            &[Workload::NoFailures, Workload::OnePercent, Workload::TenPercent][..],
            &[Nixie, SpringByRecord, SpringByBatch][..],
        ),
    };
    let workloads = if options.only.is_empty() { usual_workloads } else { &options.only };
    let chosen = if options.contenders.is_empty() { usual_contenders } else { &options.contenders };
    let mut harness = Harness::new(addresses, options.records);
    let mut results = Results::default();
    // The first round only warms the JVMs, the broker's too.
    for round in 0..=usize::from(runs) {
        for workload in workloads.iter().filter(|workload| round > 0 || workload.needs_warming()) {
            let mut contenders = workload.contenders();
            contenders.retain(|contender| chosen.contains(contender));
            // So that none always follows the same other.
            let shift = round % contenders.len().max(1);
            contenders.rotate_left(shift);
            for contender in contenders {
                let figures = workload.measure(&mut harness, contender);
                eprintln!("round {round}, {}, {}: {figures:.1?}", workload.title(), contender.name());
                figures.into_iter().filter(|_| round > 0).for_each(|it| results.add(*workload, contender, it));
            }
        }
    }
    let targets = targets::of(&results, brokers);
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
