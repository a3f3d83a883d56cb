//! A running `nixie`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use tempfile::NamedTempFile;

use crate::server::signal;
use crate::{wait_for, wait_until, web};

type Labels<'a> = &'a [(&'a str, &'a str)];

/// The process is killed when this is dropped.
pub struct Nixie {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Exited {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn nixie(folder: &Path, arguments: &[&str], variables: &[(String, String)], input: &str) -> Nixie {
    let mut command = Command::new(binary("nixie"));
    command.args(arguments);
    spawn(command, folder, variables, input)
}

/// Runs a shell script, in which `$0` is nixie.
pub(crate) fn script(folder: &Path, script: &str, variables: &[(String, String)]) -> Nixie {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).arg(binary("nixie"));
    let path = ("PATH".into(), std::env::var("PATH").unwrap());
    spawn(command, folder, &[variables, &[path]].concat(), "")
}

fn spawn(mut command: Command, folder: &Path, variables: &[(String, String)], input: &str) -> Nixie {
    let [stdin, stdout, stderr] = [(); 3].map(|()| NamedTempFile::new().unwrap());
    fs::write(&stdin, input).unwrap();
    command.current_dir(folder);
    // Without the caller's own, which could name a collector or a proxy.
    command.env_clear().env("RUST_BACKTRACE", "1").env("NIXIE_CACHE", target());
    command.envs(variables.iter().cloned()).stdin(File::open(&stdin).unwrap());
    command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    Nixie { child: command.spawn().expect("tests/run builds nixie"), stdout, stderr }
}

/// Returns the path of a component that `scripts/build-plugins` or `scripts/build-examples` has built.
pub fn component(name: &str) -> PathBuf {
    target().join(format!("components/{name}.wasm"))
}

/// Appends a custom section that holds the number. That gives a new digest, so the component is compiled anew.
pub fn component_version(name: &str, number: u64) -> Vec<u8> {
    [fs::read(component(name)).unwrap(), vec![0, 10, 1, b'v'], number.to_le_bytes().into()].concat()
}

fn binary(name: &str) -> PathBuf {
    target().join(std::env::var("NIXIE_PROFILE").unwrap_or("release".into())).join(name)
}

fn target() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").expect("tests/run sets CARGO_TARGET_DIR").into()
}

impl Nixie {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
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
            let has_ended = self.has_ended();
            let line = self.log().lines().filter(|line| line.contains(text)).nth(index).map(String::from);
            assert!(line.is_some() || !has_ended, "nixie ended without logging `{text}`");
            line
        })
    }

    pub fn admin(&mut self) -> String {
        self.wait_for_log("admin listens").rsplit_once("address=").unwrap().1.into()
    }

    /// Returns the address of `nixie console` or `nixie demo --serve`.
    pub fn console(&mut self) -> String {
        wait_for("the console's address", || {
            assert!(!self.has_ended(), "nixie has ended");
            Some(self.output().split_once("The console is at http://")?.1.split_once('/')?.0.into())
        })
    }

    pub fn get(&mut self, path: &str) -> (u16, String) {
        web::get(&self.admin(), path, &[]).expect("the admin listener answers")
    }

    /// Waits until the sum of the series that have these labels is as wanted. There must be one at least.
    #[track_caller]
    pub fn wait_for_metric(&mut self, name: &str, labels: Labels, is_wanted: impl Fn(f64) -> bool) {
        wait_until(&format!("{name}{labels:?}"), || self.metric(name, labels).is_some_and(&is_wanted));
    }

    /// Returns the sum of the series that have these labels, if there is one.
    pub fn metric(&mut self, name: &str, labels: Labels) -> Option<f64> {
        let has_labels = |line: &&str| labels.iter().all(|(name, value)| line.contains(&format!("{name}=\"{value}\"")));
        let (_, page) = self.get("/metrics");
        let lines = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).filter(has_labels);
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn expect_metric(&mut self, name: &str, labels: Labels, sum: u32) {
        self.wait_for_metric(name, labels, |found| found == f64::from(sum));
    }

    pub fn signal(&self, name: &str) {
        signal(&self.id().to_string(), name);
    }

    /// Sends SIGTERM, which must end the process cleanly.
    #[track_caller]
    pub fn stop(self) -> Exited {
        self.signal("TERM");
        self.wait().expect_status(0)
    }

    #[track_caller]
    pub fn wait(mut self) -> Exited {
        let status = wait_for("nixie to end", || self.child.try_wait().unwrap()).code();
        Exited { status, stdout: self.output(), stderr: self.log() }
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

impl Exited {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
