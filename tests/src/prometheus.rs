//! A real Prometheus on loopback, with the rules that nixie ships.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::server::Server;
use crate::{free_addresses, wait_until, web};

pub struct Prometheus {
    address: String,
    _server: Server,
}

/// A file of the repository.
pub fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

impl Prometheus {
    pub fn scraping(target: &str) -> Self {
        let folder = Server::new_folder();
        let [address] = free_addresses();
        let config = json!({
            "global": { "scrape_interval": "1s" },
            "rule_files": [shipped("deploy/prometheus/alerts.yml")],
            "scrape_configs": [{ "job_name": "nixie", "static_configs": [{ "targets": [target] }] }],
        });
        std::fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let listen = format!("--web.listen-address={address}");
        let server =
            Server::start(folder, &["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", &listen]);
        wait_until("Prometheus to start", || matches!(web::get(&address, "/-/ready", &[]), Some((200, _))));
        Self { address, _server: server }
    }

    /// Each series, with its `metric` and `value`.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let answer = web::get_json(&self.address, "/api/v1/query", &[("query", expression)]);
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{expression}: {answer}")).clone()
    }

    #[track_caller]
    pub fn number(&self, expression: &str) -> Option<f64> {
        self.query(expression).first().map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
    }

    /// `NAME OWNER` for each, sorted.
    pub fn firing(&self) -> Vec<String> {
        let line = |alert: &Value| ["alertname", "owner"].map(|it| alert["metric"][it].as_str().unwrap()).join(" ");
        let mut alerts: Vec<_> = self.query("ALERTS{alertstate='firing'}").iter().map(line).collect();
        alerts.sort();
        alerts
    }
}
