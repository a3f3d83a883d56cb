//! All that runs, and how it is brought to rest.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nixie_tests::{Cluster, Rig, component_version};
use tempfile::TempDir;

use crate::Arguments;
use crate::dependency::Dependency;
use crate::fleet::Fleet;
use crate::progress;
use crate::traffic::Traffic;

pub const SOURCE: &str = "chaos";
pub const DLT: &str = "chaos.DLT";
pub const CONCURRENCY: usize = 16;
/// Each is a group on the one source. The second has no retry topics. The third calls no service, and so runs batches.
pub const ROUTES: [&str; 3] = ["ladder", "strict", "batched"];
const OUTPUTS: [&str; 3] = ["chaos.ladder", "chaos.strict", "chaos.batched"];
pub const RETRY_TOPICS: [&str; 2] = ["chaos.retry.1", "chaos.retry.2"];
pub const CHECKPOINTS: &str = "ladder.checkpoints";
pub const PARTITIONS: i32 = 6;
/// A slow machine ends the faults with most of the records still to do.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1800);

pub struct ChaosEnvironment {
    pub fleet: Fleet,
    pub service: Dependency,
    pub rig: Arc<Rig>,
    pub cluster: Cluster,
    pub began: Instant,
    /// Where the clean part ends on each partition of the source.
    pub clean_ends: OnceLock<Vec<i64>>,
    logs: TempDir,
}

impl ChaosEnvironment {
    pub fn start(arguments: &Arguments) -> Self {
        let cluster = Cluster::start();
        let logs = TempDir::with_prefix("nixie-chaos-").unwrap();
        let rig = Arc::new(Rig::bare(&cluster.addresses, SOURCE).with_variable("INSTANCE", "operator"));
        for topic in [SOURCE].into_iter().chain(OUTPUTS) {
            rig.kafka.create(topic, PARTITIONS, &[]);
        }
        let service = Dependency::start(logs.path().join("calls"));
        rig.write("worker.wasm", component_version("chaos-worker", 0));
        rig.configure_whole(&config(arguments, &service.origin()));
        rig.run(&["topics", "--create"], 0);
        let fleet = Fleet::start(&rig, logs.path());
        Self { fleet, service, rig, cluster, began: Instant::now(), clean_ends: OnceLock::new(), logs }
    }

    pub fn wait_until_in_sync(&self) {
        self.cluster.wait_until_in_sync(&[&[SOURCE, DLT, RETRY_TOPICS[0], CHECKPOINTS][..], &OUTPUTS].concat());
    }

    /// The command redrives the dead letters that then succeed.
    pub fn redrive_command(route: &'static str, state: &'static str) -> Vec<&'static str> {
        let target = if route == ROUTES[1] { "source" } else { "route" };
        vec![
            "dlt",
            "redrive",
            "--route",
            route,
            "--error-type",
            "rejected",
            "--state",
            state,
            "--to",
            target,
            "--execute",
        ]
    }

    /// Waits until every record is settled.
    pub fn settle(&self, traffic: &mut Traffic) {
        self.service.locks.release_all();
        self.catch_up(traffic);
        for route in ROUTES {
            ["uncertain", "open"]
                .into_iter()
                .for_each(|state| drop(self.rig.run(&Self::redrive_command(route, state), 0)));
        }
        self.catch_up(traffic);
    }

    pub fn keep_logs(&self) -> PathBuf {
        let kept = TempDir::with_prefix("nixie-chaos-").unwrap().keep();
        std::fs::rename(self.logs.path(), &kept).unwrap();
        kept
    }

    fn catch_up(&self, traffic: &mut Traffic) {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            // A record that always fails is parked only while others succeed.
            traffic.send_good(60);
            std::thread::sleep(Duration::from_millis(1200));
            self.fleet.revive();
            if ROUTES.iter().all(|route| progress::is_done(&self.rig.kafka, route, SOURCE)) {
                return;
            }
            if Instant::now() > deadline {
                let status = self.rig.spawn(&["status"]).wait().stdout;
                self.fleet.stop();
                panic!("the routes do not catch up; logs are in {}\n{status}", self.keep_logs().display());
            }
        }
    }
}

fn config(Arguments { protocol, static_members, .. }: &Arguments, service: &str) -> String {
    let mut text = format!("[kafka.properties]\n'group.protocol' = '{protocol}'\n");
    // Three brokers on a small machine choke on many small requests.
    text += "'linger.ms' = 100\n'fetch.min.bytes' = 20000\n'fetch.wait.max.ms' = 300\n";
    if protocol == "classic" {
        text += "'session.timeout.ms' = 6000\n'heartbeat.interval.ms' = 500\n";
    }
    if *static_members {
        text += "'group.instance.id' = '${INSTANCE}'\n";
    }
    for (route, delays) in ROUTES.into_iter().zip(["'300ms', '1s'", "", "'300ms', '1s'"]) {
        let http =
            format!("processor.settings.url = '{service}/${{INSTANCE}}/{route}'\nprocessor.allow_http = ['{service}']");
        let http = if route == ROUTES[2] { "" } else { &http };
        // `give_up_after` is shorter than every outage, so only the outage rules keep good records out of the DLT.
        // With no `in_progress_timeout`, a 423 keeps its error type after a rebalance, and the rule for it applies.
        text += &format!(
            "[routes.{route}]\ntopics = ['{SOURCE}']\nconcurrency = {CONCURRENCY}\noutputs.out = '{SOURCE}.{route}'
             processor.plugin = 'worker.wasm'\n{http}\nprocessor.timeout = '3s'
             classifier.plugin = 'builtin:rules'
             classifier.settings.rules = [
                 {{ error_type = 'repeat', class = 'harmless' }},
                 {{ error_type = 'http.423', class = 'rejected', destination = 'hold' }},
             ]
             retry = {{ backoff = '10ms', max_backoff = '100ms', delays = [{delays}], give_up_after = '2s', in_progress_timeout = '0s' }}
             breaker.probe = '50ms'\n"
        );
    }
    text
}
