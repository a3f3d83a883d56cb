//! A Java contender's process. It outlives its runs, so that it stays warm.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use nixie_tests::JavaProgram;

use super::contender::{Contender, Job};

pub struct Jvm {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Jvm {
    pub fn start(program: &JavaProgram, contender: Contender, brokers: &str) -> Self {
        let mut java = Command::new("java");
        java.args(contender.jvm_flags()).args(["-cp", &program.class_path, "Main", contender.java_name().unwrap()]);
        let mut child = java.arg(brokers).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn begin_run(&mut self, job: &Job) {
        let (group, topic) = job.groups().next().unwrap();
        self.order(&format!("{group} {topic} {group}.DLT {}", job.service.as_deref().unwrap_or_default()));
    }

    /// How many records it has processed.
    pub fn end_run(&mut self) -> i64 {
        self.order("stop");
        let mut count = String::new();
        self.answers.read_line(&mut count).unwrap();
        count.trim().parse().expect("the contender answers with a count")
    }

    fn order(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
