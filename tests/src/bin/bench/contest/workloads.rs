//! What the contenders are put through.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use nixie_tests::WAIT_TIMEOUT;
use rdkafka::producer::Producer;

use super::commits::Commits;
use super::contender::Contender;
use super::harness::Harness;
use super::results::Measure;
use super::service::SlowService;
use super::throughput::{RunLength, measure_throughput};
use crate::bare;
use crate::loans::Backlog;
use crate::usage::{cpu_seconds, peak_megabytes};

/// Few keys, so that their order matters.
const SERVED: Backlog = Backlog { partitions: 3, keys: 3000, ..Backlog::of(60_000) };
const IN_FLIGHT: usize = 64;
const STEADY_RATE: i64 = 2000;
const ROUTES: i64 = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    NoFailures,
    OnePercent,
    TenPercent,
    SlowService,
    Steady,
    Transient,
    ManyPartitions,
    ManyRoutes,
    SmallBacklog,
    LargeBacklog,
    Idle,
    StartUp,
    Languages,
    Telemetry,
}

type Figures = Vec<(Measure, f64)>;

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Self::NoFailures => "No failures",
            Self::OnePercent => "1% dead-lettered",
            Self::TenPercent => "10% dead-lettered",
            Self::SlowService => "A service of 10 ms",
            Self::Steady => "2,000 a second",
            Self::Transient => "2,000 a second, 1% transient",
            Self::ManyPartitions => "200 partitions",
            Self::ManyRoutes => "20 routes",
            Self::SmallBacklog => "A third of the backlog",
            Self::LargeBacklog => "Ten times that",
            Self::Idle => "Idle, 20 routes",
            Self::StartUp => "Start-up",
            Self::Languages => "The starter plugins",
            Self::Telemetry => "Telemetry",
        }
    }

    pub fn contenders(self) -> Vec<Contender> {
        use Contender::*;
        let java = [SpringByRecord, SpringByBatch, SpringSmallHeap, SpringDefaults, Textbook];
        match self {
            Self::NoFailures => [&[Nixie, Bare][..], &java].concat(),
            Self::OnePercent | Self::TenPercent => [&[Nixie][..], &java].concat(),
            Self::SlowService => vec![Nixie, ParallelConsumer, SpringByRecord],
            Self::StartUp => vec![Nixie, SpringDefaults, Textbook],
            Self::Languages => vec![RustStarter, TypeScriptStarter, PythonStarter],
            Self::Telemetry => vec![NixieQuiet, NixieTraced],
            _ => vec![Nixie],
        }
    }

    pub fn needs_warming(self) -> bool {
        matches!(self, Self::NoFailures | Self::OnePercent | Self::TenPercent | Self::SlowService)
    }

    pub fn measure(self, harness: &mut Harness, contender: Contender) -> Figures {
        let usual = Backlog::of(harness.records);
        let exports = harness.launcher.exports();
        let (backlog, distance) = match self {
            Self::NoFailures if contender == Contender::Bare => return bare_loop(harness, &usual),
            Self::NoFailures | Self::Languages | Self::Telemetry => (usual, RunLength::UntilSteady),
            Self::OnePercent => (Backlog { percent_bad: 1, ..usual }, RunLength::UntilSteady),
            Self::TenPercent => (Backlog { percent_bad: 10, ..usual }, RunLength::UntilSteady),
            Self::ManyPartitions => (Backlog { partitions: 200, ..usual }, RunLength::UntilSteady),
            Self::ManyRoutes => (Backlog { topics: ROUTES, ..usual }, RunLength::UntilSteady),
            Self::SmallBacklog => (Backlog::of(usual.records / 3), RunLength::Whole),
            Self::LargeBacklog => (Backlog::of(usual.records / 3 * 10), RunLength::Whole),
            Self::SlowService => return slow_service(harness, contender),
            Self::Steady => return latency(harness, contender, 0),
            Self::Transient => return latency(harness, contender, 1),
            Self::Idle => return idle(harness, contender),
            Self::StartUp => return start_up(harness, contender),
        };
        let run = measure_throughput(harness, contender, &backlog, None, distance);
        assert_eq!(
            harness.launcher.exports() > exports,
            contender == Contender::NixieTraced,
            "exports to the collector"
        );
        vec![(Measure::Rate, run.rate), (Measure::CpuMicros, run.cpu_micros), (Measure::Megabytes, run.megabytes)]
    }
}

fn bare_loop(harness: &mut Harness, backlog: &Backlog) -> Figures {
    let job = harness.job(backlog, None);
    let polled = bare::poll(&harness.kafka, &job.topics[0], backlog.records);
    harness.clear(job);
    vec![(Measure::Rate, polled.rate), (Measure::CpuMicros, polled.cpu_micros)]
}

