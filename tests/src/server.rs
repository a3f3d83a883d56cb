//! A server's process, in a folder of its own.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// Runs the server until its own input closes, so that the server never outlives the tests.
const KEEPER: &str = r#"folder=$1; shift; "$@" >"$folder/log" 2>&1 & read -r _; kill -9 $!; wait; rm -rf "$folder""#;

pub(crate) struct Server {
    pub folder: PathBuf,
    keeper: Child,
}

impl Server {
    pub fn new_folder() -> PathBuf {
        tempfile::Builder::new().prefix("nixie-server-").tempdir().unwrap().keep()
    }

    /// In `folder`, which is removed when the server ends.
    pub fn start(folder: PathBuf, command: &[&str]) -> Self {
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER, "keeper"]).arg(&folder).args(command).current_dir(&folder);
        let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { folder, keeper }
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
        drop(self.keeper.stdin.take());
        self.keeper.wait().unwrap();
    }
}

pub fn free_addresses<const N: usize>() -> [String; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|socket| socket.local_addr().unwrap().to_string())
}
