//! The service that the routes call. It writes each call that it accepts to a file, for the checker.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nixie_tests::{Reply, Service, free_addresses};

type Journal = Arc<Mutex<BufWriter<File>>>;

#[derive(Clone, Copy)]
pub enum Outage {
    Refuses,
    Hangs,
    Overloaded,
}

pub struct Dependency {
    address: String,
    service: Mutex<Option<Service>>,
    journal: Journal,
    path: PathBuf,
}

impl Dependency {
    pub fn start(path: PathBuf) -> Self {
        let ([address], journal) = (free_addresses(), BufWriter::new(File::create(&path).unwrap()));
        let dependency = Self { address, service: Mutex::default(), journal: Arc::new(journal.into()), path };
        dependency.recover();
        dependency
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn fail(&self, outage: Outage) {
        let mut service = self.service.lock().unwrap();
        match outage {
            Outage::Refuses => *service = None,
            Outage::Hangs => service.iter().for_each(|service| service.answer(|_| Reply::never())),
            Outage::Overloaded => service.iter().for_each(|service| service.answer(|_| Reply::now(503))),
        }
    }

    pub fn recover(&self) {
        let (mut service, journal) = (self.service.lock().unwrap(), self.journal.clone());
        let service = service.get_or_insert_with(|| Service::start_at(&self.address, |_| Reply::now(503)).forgetful());
        service.answer(move |request| {
            writeln!(journal.lock().unwrap(), "call{} {}", request.path.replace('/', " "), request.body).unwrap();
            Reply::now(200)
        });
    }

    /// A line is `call INSTANCE ROUTE NUMBER REDRIVES` or `thaw INSTANCE`.
    pub fn note(&self, line: &str) {
        writeln!(self.journal.lock().unwrap(), "{line}").unwrap();
    }

    pub fn journal(&self) -> String {
        self.journal.lock().unwrap().flush().unwrap();
        self.path.display().to_string()
    }
}
