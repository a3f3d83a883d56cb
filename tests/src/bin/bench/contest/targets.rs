//! What nixie aims for. A ratio is taken within each round, since a machine's speed drifts.

use serde_json::{Value, json};

use super::Brokers;
use super::contender::Contender::{
    self, Bare, Nixie, ParallelConsumer, SpringByBatch, SpringByRecord, SpringSmallHeap,
};
use super::results::Measure::{Megabytes, P99Millis, PercentOfCore, Rate};
use super::results::Results;
use super::workloads::Workload::{self, *};
use crate::spread::Spread;

/// 64 calls of 10 ms at a time.
const IDEAL_RATE: f64 = 6400.0;

pub struct Target {
    name: &'static str,
    runs: Vec<f64>,
    bound: Bound,
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// Those whose workloads have run.
pub fn of(results: &Results, brokers: Brokers) -> Vec<Target> {
    use Bound::{AtLeast, AtMost};
    let own = |workload, measure| results.get(workload, Nixie, measure);
    let ratio = |ours: Option<&[f64]>, theirs: Option<&[f64]>| {
        Some(Vec::from_iter(ours?.iter().zip(theirs?).map(|(ours, theirs)| ours / theirs)))
    };
    let beside = |workload, other, measure| ratio(own(workload, measure), results.get(workload, other, measure));
    let spring = |workload| beside(workload, fastest_spring(results, workload)?, Rate);
    let itself = |workload, usual, measure| ratio(own(workload, measure), own(usual, measure));
    let of_ideal = own(SlowService, Rate).map(|runs| runs.iter().map(|rate| rate / IDEAL_RATE).collect());
    let [one_percent, ten_percent] = if brokers == Brokers::One { [2.2, 7.0] } else { [4.0, 15.0] };
    let all = [
        ("No failures: rate / the bare loop's", beside(NoFailures, Bare, Rate), AtLeast(0.6)),
        ("No failures: rate / tuned Spring's", spring(NoFailures), AtLeast(1.25)),
        ("1% dead-lettered: rate / tuned Spring's", spring(OnePercent), AtLeast(one_percent)),
        ("10% dead-lettered: rate / tuned Spring's", spring(TenPercent), AtLeast(ten_percent)),
        ("10% dead-lettered: rate / that with none", itself(TenPercent, NoFailures, Rate), AtLeast(0.5)),
        ("A service of 10 ms: rate / the ideal 6,400", of_ideal, AtLeast(0.85)),
        ("A service of 10 ms: rate / Parallel Consumer's", beside(SlowService, ParallelConsumer, Rate), AtLeast(1.0)),
        ("1% transient: p99 of other keys / that with none", itself(Transient, Steady, P99Millis), AtMost(2.0)),
        ("No failures: memory / small Spring's", beside(NoFailures, SpringSmallHeap, Megabytes), AtMost(0.333)),
        ("Ten times the backlog: memory / that with one", itself(LargeBacklog, SmallBacklog, Megabytes), AtMost(1.1)),
        ("200 partitions: rate / that with 6", itself(ManyPartitions, NoFailures, Rate), AtLeast(0.8)),
        ("20 routes: rate / that of one", itself(ManyRoutes, NoFailures, Rate), AtLeast(0.8)),
        ("Idle, 20 routes: % of a core", own(Idle, PercentOfCore).map(Vec::from), AtMost(1.5)),
    ];
    all.into_iter().filter_map(|(name, runs, bound)| Some(Target { name, runs: runs?, bound })).collect()
}

fn fastest_spring(results: &Results, workload: Workload) -> Option<Contender> {
    let rate = |contender| Some((contender, Spread::of(results.get(workload, contender, Rate)?).median));
    let tuned = [SpringByRecord, SpringByBatch, SpringSmallHeap].into_iter().filter_map(rate);
    tuned.max_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(contender, _)| contender)
}

/// In Markdown.
pub fn table(targets: &[Target]) -> String {
    let row = |target: &Target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        format!("| {} | {} | {} | {verdict} |\n", target.name, target.goal(), Spread::of(&target.runs))
    };
    format!("| nixie | Target | Measured | |\n|---|---|---|---|\n{}", String::from_iter(targets.iter().map(row)))
}

impl Target {
    pub fn json(&self) -> Value {
        let median = Spread::of(&self.runs).median;
        json!({ "name": self.name, "goal": self.goal(), "median": median, "runs": self.runs, "met": self.is_met() })
    }

    fn goal(&self) -> String {
        match self.bound {
            Bound::AtLeast(limit) => format!("at least {limit}"),
            Bound::AtMost(limit) => format!("at most {limit}"),
        }
    }

    fn is_met(&self) -> bool {
        let median = Spread::of(&self.runs).median;
        match self.bound {
            Bound::AtLeast(limit) => median >= limit,
            Bound::AtMost(limit) => median <= limit,
        }
    }
}
