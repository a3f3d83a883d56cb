//! The service that the routes call. It writes each call that it accepts to a file, for the checker.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nixie_tests::{Reply, Service, free_addresses};

use crate::environment::ROUTES;
use crate::locks::Locks;

type CallLog = Arc<Mutex<BufWriter<File>>>;

#[derive(Clone, Copy)]
pub enum Outage {
    Refuses,
    Hangs,
    Overloaded,
}

pub struct Dependency {
    pub locks: Locks,
    address: String,
    service: Mutex<Option<Service>>,
    call_log: CallLog,
    path: PathBuf,
}

impl Dependency {
    pub fn start(path: PathBuf) -> Self {
        let [address] = free_addresses();
        let call_log = BufWriter::new(File::create(&path).unwrap());
        let dependency = Self {
            locks: Locks::default(),
            address,
            service: Mutex::default(),
            call_log: Arc::new(call_log.into()),
            path,
        };
        dependency.recover();
        dependency
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn fail(&self, outage: Outage) {
        // A record that stayed locked through two outages would fail in both while others succeed, and be given up.
        self.locks.release_all();
        let mut service = self.service.lock().unwrap();
        match (outage, service.as_ref()) {
            (Outage::Refuses, _) => *service = None,
            (Outage::Hangs, Some(service)) => service.answer(|_| Reply::never()),
            (Outage::Overloaded, Some(service)) => service.answer(|_| Reply::now(503)),
            (_, None) => {}
        }
    }

    pub fn recover(&self) {
        let mut service = self.service.lock().unwrap();
        let (call_log, locks) = (self.call_log.clone(), self.locks.clone());
        let service =
            service.get_or_insert_with(|| Service::start_at(&self.address, |_| Reply::now(503)).without_history());
        service.answer(move |request| {
            let number = request.body.split(' ').next().unwrap().parse().unwrap();
            if request.path.ends_with(ROUTES[0]) && locks.refuses(number) {
                return Reply::now(423);
            }
            writeln!(call_log.lock().unwrap(), "call{} {}", request.path.replace('/', " "), request.body).unwrap();
            Reply::now(200)
        });
    }

    /// A line is `call INSTANCE ROUTE NUMBER REDRIVES`, `thaw INSTANCE` or
    /// `reset ROUTE PARTITION OFFSET BEGAN ENDED`.
    pub fn note(&self, line: &str) {
        writeln!(self.call_log.lock().unwrap(), "{line}").unwrap();
    }

    pub fn call_log(&self) -> String {
        self.call_log.lock().unwrap().flush().unwrap();
        self.path.display().to_string()
    }
}
