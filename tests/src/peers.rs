//! Programs that users have beside nixie.

use std::path::Path;
use std::process::Command;

use crate::server::Server;
use crate::{jars, wait_until};

/// `tests/spring/Peer.java`.
pub struct Spring(Server);

impl Spring {
    pub fn start(brokers: &str) -> Self {
        let jars = jars("SPRING");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/spring/Peer.java");
        let command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &jars, source, brokers];
        Self(Server::start(Server::new_folder(), &command))
    }

    #[track_caller]
    pub fn wait_for_line(&self, line: &str) {
        wait_until(line, || {
            let log = self.0.log();
            assert!(!log.contains("Exception in thread \"main\"") && !log.contains("compilation failed"), "{log}");
            log.lines().any(|printed| printed == line)
        });
    }
}

/// The rows of a query, run by DuckDB in that folder.
pub fn duckdb(folder: &Path, query: &str) -> serde_json::Value {
    let script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=str))";
    python("NIXIE_DUCKDB", folder, &["-c", script, query])
}

/// Runs `tests/cloudevents_peer.py`.
pub fn cloudevents(arguments: &[&str]) -> serde_json::Value {
    python("NIXIE_CLOUDEVENTS", Path::new(env!("CARGO_MANIFEST_DIR")), &[&["cloudevents_peer.py"], arguments].concat())
}

/// Runs `tests/msk_signer.py`.
pub fn msk_signer(arguments: &[&str]) -> serde_json::Value {
    python("NIXIE_MSK_SIGNER", Path::new(env!("CARGO_MANIFEST_DIR")), &[&["msk_signer.py"], arguments].concat())
}

/// Runs `tests/confluent/peer.py`.
pub fn confluent(arguments: &[&str]) -> serde_json::Value {
    python("NIXIE_CONFLUENT", Path::new(env!("CARGO_MANIFEST_DIR")), &[&["confluent/peer.py"], arguments].concat())
}

/// The variable names the folder that has the packages.
fn python(variable: &str, folder: &Path, arguments: &[&str]) -> serde_json::Value {
    let packages = std::env::var(variable).expect("tests/run sets it");
    let output =
        Command::new("python3").args(arguments).env("PYTHONPATH", packages).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