/// The rate is the service's own count, over the middle of the run: a commit waits for a partition's slowest key.
fn slow_service(harness: &mut Harness, contender: Contender) -> Figures {
    let service = SlowService::start(0);
    let run = measure_throughput(harness, contender, &SERVED, Some(&service.origin), RunLength::UntilSteady);
    let request_log = service.close();
    request_log.check_order(SERVED.keys);
    assert!(request_log.most_in_flight <= IN_FLIGHT, "{} calls were in flight", request_log.most_in_flight);
    let middle = &request_log.taken[request_log.taken.len() / 4..request_log.taken.len() * 9 / 10];
    let rate = (middle.len() - 1) as f64 / (middle[middle.len() - 1].1 - middle[0].1).as_secs_f64();
    vec![(Measure::Rate, rate), (Measure::CpuMicros, run.cpu_micros), (Measure::Megabytes, run.megabytes)]
}

/// From the producer's call to the service's door, for the keys that never failed.
fn latency(harness: &mut Harness, contender: Contender, percent_refused: u64) -> Figures {
    let ramp = 2 * STEADY_RATE;
    let records = 10 * STEADY_RATE;
    let service = SlowService::start(percent_refused);
    let job = harness.live_job(SERVED.partitions, Some(&service.origin));
    let mut commits = Commits::watch(&harness.kafka, &job);
    let producer = harness.kafka.producer(&[("linger.ms", "1")]);
    let send = |number| {
        producer.send(SERVED.loan(number).native(&job.topics[0])).map_err(|(error, _)| error).unwrap();
        producer.poll(Duration::ZERO);
    };
    let running = harness.launcher.start(contender, &job);
    send(0);
    commits.wait_for_total(1);
    let mut sent_at = vec![Instant::now()];
    for number in 1..records {
        let due = sent_at[0] + Duration::from_secs_f64(number as f64 / STEADY_RATE as f64);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        sent_at.push(Instant::now());
        send(number);
    }
    producer.flush(WAIT_TIMEOUT).unwrap();
    commits.wait_for_total(records);
    running.stop(records..=records);
    harness.clear(job);

    let request_log = service.close();
    request_log.check_order(SERVED.keys);
    assert_eq!((request_log.taken.len() as i64, request_log.refused.is_empty()), (records, percent_refused == 0));
    let failed_keys = BTreeSet::from_iter(request_log.refused.iter().map(|number| number % SERVED.keys));
    let others = request_log.taken.iter().filter(|(it, _)| *it >= ramp && !failed_keys.contains(&(it % SERVED.keys)));
    let mut waits = Vec::from_iter(others.map(|(number, came_at)| *came_at - sent_at[*number as usize]));
    waits.sort();
    vec![(Measure::P99Millis, waits[waits.len() * 99 / 100].as_secs_f64() * 1000.0)]
}

fn idle(harness: &mut Harness, contender: Contender) -> Figures {
    let settling = Duration::from_secs(6);
    let watched = Duration::from_secs(15);
    let backlog = Backlog { topics: ROUTES, ..Backlog::of(6 * ROUTES) };
    let job = harness.job(&backlog, None);
    let mut commits = Commits::watch(&harness.kafka, &job);
    let running = harness.launcher.start(contender, &job);
    commits.wait_for_total(backlog.records);
    drop(commits);
    std::thread::sleep(settling);
    let before = cpu_seconds(running.id());
    std::thread::sleep(watched);
    let share = (cpu_seconds(running.id()) - before) / watched.as_secs_f64();
    let megabytes = peak_megabytes(running.id()).expect("the contender runs");
    running.stop(backlog.records..=backlog.records);
    harness.clear(job);
    vec![(Measure::PercentOfCore, share * 100.0), (Measure::Megabytes, megabytes)]
}

/// From a new process to its first commit. The second start counts, when the topics and the group exist.
fn start_up(harness: &mut Harness, contender: Contender) -> Figures {
    let job = harness.live_job(1, None);
    let [_, seconds] = [0, 1].map(|number| {
        harness.kafka.produce(&job.topics[0], [Backlog { partitions: 1, ..SERVED }.loan(number)]);
        let mut commits = Commits::watch(&harness.kafka, &job);
        harness.launcher.cold(|launcher| {
            let began = Instant::now();
            let running = launcher.start(contender, &job);
            commits.wait_for_total(number + 1);
            let seconds = began.elapsed().as_secs_f64();
            running.stop(1..=1);
            seconds
        })
    });
    harness.clear(job);
    vec![(Measure::Seconds, seconds)]
}
