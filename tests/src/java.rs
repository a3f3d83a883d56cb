//! Kafka's own tools, and the tests' Java programs.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub(crate) const QUICK_START: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m"];
const QUIET: &str = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error";

/// The class path that `scripts/env.sh` names in `NIXIE_{of}_JARS`.
pub fn jars(of: &str) -> String {
    let folder = std::env::var(format!("NIXIE_{of}_JARS")).expect("scripts/env.sh names the jars");
    assert!(Path::new(&folder).is_dir(), "{folder} is missing; scripts/get-tools fills it");
    format!("{folder}/*")
}

pub(crate) fn kafka_tool(class: &str, arguments: &[&str], input: &str) -> String {
    kafka_tool_with(&QUICK_START, class, arguments, input)
}

/// A `-cp` among the flags replaces the usual one.
pub(crate) fn kafka_tool_with(jvm_flags: &[&str], class: &str, arguments: &[&str], input: &str) -> String {
    output(Command::new("java").args([QUIET, "-cp", &jars("KAFKA")]).args(jvm_flags).arg(class).args(arguments), input)
}

/// The compiled sources of one folder of `tests`.
pub struct JavaProgram {
    pub class_path: String,
    _classes: TempDir,
}

impl JavaProgram {
    pub fn compile(folder: &str, jars: &str) -> Self {
        let classes = TempDir::new().unwrap();
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap().map(|it| it.unwrap().path());
        let sources = files.filter(|file| file.extension().is_some_and(|extension| extension == "java"));
        let flags = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-cp", jars, "-d"];
        output(Command::new("javac").args(flags).arg(classes.path()).args(sources), "");
        Self { class_path: format!("{}:{jars}", classes.path().display()), _classes: classes }
    }

    /// Runs the class, and returns what it prints.
    pub fn run(&self, class: &str, arguments: &[&str]) -> String {
        output(Command::new("java").args([QUIET, "-cp", &self.class_path, class]).args(arguments), "")
    }
}

fn output(command: &mut Command, input: &str) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("Java 17 is installed");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout
}
