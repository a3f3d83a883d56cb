//! What the contenders are put through.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use nixie_tests::PATIENCE;
use rdkafka::producer::Producer;

use super::commits::Commits;
use super::contender::Contender;
use super::race::{Distance, race};
use super::results::Measure;
use super::service::SlowService;
use super::track::Track;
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
            Self::OnePercent => "1% parked",
            Self::TenPercent => "10% parked",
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

    pub fn measure(self, track: &mut Track, contender: Contender) -> Figures {
        let (usual, exports) = (Backlog::of(track.records), track.starter.exports());
        let (backlog, distance) = match self {
            Self::NoFailures if contender == Contender::Bare => return bare_loop(track, &usual),
            Self::NoFailures | Self::Languages | Self::Telemetry => (usual, Distance::Enough),
            Self::OnePercent => (Backlog { percent_bad: 1, ..usual }, Distance::Enough),
            Self::TenPercent => (Backlog { percent_bad: 10, ..usual }, Distance::Enough),
            Self::ManyPartitions => (Backlog { partitions: 200, ..usual }, Distance::Enough),
            Self::ManyRoutes => (Backlog { topics: ROUTES, ..usual }, Distance::Enough),
            Self::SmallBacklog => (Backlog::of(usual.records / 3), Distance::Whole),
            Self::LargeBacklog => (Backlog::of(usual.records / 3 * 10), Distance::Whole),
            Self::SlowService => return slow_service(track, contender),
            Self::Steady => return latency(track, contender, 0),
            Self::Transient => return latency(track, contender, 1),
            Self::Idle => return idle(track, contender),
            Self::StartUp => return start_up(track, contender),
        };
        let lap = race(track, contender, &backlog, None, distance);
        assert_eq!(track.starter.exports() > exports, contender == Contender::NixieTraced, "exports to the collector");
        vec![(Measure::Rate, lap.rate), (Measure::CpuMicros, lap.cpu_micros), (Measure::Megabytes, lap.megabytes)]
    }
}

fn bare_loop(track: &mut Track, backlog: &Backlog) -> Figures {
    let job = track.job(backlog, None);
    let polled = bare::poll(&track.kafka, &job.topics[0], backlog.records);
    track.clear(job);
    vec![(Measure::Rate, polled.rate), (Measure::CpuMicros, polled.cpu_micros)]
}

/// The rate is the service's own count, over the middle of the run: a commit waits for a partition's slowest key.
fn slow_service(track: &mut Track, contender: Contender) -> Figures {
    let service = SlowService::start(0);
    let lap = race(track, contender, &SERVED, Some(&service.origin), Distance::Enough);
    let journal = service.close();
    journal.check_order(SERVED.keys);
    assert!(journal.most_in_flight <= IN_FLIGHT, "{} calls were in flight", journal.most_in_flight);
    let middle = &journal.taken[journal.taken.len() / 4..journal.taken.len() * 9 / 10];
    let rate = (middle.len() - 1) as f64 / (middle[middle.len() - 1].1 - middle[0].1).as_secs_f64();
    vec![(Measure::Rate, rate), (Measure::CpuMicros, lap.cpu_micros), (Measure::Megabytes, lap.megabytes)]
}

/// From the producer's call to the service's door, for the keys that never failed.
fn latency(track: &mut Track, contender: Contender, percent_refused: u64) -> Figures {
    let (ramp, records) = (2 * STEADY_RATE, 10 * STEADY_RATE);
    let service = SlowService::start(percent_refused);
    let job = track.live_job(SERVED.partitions, Some(&service.origin));
    let (mut commits, producer) = (Commits::watch(&track.kafka, &job), track.kafka.producer(&[("linger.ms", "1")]));
    let send = |number| {
        producer.send(SERVED.loan(number).native(&job.topics[0])).map_err(|(error, _)| error).unwrap();
        producer.poll(Duration::ZERO);
    };
    let running = track.starter.start(contender, &job);
    send(0);
    commits.wait_for_total(1);
    let mut sent_at = vec![Instant::now()];
    for number in 1..records {
        let due = sent_at[0] + Duration::from_secs_f64(number as f64 / STEADY_RATE as f64);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        sent_at.push(Instant::now());
        send(number);
    }
    producer.flush(PATIENCE).unwrap();
    commits.wait_for_total(records);
    running.stop(records..=records);
    track.clear(job);

    let journal = service.close();
    journal.check_order(SERVED.keys);
    assert_eq!((journal.taken.len() as i64, journal.refused.is_empty()), (records, percent_refused == 0));
    let failed_keys = BTreeSet::from_iter(journal.refused.iter().map(|number| number % SERVED.keys));
    let others = journal.taken.iter().filter(|(it, _)| *it >= ramp && !failed_keys.contains(&(it % SERVED.keys)));
    let mut waits = Vec::from_iter(others.map(|(number, came_at)| *came_at - sent_at[*number as usize]));
    waits.sort();
    vec![(Measure::P99Millis, waits[waits.len() * 99 / 100].as_secs_f64() * 1000.0)]
}

fn idle(track: &mut Track, contender: Contender) -> Figures {
    let (settling, watched) = (Duration::from_secs(6), Duration::from_secs(15));
    let backlog = Backlog { topics: ROUTES, ..Backlog::of(6 * ROUTES) };
    let job = track.job(&backlog, None);
    let mut commits = Commits::watch(&track.kafka, &job);
    let running = track.starter.start(contender, &job);
    commits.wait_for_total(backlog.records);
    drop(commits);
    std::thread::sleep(settling);
    let before = cpu_seconds(running.id());
    std::thread::sleep(watched);
    let share = (cpu_seconds(running.id()) - before) / watched.as_secs_f64();
    let megabytes = peak_megabytes(running.id()).expect("the contender runs");
    running.stop(backlog.records..=backlog.records);
    track.clear(job);
    vec![(Measure::PercentOfCore, share * 100.0), (Measure::Megabytes, megabytes)]
}

/// From a new process to its first commit. The second start counts, when the topics and the group exist.
fn start_up(track: &mut Track, contender: Contender) -> Figures {
    let job = track.live_job(1, None);
    let [_, seconds] = [0, 1].map(|number| {
        track.kafka.produce(&job.topics[0], [Backlog { partitions: 1, ..SERVED }.loan(number)]);
        let mut commits = Commits::watch(&track.kafka, &job);
        track.starter.cold(|starter| {
            let began = Instant::now();
            let running = starter.start(contender, &job);
            commits.wait_for_total(number + 1);
            let seconds = began.elapsed().as_secs_f64();
            running.stop(1..=1);
            seconds
        })
    });
    track.clear(job);
    vec![(Measure::Seconds, seconds)]
}
