//! One contender on one backlog: its steady state, and then a check of its work.

use std::collections::BTreeSet;

use nixie_tests::Client;

use super::commits::Commits;
use super::contender::{Contender, Job};
use super::harness::Harness;
use crate::loans::{Backlog, number_of};
use crate::usage::{cpu_seconds, peak_megabytes};

/// The steady state begins after a tenth of the records, or after this long.
const RAMP_MILLIS: i64 = 1_500;
/// It ends at nine tenths of the records, or once it has lasted this long.
const STEADY_MILLIS: i64 = 5_000;

pub struct RunResult {
    pub rate: f64,
    pub cpu_micros: f64,
    pub megabytes: f64,
}

#[derive(Clone, Copy)]
struct CommitSample {
    records: i64,
    millis: i64,
    cpu_seconds: f64,
}

pub enum RunLength {
    /// A contender that has shown its steady rate is stopped.
    UntilSteady,
    Whole,
}

pub fn measure_throughput(
    harness: &mut Harness,
    contender: Contender,
    backlog: &Backlog,
    service: Option<&str>,
    to: RunLength,
) -> RunResult {
    let job = harness.job(backlog, service);
    let mut commits = Commits::watch(&harness.kafka, &job);
    let running = harness.launcher.start(contender, &job);
    let mut began_at = None;
    let mut steady = None::<(CommitSample, CommitSample)>;
    while commits.total() < backlog.records {
        let millis = commits.next();
        let sample = CommitSample { records: commits.total(), millis, cpu_seconds: cpu_seconds(running.id()) };
        let has_ramped =
            sample.records * 10 >= backlog.records || millis - *began_at.get_or_insert(millis) >= RAMP_MILLIS;
        if has_ramped && sample.records * 10 <= backlog.records * 9 {
            let (first, last) = steady.get_or_insert((sample, sample));
            *last = sample;
            if matches!(to, RunLength::UntilSteady) && last.millis - first.millis >= STEADY_MILLIS {
                break;
            }
        }
    }
    let megabytes = peak_megabytes(running.id()).expect("the contender runs");

    let is_committed = |number: &i64| {
        let (topic, partition, offset) = backlog.place(*number);
        commits.offsets.get(&(topic, partition)).is_some_and(|commit| offset < *commit)
    };
    let bad = BTreeSet::from_iter((0..backlog.records).filter(|number| backlog.is_bad(*number)));
    let due = BTreeSet::from_iter(bad.iter().copied().filter(is_committed));
    running.stop(commits.total() - due.len() as i64..=backlog.records - bad.len() as i64);
    let parked = letters(&harness.kafka, &job);
    assert!(parked.is_superset(&due), "{} committed a bad record with no letter", contender.name());
    assert!(parked.is_subset(&bad), "{} parked a good record", contender.name());
    harness.clear(job);

    let (first, last) = steady.filter(|(first, last)| first.records < last.records).expect("more --records to time");
    let records = (last.records - first.records) as f64;
    let cpu_micros = (last.cpu_seconds - first.cpu_seconds) * 1e6 / records;
    RunResult { rate: records * 1000.0 / (last.millis - first.millis) as f64, cpu_micros, megabytes }
}

/// The loans that were parked, each once.
fn letters(kafka: &Client, job: &Job) -> BTreeSet<i64> {
    let letters = Vec::from_iter(job.groups().flat_map(|(group, _)| kafka.read(&format!("{group}.DLT"))));
    let numbers = BTreeSet::from_iter(letters.iter().map(|letter| number_of(letter.value.as_deref().unwrap())));
    assert_eq!(numbers.len(), letters.len(), "a record was parked twice");
    numbers
}
