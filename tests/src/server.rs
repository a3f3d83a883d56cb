//! A server's process, in a folder of its own.

use std::net::TcpListener;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Runs the server until its own input closes, so that the server never outlives the tests.
const SUPERVISOR: &str = r#"folder=$1; shift; "$@" >"$folder/log" 2>&1 & echo $! >"$folder/pid"; read -r _; kill -9 $!; wait; rm -rf "$folder""#;

pub(crate) struct Server {
    pub folder: PathBuf,
    supervisor: Child,
}

impl Server {
    pub fn new_folder() -> PathBuf {
        tempfile::Builder::new().prefix("nixie-server-").tempdir().unwrap().keep()
    }

    /// The server runs in `folder`, which is removed when it ends.
    pub fn start(folder: PathBuf, command: &[&str]) -> Self {
        let mut supervisor = Command::new("sh");
        supervisor.args(["-c", SUPERVISOR, "keeper"]).arg(&folder).args(command).current_dir(&folder);
        let supervisor = supervisor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { folder, supervisor }
    }

    pub fn signal(&self, name: &str) {
        signal(std::fs::read_to_string(self.folder.join("pid")).unwrap().trim(), name);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("a server's log:\n{}", self.log());
        }
        drop(self.supervisor.stdin.take());
        self.supervisor.wait().unwrap();
    }
}

pub(crate) fn signal(process_id: &str, name: &str) {
    let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, process_id]).status();
    assert!(kill.unwrap().success());
}

/// The ports are below those that Linux gives to connections, so each stays free while its server is down.
pub fn free_addresses<const N: usize>() -> [String; N] {
    const PORTS: Range<u32> = 12_000..32_000;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(PORTS).into());
    let candidate = |_| format!("127.0.0.1:{}", PORTS.start + NEXT.fetch_add(1, Relaxed) % PORTS.len() as u32);
    [(); N].map(|()| PORTS.map(candidate).find(|address| TcpListener::bind(address).is_ok()).expect("a free port"))
}
