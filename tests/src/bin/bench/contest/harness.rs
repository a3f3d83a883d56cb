//! What all runs share: the broker, the backlogs and the warm JVMs.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use nixie_tests::{Client, JavaProgram, Reply, Rig, Service, jars};

use super::contender::{Contender, Job, Running};
use super::jvm::Jvm;
use crate::loans::Backlog;

/// Spring parks a record on the partition that it came from.
const DLT_PARTITIONS: i32 = 6;

pub struct Harness {
    /// The number of records in the usual backlog.
    pub records: i64,
    pub kafka: Client,
    pub launcher: Launcher,
    produced: BTreeSet<Backlog>,
    jobs: u32,
}

pub struct Launcher {
    rig: Rig,
    collector: Service,
    jvms: BTreeMap<Contender, Jvm>,
    program: LazyCell<JavaProgram>,
}

impl Harness {
    pub fn new(addresses: &str, records: i64) -> Self {
        let launcher = Launcher {
            rig: Rig::bare(addresses, "contest"),
            collector: Service::start(|_| Reply::now(200)),
            jvms: BTreeMap::new(),
            program: LazyCell::new(|| JavaProgram::compile("contenders", &jars("CONTENDER"))),
        };
        Self { records, kafka: Client::new(addresses), launcher, produced: BTreeSet::new(), jobs: 0 }
    }

    /// The job uses the same topics as every other job with that backlog.
    pub fn job(&mut self, backlog: &Backlog, service: Option<&str>) -> Job {
        if self.produced.insert(*backlog) {
            backlog.produce(&self.kafka);
        }
        self.job_on((0..backlog.topics).map(|index| backlog.topic(index)).collect(), service)
    }

    /// The job uses an empty topic of its own.
    pub fn live_job(&mut self, partitions: i64, service: Option<&str>) -> Job {
        let topic = format!("live-{}", self.jobs);
        self.kafka.create(&topic, partitions as i32, &[]);
        self.job_on(vec![topic], service)
    }

    fn job_on(&mut self, topics: Vec<String>, service: Option<&str>) -> Job {
        self.jobs += 1;
        let job = Job { number: self.jobs, topics, service: service.map(String::from) };
        job.groups().for_each(|(group, _)| self.kafka.create(&format!("{group}.DLT"), DLT_PARTITIONS, &[]));
        job
    }

    /// Cleans up after the job, so that later runs find the broker as this one did.
    pub fn clear(&self, job: Job) {
        for (group, _) in job.groups() {
            let topics =
                ["DLT", "DLT.audit", "DLT.overflow", "nixie", "checkpoints"].map(|suffix| format!("{group}.{suffix}"));
            topics.iter().filter(|topic| self.kafka.partitions(topic) > 0).for_each(|topic| self.kafka.delete(topic));
        }
    }
}

impl Launcher {
    pub fn start(&mut self, contender: Contender, job: &Job) -> Running<'_> {
        if contender.java_name().is_some() {
            let new = || Jvm::start(&self.program, contender, &self.rig.brokers);
            let jvm = self.jvms.entry(contender).or_insert_with(new);
            jvm.begin_run(job);
            return Running::Java(jvm);
        }
        self.rig.configure_whole(&contender.routes(job));
        let variable = match contender {
            Contender::NixieQuiet => Some(("NIXIE_ADMIN__LISTEN", "off")),
            Contender::NixieTraced => Some(("NIXIE_TRACING__ENDPOINT", self.collector.origin.as_str())),
            _ => None,
        };
        let process = self.rig.spawn_with(variable.as_slice(), &["run"]);
        Running::Nixie { process, has_metrics: contender != Contender::NixieQuiet }
    }

    /// Within `work`, each start is that of a new process.
    pub fn cold<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let warm = std::mem::take(&mut self.jvms);
        let outcome = work(self);
        self.jvms = warm;
        outcome
    }

    pub fn exports(&self) -> usize {
        self.collector.count()
    }
}
