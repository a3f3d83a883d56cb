//! A process of the earlier release, in a rig's folder.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nixie_tests::{Rig, wait_for};
use tempfile::NamedTempFile;

/// The process is killed when this is dropped.
pub struct OldProcess {
    child: Child,
    log: NamedTempFile,
}

impl OldProcess {
    pub fn spawn(binary: &Path, rig: &Rig, arguments: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = File::create(&log).unwrap();
        let mut command = Command::new(binary);
        command.current_dir(rig.path(".")).args(arguments).env_clear();
        command.envs([("RELEASE", "old"), ("NIXIE_CACHE", "cache"), ("NIXIE_ADMIN__LISTEN", "127.0.0.1:0")]);
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        Self { child: command.spawn().expect("the old binary starts"), log }
    }

    /// Sends SIGTERM, which must end the process cleanly.
    #[track_caller]
    pub fn stop(self) {
        let kill = Command::new("sh").args(["-c", r#"kill -s TERM "$0""#, &self.child.id().to_string()]).status();
        assert!(kill.unwrap().success());
        self.wait_for_success();
    }

    #[track_caller]
    pub fn wait_for_success(mut self) {
        let status = wait_for("the old binary to end", || self.child.try_wait().unwrap());
        assert!(status.success(), "the old binary ended with {status}");
    }
}

impl Drop for OldProcess {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            eprintln!("the old binary's log:\n{}", std::fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
