//! The letters that an action is about, fixed before anything is sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Desk, Filter, Id, Letter, Sieve};
use crate::letter::event::{Opening, VERSION};
use crate::letter::{Action, State};
use crate::record::{Content, Millis, Origin, sha256};

pub const MAX_BYTES: usize = 512 << 20;
pub const TOO_MANY: &str = "these letters hold over 512 MiB; take them in parts, with --limit";

/// Where each topic's partitions end.
pub type Ends = BTreeMap<String, Vec<i64>>;

/// What a dry run has seen, so that its batch takes no letter that nobody has looked at.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    pub at: Millis,
    ends: Ends,
    /// Of the letters, each with its last event.
    digest: String,
}

pub struct Batch<'a> {
    pub name: String,
    pub operator: &'a str,
    /// Of all that decides what is done to which letters, besides the filter.
    pub terms: String,
    pub snapshot: Option<&'a Snapshot>,
}

pub struct Chosen {
    pub at: Origin,
    pub stored: Content,
    pub state: State,
    /// The offset of its last audit event.
    pub(super) after: Option<i64>,
    /// Where it was first read, or else its own place.
    pub(super) rank: Id,
}

pub struct Choice {
    /// In the order in which they were first read.
    pub letters: Vec<Chosen>,
    pub opening: Opening,
    digest: String,
    /// What earlier runs of the batch have done.
    pub done_before: usize,
    /// They match, but only `--state uncertain` takes them.
    pub uncertain: Vec<Id>,
    /// For each key with an uncertain letter that is not chosen, the rank of the first.
    pub(super) doubts: HashMap<u128, Id>,
}

