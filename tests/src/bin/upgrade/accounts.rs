//! The records of the upgrade check, and the service that takes them. Each value is `KEY NUMBER FATE`.

use std::collections::{BTreeMap, BTreeSet};

use nixie_tests::{Record, Reply, Request, Rig, Service};

/// The first is long enough to pause the route before a record on its topic is due.
pub const DELAY_SECONDS: [u32; 2] = [10, 12];

#[derive(Debug, Clone, Copy)]
pub enum Fate {
    Good,
    /// These two fail once, and wait on that retry topic.
    LateOnFirst,
    LateOnSecond,
    /// These two wait on that retry topic, and only the new release can get them through.
    StuckOnFirst,
    StuckOnSecond,
    /// It fails once, and waits for only a second.
    Hiccup,
    /// It is dead-lettered, and succeeds once it is redriven.
    Rejected,
}

pub struct Accounts {
    pub service: Service,
    sent: Vec<String>,
}

impl Accounts {
    /// Each release calls the path `/old` or `/new`.
    pub fn start() -> Self {
        let mut seen = BTreeSet::new();
        let service = Service::start(move |request| answer(request, seen.insert(request.body.clone())));
        Self { service, sent: Vec::new() }
    }

    pub fn send<'a>(&mut self, rig: &Rig, records: impl IntoIterator<Item = (&'a str, Fate)>) {
        rig.produce(records.into_iter().map(|(key, fate)| {
            let value = format!("{key} {} {fate:?}", self.sent.len());
            self.sent.push(value.clone());
            Record::keyed(key, value)
        }));
    }

    pub fn send_good_to_every_key(&mut self, rig: &Rig) {
        let keys = Vec::from_iter(by_key(&self.sent).into_keys().map(String::from));
        self.send(rig, keys.iter().map(|key| (key.as_str(), Fate::Good)));
    }

    pub fn unaccepted(&self) -> Vec<String> {
        let accepted = self.service.accepted();
        self.sent.iter().filter(|value| !accepted.contains(value)).cloned().collect()
    }

    /// The service must have accepted each record once, in its key's order.
    #[track_caller]
    pub fn check(&self) {
        assert_eq!(by_key(&self.service.accepted()), by_key(&self.sent), "accepted, and sent");
    }

    /// Sends a record to every key. During `run`, those must be the only calls.
    #[track_caller]
    pub fn check_only_new_records_run(&mut self, rig: &Rig, run: impl FnOnce()) {
        let (sent, calls) = (self.sent.len(), self.service.count());
        self.send_good_to_every_key(rig);
        run();
        let called = Vec::from_iter(self.service.requests().drain(calls..).map(|request| request.body));
        assert_eq!(by_key(&called), by_key(&self.sent[sent..]), "called, and sent");
    }
}

fn answer(request: &Request, is_first_call: bool) -> Reply {
    let retry_after = |seconds: u32| Reply { header: Some(("retry-after", seconds.to_string())), ..Reply::now(503) };
    match (request.body.rsplit(' ').next().unwrap(), is_first_call, request.path == "/old") {
        ("LateOnFirst", true, _) | ("StuckOnFirst", _, true) => Reply::now(503),
        ("LateOnSecond", true, _) | ("StuckOnSecond", _, true) => retry_after(DELAY_SECONDS[1]),
        ("Hiccup", true, _) => retry_after(1),
        ("Rejected", true, _) => Reply::now(422),
        _ => Reply::now(200),
    }
}

fn by_key(values: &[String]) -> BTreeMap<&str, Vec<&str>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for value in values {
        by_key.entry(value.split(' ').next().unwrap()).or_default().push(value.as_str());
    }
    by_key
}
