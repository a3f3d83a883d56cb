//! The dead-letter desk: reading letters with their states, and acting on them. Its calls to Kafka block.

mod act;
pub mod archive;
mod arrivals;
mod audit;
mod backlog;
mod choice;
mod copies;
mod dossier;
pub mod dry_run;
pub mod errand;
pub mod export;
mod filter;
pub mod fix;
mod ledger;
mod mask;
mod originals;
pub mod page;
pub mod plan;
pub mod prediction;
mod progress;
mod relapse;
mod row;
mod scan;
mod span;
pub mod stats;
pub mod warnings;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};

pub use audit::Audited;
pub use backlog::Backlog;
pub use choice::Snapshot;
pub use dossier::Dossier;
pub use filter::{Filter, Id, Moment, Sieve};
pub use originals::Originals;
pub use progress::show_progress;
pub use row::Row;

use crate::config::{Route, Tracing};
use crate::kafka::Cluster;
use crate::letter::{LetterMetadata, State};
use crate::record::{Content, Millis, Origin};
use crate::telemetry;
use copies::Copies;
use ledger::{Ledger, Standing};

/// librdkafka wants a group even of a reader that joins none.
const NO_GROUP: &str = "nixie-dlt";

pub struct Desk {
    pub cluster: Arc<Cluster>,
    pub tracing: Tracing,
    shelves: Vec<Shelf>,
    ledgers: Vec<Ledger>,
    /// Empty for topics that were named directly.
    routes: Vec<Served>,
    copies: Option<Copies>,
    asker: Option<Weak<()>>,
}

/// A topic that takes letters.
struct Shelf {
    topic: Arc<str>,
    /// Its letters' ledger, unless their source names another.
    ledger: usize,
    /// The route of records that name no group. None on an output, where they are ordinary records.
    strays: Option<usize>,
}

struct Served {
    route: Arc<Route>,
    /// The ledger of each source.
    ledgers: BTreeMap<String, usize>,
}

pub struct Letter<'a> {
    pub at: &'a Origin,
    pub stored: &'a Content,
    pub facts: LetterMetadata<'a>,
    pub route: Option<&'a Arc<Route>>,
    pub identity: String,
    pub state: State,
    ledger: usize,
    /// Of its identity.
    hash: u128,
    standing: Option<&'a Standing>,
}

impl Desk {
    pub fn of_routes(cluster: &Arc<Cluster>, routes: &[Arc<Route>], tracing: &Tracing) -> Self {
        let mut desk = Self::empty(cluster, tracing);
        for (index, route) in routes.iter().enumerate() {
            let mut ledgers = BTreeMap::new();
            for source in &route.topics {
                let ledger = desk.add_ledger(route.group(), &route.audit_topic(source));
                desk.add_shelf(&route.dead_letter_topic(source), ledger, Some(index));
                desk.add_shelf(&route.quarantine_topic(source), ledger, Some(index));
                ledgers.insert(source.clone(), ledger);
            }
            route.compensation_topics().for_each(|topic| desk.add_shelf(topic, ledgers[&route.topics[0]], None));
            desk.routes.push(Served { route: route.clone(), ledgers });
        }
        desk
    }

    pub fn of_topic(cluster: &Arc<Cluster>, topic: &str, audit_topic: &str, tracing: &Tracing) -> Self {
        let mut desk = Self::empty(cluster, tracing);
        let ledger = desk.add_ledger(NO_GROUP, audit_topic);
        desk.add_shelf(topic, ledger, None);
        desk
    }

    /// For the same letters, with nothing read yet.
    pub fn twin(&self) -> Self {
        match self.routes.is_empty() {
            true => Self::of_topic(&self.cluster, &self.shelves[0].topic, self.ledgers[0].topic(), &self.tracing),
            false => Self::of_routes(&self.cluster, &Vec::from_iter(self.routes().cloned()), &self.tracing),
        }
    }

    /// It keeps what it reads, so that a further scan fetches only what is new.
    pub fn remembering(self) -> Self {
        Self { copies: Some(Copies::default()), ..self }
    }

    /// It gives up planning and predicting once the second of these is dropped.
    pub fn for_asker(self) -> (Self, Arc<()>) {
        let asker = Arc::new(());
        (Self { asker: Some(Arc::downgrade(&asker)), ..self }, asker)
    }