impl Desk {
    pub fn choose(&mut self, filter: &Filter, batch: &Batch) -> Result<Choice> {
        ensure!(filter.state != Some(State::Skipped), "a skipped record left no letter to act on; drop --state");
        self.read_ledgers()?;
        self.ledgers.iter().try_for_each(|ledger| ledger.require_understood())?;
        let mut bounds = self.bounds()?;
        batch.snapshot.inspect(|snapshot| bounds.end_at(&snapshot.ends));
        let opening = self.opening(filter, batch, bounds.ends())?;
        bounds.end_at(&opening.ends);

        let wants_uncertain = filter.state == Some(State::Uncertain);
        let claimed: usize = self.ledgers.iter().map(|ledger| ledger.claimed_by(&batch.name)).sum();
        let limit = filter.limit.map(|limit| if wants_uncertain { limit } else { limit.saturating_sub(claimed) });
        let (wanted, any_number) = (
            Filter { now: opening.at, limit: None, ..filter.clone() },
            Filter { now: opening.at, limit: None, state: None, ..filter.clone() },
        );
        let [mut new, mut old] = [&wanted, &any_number].map(|filter| Sieve::new(filter, &self.tracing));
        let (mut done_before, mut uncertain) = (0, Vec::new());
        let (mut bytes, mut unseen, mut doubts, mut hashes) = (0, filter.ids.clone(), Vec::new(), BTreeSet::new());
        // The limit cuts by rank, since letters are not parked in the order of their key.
        let mut lowest = BTreeMap::new();

        let _ = self.scan(&bounds, |letter| {
            let is_named = unseen.remove(&letter.at.into());
            let is_uncertain = letter.state == State::Uncertain;
            let is_ours =
                letter.state != State::Open && letter.standing.and_then(|it| it.batch.as_deref()) == Some(&batch.name);
            doubts.extend(letter.lane().filter(|_| is_uncertain).map(|lane| (letter.hash, lane, letter.rank())));
            if is_uncertain && !wants_uncertain {
                uncertain.extend(old.admits(letter).then(|| letter.at.into()));
            } else if is_ours && !is_uncertain {
                done_before += usize::from(old.admits(letter));
            } else if is_named && !wants_uncertain && !filter.takes_state(letter.state) {
                let state = letter.state.name();
                bail!(
                    "{} is {state} already; see `nixie dlt show`, and add --state {state} only to act on it again",
                    letter.at
                );
            } else if new.admits(letter) && hashes.insert(letter.hash) {
                let (stored, after) = (letter.stored.clone(), letter.standing.map(|standing| standing.offset));
                let chosen = Chosen { at: letter.at.clone(), stored, state: letter.state, after, rank: letter.rank() };
                bytes += chosen.stored.size();
                lowest.insert((letter.rank(), Id::from(letter.at)), (letter.hash, chosen));
                if limit.is_some_and(|limit| lowest.len() > limit)
                    && let Some((_, (hash, last))) = lowest.pop_last()
                {
                    bytes -= last.stored.size();
                    hashes.remove(&hash);
                }
                ensure!(bytes <= MAX_BYTES, TOO_MANY);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if let Some(id) = unseen.first() {
            bail!("{}", self.no_such_letter(id));
        }
        let letters = Vec::from_iter(lowest.into_values().map(|(_, chosen)| chosen));
        let digest = short_hash(&String::from_iter(letters.iter().map(|it| format!("{} {:?}\n", it.at, it.after))));
        // A batch that resumes has changed some itself.
        let is_new = self.earlier_opening(&batch.name).is_none();
        ensure!(
            batch.snapshot.filter(|_| is_new).is_none_or(|snapshot| snapshot.digest == digest),
            "since the dry run, letters that match have been acted on or have expired; make it again"
        );
        doubts.sort_by(|one, other| other.2.cmp(&one.2));
        let doubts = doubts.into_iter().filter(|(hash, ..)| !hashes.contains(hash)).map(|(_, lane, rank)| (lane, rank));
        Ok(Choice { letters, opening, digest, done_before, uncertain, doubts: doubts.collect() })
    }

    pub fn no_such_letter(&self, id: &Id) -> String {
        match self.topics().any(|topic| topic == &*id.topic) {
            true => format!("there is no letter {id}; it may have expired, or be another group's"),
            false => format!(
                "there is no letter {id}, since the letters are on `{}`; `nixie dlt list --origin {id}` finds a source record's",
                Vec::from_iter(self.topics()).join("`, `")
            ),
        }
    }

    /// A letter that was chosen, in its present state.
    pub fn chosen<'a>(&'a self, chosen: &'a Chosen) -> Letter<'a> {
        self.letter(&chosen.at, &chosen.stored).expect("it was a letter when it was chosen")
    }

    /// That of an earlier run of the batch, or a new one.
    fn opening(&self, filter: &Filter, batch: &Batch, ends: Ends) -> Result<Opening> {
        let fingerprint = fingerprint(filter, &batch.terms);
        let (name, operator) = (batch.name.clone(), batch.operator.to_owned());
        let Some(earlier) = self.earlier_opening(&name) else {
            let (version, action) = (VERSION, Action::Batch);
            return Ok(Opening { version, action, at: filter.now, operator, batch: name, fingerprint, ends });
        };
        ensure!(
            earlier.fingerprint == fingerprint,
            "the batch `{name}` began with other filters, another fix or another target; repeat those to resume it, or name a new --batch"
        );
        Ok(earlier.clone())
    }

    fn earlier_opening(&self, batch: &str) -> Option<&Opening> {
        self.ledgers.iter().find_map(|ledger| ledger.opening(batch))
    }
}

impl Choice {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { at: self.opening.at, ends: self.opening.ends.clone(), digest: self.digest.clone() }
    }
}

impl Letter<'_> {
    fn rank(&self) -> Id {
        self.facts.origin().as_ref().unwrap_or(self.at).into()
    }
}

/// It is stored with the batch, so a filter that is added later may count only where it is used.
fn fingerprint(filter: &Filter, terms: &str) -> String {
    let Filter { ids, origins, classes, error_types, message, keys, trace_id, group, plugin, since, until, .. } =
        filter;
    let moments = [since, until].map(|moment| moment.map(|moment| moment.time(0)));
    let ids = [ids, origins].map(|ids| Vec::from_iter(ids.iter().map(Id::to_string)));
    let all = json!([terms, ids, classes, error_types, message, keys, trace_id, group, plugin, moments]);
    match [&filter.route, &filter.topic, &filter.search] {
        [None, None, None] => short_hash(&all.to_string()),
        more => short_hash(&json!([all, more]).to_string()),
    }
}

fn short_hash(text: &str) -> String {
    sha256(text.as_bytes())[..16].to_owned()
}

#[test]
fn a_stored_batch_keeps_its_fingerprint() {
    let filter = Filter { classes: vec!["corrupt".into()], ..Filter::default() };
    assert_eq!(fingerprint(&filter, "discard "), "36e6710800ea4554");
    assert_ne!(fingerprint(&Filter { search: Some("a".into()), ..filter }, "discard "), "36e6710800ea4554");
}
