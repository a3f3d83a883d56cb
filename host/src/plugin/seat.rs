//! Who serves one role: a settled version, and before it any releases that are still on trial.

use std::sync::Arc;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::Plugin;
use super::conduct::Regression;
use super::outcome::Outcome;
use crate::record::{Class, Failure, Record};

#[derive(Clone, Default, PartialEq)]
pub struct VersionChain {
    /// The newest first.
    trials: Vec<Trial>,
    settled: Option<Arc<Plugin>>,
}

#[derive(Clone, PartialEq)]
struct Trial {
    plugin: Arc<Plugin>,
    /// A canary's share of the keys, in percent.
    share: Option<f64>,
}

pub(super) struct Answer<'a, T> {
    pub by: &'a Plugin,
    /// Of that plugin in the seat.
    pub rank: usize,
    pub is_canary: bool,
    pub result: Outcome<T>,
}

impl VersionChain {
    pub fn of(settled: Option<Arc<Plugin>>) -> Self {
        Self { trials: Vec::new(), settled }
    }

    /// Puts a release before the others. They take over each call in which it traps or hits a limit.
    pub fn behind(mut self, plugin: Arc<Plugin>, share: Option<f64>) -> Self {
        self.trials.insert(0, Trial { plugin, share });
        self
    }

    /// The version for the keys that no canary takes.
    pub fn live(&self) -> Option<&Arc<Plugin>> {
        self.trials.iter().find(|trial| trial.share.is_none()).map(|trial| &trial.plugin).or(self.settled.as_ref())
    }

    pub fn canary(&self) -> Option<(&Arc<Plugin>, f64)> {
        self.trials.iter().find_map(|trial| Some((&trial.plugin, trial.share?)))
    }

    pub(super) fn at(&self, rank: usize) -> Option<&Arc<Plugin>> {
        self.trials.get(rank).map(|trial| &trial.plugin).or(self.settled.as_ref())
    }

    /// Of the first version that takes the record.
    pub(super) fn rank_for(&self, record: &Record) -> usize {
        self.trials.iter().position(|trial| trial.takes(record)).unwrap_or(self.trials.len())
    }

    pub(super) fn is_canary(&self, rank: usize) -> bool {
        self.trials.get(rank).is_some_and(|trial| trial.share.is_some())
    }

    /// The answer of the first version that does not fault, or else the settled one's. `None` if it has none.
    pub(super) async fn ask<'a, T, F: Future<Output = Outcome<T>>>(
        &'a self,
        record: &Record,
        mut began: Instant,
        call: impl Fn(&'a Plugin, Instant) -> F,
    ) -> Option<Answer<'a, T>> {
        let (mut rank, mut faulted) = (self.rank_for(record), Vec::<(usize, Box<Failure>, Instant)>::new());
        let answer = loop {
            let Some(by) = self.at(rank) else { break None };
            let result = call(by, began).await;
            if faulted.is_empty() && result.as_ref().is_err_and(|failure| failure.is_fault()) {
                by.conduct.count_fault();
            }
            match result {
                Err(failure) if failure.is_fault() && rank < self.trials.len() => faulted.push((rank, failure, began)),
                result => break Some(Answer { by, rank, is_canary: self.is_canary(rank), result }),
            }
            rank += 1 + self.trials[rank + 1..].iter().take_while(|trial| !trial.takes(record)).count();
            began = Instant::now();
        };
        let last_failure = answer.as_ref().and_then(|it| it.result.as_ref().err());
        // The service may be down. What an older version then makes of the record must not park it.
        if last_failure.is_some()
            && let Some(at) = faulted.iter().position(|(_, failure, _)| failure.hint.is_some_and(Class::may_be_outage))
        {
            let (rank, failure, _) = faulted.swap_remove(at);
            let by = &self.trials[rank].plugin;
            by.conduct.count_excuse();
            return Some(Answer { by, rank, is_canary: self.is_canary(rank), result: Err(failure) });
        }
        // Where every version faults, the record is to blame.
        if !faulted.is_empty() && !last_failure.is_some_and(|failure| failure.is_fault()) {
            let usual_odds = answer.as_ref().map_or(0.0, |it| it.by.conduct.odds(it.by.returns()));
            for (rank, failure, began) in &faulted {
                let plugin = &self.trials[*rank].plugin;
                let returns = plugin.returns();
                plugin.conduct.count_regression(Regression { failure, began: *began, returns, usual_odds });
            }
        }
        answer
    }
}

impl Trial {
    fn takes(&self, record: &Record) -> bool {
        self.plugin.sentence().is_none() && self.share.is_none_or(|share| percentile(record) < share)
    }
}

/// The same on every instance and for every attempt, so that a canary that grows keeps the keys that it had.
fn percentile(record: &Record) -> f64 {
    let place = [record.origin.offset, record.origin.partition.into()].map(i64::to_le_bytes);
    (xxh3_64(record.content.key().unwrap_or(place.as_flattened())) % 1_000_000) as f64 / 10_000.0
}
