//! One test's folder, config and processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use tempfile::{NamedTempFile, TempDir};

use crate::{Broker, Client, Record, wait_for, wait_until};

/// The route, its group and its source all bear the test's name.
pub struct Rig {
    pub name: String,
    pub kafka: Client,
    pub brokers: String,
    folder: TempDir,
}

impl Rig {
    /// On the shared broker, with a source of that many partitions and an output topic.
    pub fn new(name: &str, partitions: i32) -> Self {
        let rig = Self::bare(&Broker::shared().address, name);
        rig.kafka.create(name, partitions, &[]);
        rig.kafka.create(&rig.topic("out"), 1, &[]);
        rig
    }

    pub fn bare(brokers: &str, name: &str) -> Self {
        Self {
            name: name.into(),
            kafka: Client::new(brokers),
            brokers: brokers.into(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// `lines` go into the route's table, and may open further tables. `{name}` is the test's name.
    pub fn configure(&self, lines: &str) {
        self.configure_whole(&format!("[routes.{{name}}]\ntopics = ['{{name}}']\n{lines}"));
    }

    /// With the test plugin `probe`, and its output `out`.
    pub fn configure_probe(&self, lines: &str) {
        self.configure(&format!(
            "processor.plugin = '{}'\noutputs.out = '{{name}}.out'\n{lines}",
            component("probe").display()
        ));
    }

    pub fn configure_whole(&self, tables: &str) {
        let text = format!("[kafka]\nbrokers = '{}'\n{}\n", self.brokers, tables.replace("{name}", &self.name));
        fs::write(self.path("nixie.toml"), text).unwrap();
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.kafka.produce(&self.name, records);
    }

    pub fn produce_values<'a>(&self, values: impl IntoIterator<Item = &'a str>) {
        self.produce(values.into_iter().map(Record::new));
    }

    /// The records on `{name}.{suffix}`, once there are that many.
    #[track_caller]
    pub fn expect(&self, suffix: &str, count: usize) -> Vec<Record> {
        self.kafka.expect(&self.topic(suffix), count)
    }

    pub fn commits(&self) -> Vec<i64> {
        let commits = self.kafka.commits(&self.name, &self.name, self.kafka.partitions(&self.name));
        commits.into_iter().map(|(offset, _)| offset).collect()
    }

    #[track_caller]
    pub fn wait_for_no_lag(&self) {
        wait_until("the commits to reach the end", || self.commits() == self.kafka.ends(&self.name));
    }

    pub fn spawn(&self, arguments: &[&str]) -> Nixie {
        nixie(self.folder.path(), arguments)
    }

    /// `nixie run`, once it has partitions.
    pub fn start(&self) -> Nixie {
        let mut nixie = self.spawn(&["run"]);
        nixie.wait_for_log("partitions assigned");
        nixie
    }

    #[track_caller]
    pub fn catch_up(&self) -> Ended {
        self.spawn(&["run", "--until-caught-up"]).wait().expect_status(0)
    }
}

/// Killed when it is dropped.
pub struct Nixie {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn nixie(folder: &Path, arguments: &[&str]) -> Nixie {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let mut command = Command::new(target().join("release/nixie"));
    command.current_dir(folder).args(arguments).env("RUST_BACKTRACE", "1");
    command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    Nixie { child: command.spawn().expect("tests/run builds nixie"), stdout, stderr }
}

/// One that `scripts/build-plugins` has built.
pub fn component(name: &str) -> PathBuf {
    target().join(format!("components/{name}.wasm"))
}

fn target() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").expect("tests/run sets CARGO_TARGET_DIR").into()
}

impl Nixie {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Gives the first line that has the text.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        self.wait_for_nth_log(text, 0)
    }

    #[track_caller]
    pub fn wait_for_nth_log(&mut self, text: &str, index: usize) -> String {
        wait_for(&format!("`{text}` in the log"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let line = self.log().lines().filter(|line| line.contains(text)).nth(index).map(String::from);
            assert!(line.is_some() || !has_ended, "nixie ended without logging `{text}`");
            line
        })
    }

    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]).status();
        assert!(kill.unwrap().success());
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(self) -> Ended {
        self.signal("TERM");
        self.wait().expect_status(0)
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let status = wait_for("nixie to end", || self.child.try_wait().unwrap()).code();
        Ended { status, stdout: self.output(), stderr: self.log() }
    }
}

impl Drop for Nixie {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            eprintln!("nixie's log:\n{}", self.log());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