    pub fn require_asker(&self) -> Result<()> {
        ensure!(self.asker.as_ref().is_none_or(|asker| asker.strong_count() > 0), "nobody waits for the answer");
        Ok(())
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.iter().map(|served| &served.route)
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.shelves.iter().map(|shelf| &*shelf.topic)
    }

    /// Brings the letters' states up to date, and the copies that it keeps.
    pub fn read_ledgers(&mut self) -> Result<()> {
        self.ledgers.iter_mut().try_for_each(|ledger| ledger.catch_up(&self.cluster))?;
        let Some(mut copies) = self.copies.take() else { return Ok(()) };
        let mut topics = self.topics().chain(self.ledgers.iter().map(Ledger::topic));
        let outcome = topics.try_for_each(|topic| copies.catch_up(&self.cluster, self.reader_group(), topic));
        drop(topics);
        self.copies = Some(copies);
        outcome
    }

    /// `None` for a record of another group, or one that is no letter.
    pub fn letter<'a>(&'a self, at: &'a Origin, stored: &'a Content) -> Option<Letter<'a>> {
        let shelf = self.shelves.iter().find(|shelf| shelf.topic == at.topic)?;
        let facts = LetterMetadata::read(&at.topic, stored);
        let served = match &facts.group {
            _ if self.routes.is_empty() => None,
            Some(group) if facts.is_own || shelf.strays.is_some() => Some(self.served(group)?),
            _ => Some(&self.routes[shelf.strays?]),
        };
        let of_source = served.and_then(|served| served.ledgers.get(facts.topic.as_deref()?));
        let (ledger, identity) = (of_source.copied().unwrap_or(shelf.ledger), facts.identity(at));
        let hash = ledger::hash(identity.as_bytes());
        let standing = self.ledgers[ledger].standing(hash);
        let state = Standing::state_of(standing, at.timestamp.map(|timestamp| timestamp.millis));
        Some(Letter { at, stored, facts, route: served.map(|it| &it.route), identity, state, ledger, hash, standing })
    }

    /// That of its failure, or else the one that the record came with.
    pub fn trace_id(&self, letter: &Letter) -> Option<String> {
        let context = telemetry::context_of(letter.facts.traceparent.as_deref(), letter.stored, &self.tracing.headers);
        context.map(|context| context.trace_id().to_string())
    }

    fn served(&self, group: &str) -> Option<&Served> {
        self.routes.iter().find(|served| served.route.group() == group)
    }

    fn reader_group(&self) -> &str {
        self.routes.first().map_or(NO_GROUP, |served| served.route.group())
    }

    fn empty(cluster: &Arc<Cluster>, tracing: &Tracing) -> Self {
        let (cluster, tracing) = (cluster.clone(), tracing.clone());
        Self {
            cluster,
            tracing,
            shelves: Vec::new(),
            ledgers: Vec::new(),
            routes: Vec::new(),
            copies: None,
            asker: None,
        }
    }

    fn add_ledger(&mut self, group: &str, topic: &str) -> usize {
        self.ledgers.iter().position(|ledger| ledger.topic() == topic).unwrap_or_else(|| {
            self.ledgers.push(Ledger::new(self.cluster.tail(group, topic)));
            self.ledgers.len() - 1
        })
    }

    fn add_shelf(&mut self, topic: &str, ledger: usize, strays: Option<usize>) {
        if self.topics().all(|known| known != topic) {
            self.shelves.push(Shelf { topic: topic.into(), ledger, strays });
        }
    }
}

impl Letter<'_> {
    pub fn parked_at(&self) -> Option<Millis> {
        self.at.timestamp.map(|timestamp| timestamp.millis)
    }

    /// Its source, if the route still reads that.
    fn source<'r>(&self, route: &'r Route) -> Option<&'r str> {
        route.topics.iter().map(String::as_str).find(|source| Some(*source) == self.facts.topic.as_deref())
    }

    /// Letters with the same one must go back in the order in which they were first read.
    fn lane(&self) -> Option<u128> {
        let topic = self.facts.topic.as_deref().unwrap_or_default().as_bytes();
        Some(ledger::hash(&[topic, b"/", self.facts.key.as_deref()?].concat()))
    }
}
