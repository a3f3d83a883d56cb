//! What an action would send, and where. Making a plan writes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::choice::{self, Chosen};
use super::errand::Redrive;
use super::progress::Progress;
use super::{Desk, Id, Letter, Originals, fix};
use crate::kafka::{TopicConfig, TopicLookup};
use crate::letter::redrive;
use crate::record::{Content, is_topic_name};

/// The most that a redrive's block adds.
const BLOCK_BYTES: usize = 2048;
const MAX_NAMED_FAILURES: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Source,
    Route,
    Topic(String),
}

/// A topic, and maybe a partition.
type Address = (Arc<str>, Option<i32>);

pub struct Move {
    pub chosen: Chosen,
    /// `None` if only the letter's state changes.
    pub parcel: Option<Parcel>,
}

pub struct Parcel {
    pub topic: Arc<str>,
    /// With none the key decides.
    pub partition: Option<i32>,
    pub original: Content,
    pub fixed: Option<Content>,
    /// Where a run that did not report has put it.
    pub arrived_at: Option<Id>,
}

#[derive(Default)]
pub struct Plan {
    pub moves: Vec<Move>,
    /// The letters that stay as they are, with the reason.
    pub left_out: Vec<(Id, String)>,
    pub destinations: BTreeMap<Arc<str>, Destination>,
    pub(super) doubts: HashMap<u128, Id>,
}

pub struct Destination {
    pub partitions: i32,
    pub config: Option<TopicConfig>,
}

impl Move {
    pub fn to_send(&self) -> Option<&Parcel> {
        self.parcel.as_ref().filter(|parcel| parcel.arrived_at.is_none())
    }
}

impl Parcel {
    pub fn content(&self) -> &Content {
        self.fixed.as_ref().unwrap_or(&self.original)
    }
}

impl Plan {
    pub fn discard(letters: Vec<Chosen>) -> Self {
        Self { moves: letters.into_iter().map(|chosen| Move { chosen, parcel: None }).collect(), ..Self::default() }
    }

    pub async fn quarantine(desk: &Desk, letters: Vec<Chosen>, topic: Option<&str>) -> Result<Self> {
        let mut plan = Self::default();
        for chosen in letters {
            let letter = desk.chosen(&chosen);
            let own =
                letter.route.map(|route| route.quarantine_topic(letter.source(route).unwrap_or(&route.topics[0])));
            let topic = topic.map(String::from).or(own).context("name the quarantine topic with --to-topic")?;
            let topic =
                plan.destination(desk, &topic)?.with_context(|| format!("there is no topic `{topic}`; create it"))?;
            let parcel =
                Parcel { topic, partition: None, original: chosen.stored.clone(), fixed: None, arrived_at: None };
            plan.moves.push(Move { parcel: Some(parcel).filter(|parcel| parcel.topic != chosen.at.topic), chosen });
        }
        plan.read_configs(desk).await?;
        if let Some(topic) = plan.compacted().next() {
            bail!("`{topic}` is compacted, and would erase letters; set its cleanup.policy to delete");
        }
        Ok(plan)
    }

    pub async fn redrive(desk: &Desk, choice: &mut choice::Choice, redrive: &Redrive) -> Result<Self> {
        let Redrive { target, fix, max_redrives, .. } = redrive;
        let mut plan = Self { doubts: std::mem::take(&mut choice.doubts), ..Self::default() };
        let (mut originals, mut failures, mut bytes) = (Originals::new(desk), Vec::new(), 0);
        let mut progress = Progress::new("letters prepared", choice.letters.len() as i64);
        for chosen in choice.letters.drain(..) {
            desk.require_asker()?;
            progress.advance(1);
            let (letter, id) = (desk.chosen(&chosen), Id::from(&chosen.at));
            let original = originals.of(&letter)?;
            let redrives = original.as_ref().map_or(0, |original| redrive::count(&letter.facts, original));
            let ready = match original {
                Ok(_) if redrives >= *max_redrives => {
                    Err(format!("it has come back from {redrives} redrives; raise --max-redrives to try again"))
                }
                Ok(original) => plan.address(desk, &letter, target)?.map(|address| (address, original)),
                Err(cause) => Err(cause),
            };
            let began = Instant::now();
            match ready.map(|(address, original)| (fix.apply(&id, &original), address, original)) {
                Err(cause) => plan.left_out.push((id, cause)),
                Ok((Err(error), ..)) => {
                    failures.push(format!("{id}: {error:#}"));
                    // After a timeout the next value would wait as long.
                    if failures.len() >= MAX_NAMED_FAILURES || began.elapsed() >= fix::PATIENCE {
                        break;
                    }
                }
                Ok((Ok(fixed), (topic, partition), original)) => {
                    bytes += original.size() + fixed.as_ref().map_or(0, Content::size);
                    ensure!(bytes <= choice::MAX_BYTES, choice::TOO_MANY);
                    plan.moves.push(Move {
                        chosen,
                        parcel: Some(Parcel { topic, partition, original, fixed, arrived_at: None }),
                    });
                }
            }
        }
        ensure!(
            failures.is_empty(),
            "nothing was sent, since the fix fails on these, and maybe on more:\n{}\nMend it, or narrow the filters, as with --message",
            failures.join("\n")
        );
        plan.find_arrivals(desk)?;
        plan.read_configs(desk).await?;
        Ok(plan)
    }

