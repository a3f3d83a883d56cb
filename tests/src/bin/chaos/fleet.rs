//! The three instances, and their supervisor.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use nixie_tests::{Exited, Nixie, Rig, wait_until};

pub const NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Fleet([Mutex<Instance>; 3]);

pub struct Instance {
    pub name: &'static str,
    rig: Arc<Rig>,
    process: Option<Nixie>,
    log: PathBuf,
    unplanned_exits: Vec<String>,
}

impl Fleet {
    pub fn start(rig: &Arc<Rig>, logs: &Path) -> Self {
        Self(NAMES.map(|name| {
            let log = logs.join(format!("{name}.log"));
            let mut instance = Instance { name, rig: rig.clone(), process: None, log, unplanned_exits: Vec::new() };
            instance.start();
            Mutex::new(instance)
        }))
    }

    /// Returns the instance, running and out of every other fault's reach.
    pub fn lock(&self, index: usize) -> MutexGuard<'_, Instance> {
        let mut instance = self.0[index].lock().unwrap();
        instance.revive();
        instance
    }

    /// Returns `None` while another fault has the instance.
    pub fn try_lock(&self, index: usize) -> Option<MutexGuard<'_, Instance>> {
        let mut instance = self.0[index].try_lock().ok()?;
        instance.revive();
        Some(instance)
    }

    /// Starts those that have ended by themselves.
    pub fn revive(&self) {
        (0..NAMES.len()).for_each(|index| drop(self.try_lock(index)));
    }

    pub fn stop(&self) {
        (0..NAMES.len()).for_each(|index| drop(self.lock(index).end("TERM")));
    }

    /// Counts the attempts that the running processes have made in batches.
    pub fn batched_records(&self) -> u64 {
        let of = |index| self.lock(index).process.as_mut()?.metric("nixie_batched_records_total", &[]);
        (0..NAMES.len()).filter_map(of).sum::<f64>() as u64
    }

    pub fn unplanned_exits(&self) -> Vec<String> {
        self.0.iter().flat_map(|instance| instance.lock().unwrap().unplanned_exits.clone()).collect()
    }
}

impl Instance {
    /// Returns when it would handle a signal.
    pub fn start(&mut self) {
        let process = self.process.insert(self.rig.spawn_with(&[("INSTANCE", self.name)], &["run"]));
        wait_until("the instance to start", || process.has_ended() || process.log().contains("route starts"));
    }

    pub fn process(&self) -> &Nixie {
        self.process.as_ref().expect("it runs")
    }

    pub fn signal(&self, name: &str) {
        self.process().signal(name);
    }

    pub fn end(&mut self, signal: &str) -> Exited {
        self.signal(signal);
        let ended = self.reap(signal);
        // 1 says that the last commit failed, as it may while a broker is away.
        if signal == "TERM" && !matches!(ended.status, Some(0 | 1)) {
            self.unplanned_exits.push(format!("{}: a stop ended with {:?}", self.name, ended.status));
        }
        ended
    }

    fn revive(&mut self) {
        if self.process.as_mut().is_some_and(Nixie::has_ended) {
            let log = self.reap("itself").stderr;
            self.unplanned_exits.push(format!("{}: {}", self.name, log.lines().last().unwrap_or_default()));
            self.start();
        }
    }

    fn reap(&mut self, cause: &str) -> Exited {
        let ended = self.process.take().expect("it ran").wait();
        let mut log = File::options().create(true).append(true).open(&self.log).unwrap();
        writeln!(log, "{}-- ended by {cause}, with {:?}", ended.stderr, ended.status).unwrap();
        self.unplanned_exits.extend(ended.stderr.lines().find(|line| line.contains("panicked at")).map(String::from));
        ended
    }
}
