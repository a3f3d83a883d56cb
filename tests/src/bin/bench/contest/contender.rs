//! Who takes part, and how each is started and stopped.

use std::ops::RangeInclusive;

use clap::ValueEnum;
use nixie_tests::{Nixie, component};

use super::jvm::Jvm;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    /// With its defaults, so with `/metrics`.
    Nixie,
    NixieQuiet,
    NixieTraced,
    /// With the processor that `nixie plugin new` writes.
    RustStarter,
    TypeScriptStarter,
    PythonStarter,
    Bare,
    SpringByRecord,
    SpringByBatch,
    /// Tuned for memory, at a cost in speed.
    SpringSmallHeap,
    SpringDefaults,
    Textbook,
    ParallelConsumer,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nixie => "nixie",
            Self::NixieQuiet => "nixie, no telemetry",
            Self::NixieTraced => "nixie, metrics and a collector",
            Self::RustStarter => "nixie, Rust",
            Self::TypeScriptStarter => "nixie, TypeScript",
            Self::PythonStarter => "nixie, Python",
            Self::Bare => "bare poll loop",
            Self::SpringByRecord => "Spring, tuned, by record",
            Self::SpringByBatch => "Spring, tuned, by batch",
            Self::SpringSmallHeap => "Spring, tuned, small heap",
            Self::SpringDefaults => "Spring, defaults",
            Self::Textbook => "textbook loop",
            Self::ParallelConsumer => "Parallel Consumer",
        }
    }

    /// As `tests/contenders/Main.java` knows it.
    pub fn java_name(self) -> Option<&'static str> {
        match self {
            Self::SpringByRecord | Self::SpringSmallHeap => Some("spring-tuned-record"),
            Self::SpringByBatch => Some("spring-tuned-batch"),
            Self::SpringDefaults => Some("spring-defaults"),
            Self::Textbook => Some("textbook"),
            Self::ParallelConsumer => Some("parallel-consumer"),
            _ => None,
        }
    }

    pub fn jvm_flags(self) -> &'static [&'static str] {
        match self {
            Self::SpringDefaults => &[],
            Self::SpringSmallHeap => &["-Xmx256m", "-XX:+UseParallelGC"],
            _ => &["-Xmx2g", "-XX:+UseParallelGC", "-Dhttp.maxConnections=64"],
        }
    }

    /// The config of nixie's routes: one for each topic.
    pub fn routes(self, job: &Job) -> String {
        let plugin = component(match self {
            Self::RustStarter => "example-rust-processor",
            Self::TypeScriptStarter => "example-ts-processor",
            Self::PythonStarter => "example-python-processor",
            _ => "bench-loans",
        });
        let mut lines = format!("processor.plugin = '{}'\ndead_letter.topic = '{{group}}.DLT'\n", plugin.display());
        if let Some(origin) = &job.service {
            lines += &format!("processor.settings.url = '{origin}/'\nprocessor.allow_http = ['{origin}']\n");
            lines += "retry.backoff = '1s'\nretry.jitter = 0\n";
        }
        job.groups().map(|(group, topic)| format!("[routes.{group}]\ntopics = ['{topic}']\n{lines}")).collect()
    }
}

/// One run, with groups that no other run has.
pub struct Job {
    pub number: u32,
    pub topics: Vec<String>,
    /// The origin that each good record is posted to.
    pub service: Option<String>,
}

impl Job {
    /// Each with its topic.
    pub fn groups(&self) -> impl Iterator<Item = (String, &str)> {
        self.topics.iter().enumerate().map(|(index, topic)| (format!("run-{}-{index}", self.number), topic.as_str()))
    }
}

pub enum Running<'a> {
    Nixie { process: Nixie, has_metrics: bool },
    Java(&'a mut Jvm),
}

impl Running<'_> {
    pub fn id(&self) -> u32 {
        match self {
            Self::Nixie { process, .. } => process.id(),
            Self::Java(jvm) => jvm.id(),
        }
    }

    /// It must have counted that many successes.
    pub fn stop(self, processed: RangeInclusive<i64>) {
        match self {
            Self::Nixie { mut process, has_metrics } => {
                if has_metrics {
                    let is_right = |count| processed.contains(&(count as i64));
                    process.wait_for_metric("nixie_records_total", &[("outcome", "processed")], is_right);
                }
                process.stop();
            }
            Self::Java(jvm) => {
                let count = jvm.end_run();
                assert!(processed.contains(&count), "it processed {count} records, and not {processed:?}");
            }
        }
    }
}