    pub fn parcels(&self) -> impl Iterator<Item = (&Chosen, &Parcel)> {
        self.moves.iter().filter_map(|it| Some((&it.chosen, it.parcel.as_ref()?)))
    }

    pub fn compacted(&self) -> impl Iterator<Item = &str> {
        let is_compacted = |destination: &Destination| destination.config.is_some_and(|config| config.is_compacted);
        self.destinations.iter().filter(move |(_, it)| is_compacted(it)).map(|(topic, _)| &**topic)
    }

    /// Those whose config Kafka does not tell, and which may therefore be compacted.
    pub fn undescribed(&self) -> impl Iterator<Item = &str> {
        self.destinations.iter().filter(|(_, it)| it.config.is_none()).map(|(topic, _)| &**topic)
    }

    /// It may still get through, compressed.
    pub fn is_oversize(&self, parcel: &Parcel) -> bool {
        let config = self.destinations[&parcel.topic].config;
        config.is_some_and(|config| parcel.content().size() + BLOCK_BYTES > config.max_message_bytes)
    }

    /// The broker might refuse it, and with it the others of its batch.
    pub(super) fn is_risky(&self, parcel: &Parcel) -> bool {
        self.is_oversize(parcel)
            || (parcel.content().key().is_none() && self.compacted().any(|it| it == &*parcel.topic))
    }

    /// The inner error is about this letter alone.
    fn address(&mut self, desk: &Desk, letter: &Letter, target: &Target) -> Result<Result<Address, String>> {
        let (topic, partition) = match (target, letter.route, letter.facts.topic.as_deref()) {
            (Target::Topic(topic), ..) => (topic.clone(), None),
            (Target::Source, _, Some(topic)) => (topic.into(), letter.facts.partition),
            (Target::Source, _, None) => return Ok(Err("it does not name its source; use --to-topic".into())),
            (Target::Route, None, _) => bail!("--to route needs the route's config; use --to source or --to-topic"),
            (Target::Route, Some(route), _) => {
                ensure!(!route.delays().is_empty(), "the route `{}` has no retry topic; use --to source", route.name);
                let Some(source) = letter.source(route) else {
                    return Ok(Err("its source is not one of the route's; use --to-topic".into()));
                };
                (route.retry_topic(source, 1), None)
            }
        };
        // Anybody who can write to a DLT can put a topic's name into a header.
        if *target == Target::Source && letter.route.is_some_and(|route| letter.source(route).is_none()) {
            return Ok(Err(format!("the route does not read `{topic}`; use --to-topic")));
        }
        let is_desks = desk.topics().any(|own| own == topic) || desk.ledgers.iter().any(|own| own.topic() == topic);
        let problem = match self.destination(desk, &topic)? {
            _ if is_desks => format!("`{topic}` is a topic for letters or their audit; name another with --to-topic"),
            None => format!("there is no topic `{topic}`; create it, or name another with --to-topic"),
            Some(topic) if partition >= Some(self.destinations[&topic].partitions) => {
                format!("`{topic}` no longer has its partition; use --to-topic, which goes by the key")
            }
            Some(topic) => return Ok(Ok((topic, partition))),
        };
        if *target == Target::Source { Ok(Err(problem)) } else { bail!(problem) }
    }

    /// `None` if it does not exist.
    fn destination(&mut self, desk: &Desk, topic: &str) -> Result<Option<Arc<str>>> {
        if !self.destinations.contains_key(topic) && is_topic_name(topic) {
            match desk.cluster.topic(topic)? {
                TopicLookup::Topic(facts) => {
                    self.destinations.insert(topic.into(), Destination { partitions: facts.partitions, config: None });
                }
                TopicLookup::Nothing => {}
                TopicLookup::Forbidden => bail!("cannot write to `{topic}`; grant Write on it"),
            }
        }
        Ok(self.destinations.get_key_value(topic).map(|(topic, _)| topic.clone()))
    }

    async fn read_configs(&mut self, desk: &Desk) -> Result<()> {
        let configs = desk.cluster.configs(&Vec::from_iter(self.destinations.keys().map(|topic| &**topic))).await?;
        let usual = desk.cluster.is_embedded().then_some(TopicConfig::EMBEDDED);
        self.destinations.iter_mut().for_each(|(topic, it)| it.config = configs.get(&**topic).copied().or(usual));
        Ok(())
    }
}
