//! The versions that serve one role: any canary or release on probation, and then the stable one to fall back on.

use std::sync::Arc;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::Plugin;
use super::fault_stats::Regression;
use super::outcome::Outcome;
use crate::record::{Class, Failure, Record};

#[derive(Clone, Default, PartialEq)]
pub struct VersionChain {
    /// The newest version comes first.
    new_versions: Vec<NewVersion>,
    stable: Option<Arc<Plugin>>,
}

#[derive(Clone, PartialEq)]
struct NewVersion {
    plugin: Arc<Plugin>,
    /// A canary's share of the keys, in percent.
    share: Option<f64>,
}

pub(super) struct ChainResult<'a, T> {
    pub plugin: &'a Plugin,
    /// The index of that plugin in the chain.
    pub version_index: usize,
    pub is_canary: bool,
    pub result: Outcome<T>,
}

impl VersionChain {
    pub fn of(stable: Option<Arc<Plugin>>) -> Self {
        Self { new_versions: Vec::new(), stable }
    }

    /// Puts a release before the others, which take over each call in which it traps or hits a limit.
    pub fn with_new_version(mut self, plugin: Arc<Plugin>, share: Option<f64>) -> Self {
        self.new_versions.insert(0, NewVersion { plugin, share });
        self
    }

    /// Returns the version for the keys that no canary takes.
    pub fn live(&self) -> Option<&Arc<Plugin>> {
        self.new_versions
            .iter()
            .find(|version| version.share.is_none())
            .map(|version| &version.plugin)
            .or(self.stable.as_ref())
    }

    pub fn canary(&self) -> Option<(&Arc<Plugin>, f64)> {
        self.new_versions.iter().find_map(|version| Some((&version.plugin, version.share?)))
    }

    /// Returns the first version, if it takes every record.
    pub(super) fn for_all_records(&self) -> Option<&Arc<Plugin>> {
        self.at(0)
            .filter(|plugin| self.new_versions.is_empty() || (!self.is_canary(0) && plugin.rollback_reason().is_none()))
    }

    pub(super) fn at(&self, version_index: usize) -> Option<&Arc<Plugin>> {
        self.new_versions.get(version_index).map(|version| &version.plugin).or(self.stable.as_ref())
    }

    /// Returns the index of the first version that takes the record.
    pub(super) fn index_for(&self, record: &Record) -> usize {
        self.new_versions.iter().position(|version| version.takes(record)).unwrap_or(self.new_versions.len())
    }

    pub(super) fn is_canary(&self, version_index: usize) -> bool {
        self.new_versions.get(version_index).is_some_and(|version| version.share.is_some())
    }

    /// Returns the result of the first version that does not fault, or else the stable one's, if there is one.
    pub(super) async fn call_with_fallback<'a, T, F: Future<Output = Outcome<T>>>(
        &'a self,
        record: &Record,
        mut began: Instant,
        call: impl Fn(&'a Plugin, Instant) -> F,
    ) -> Option<ChainResult<'a, T>> {
        let mut version_index = self.index_for(record);
        let mut faulted = Vec::<(usize, Box<Failure>, Instant)>::new();
        let answer = loop {
            let Some(plugin) = self.at(version_index) else { break None };
            let result = call(plugin, began).await;
            if faulted.is_empty() && result.as_ref().is_err_and(|failure| failure.is_fault()) {
                plugin.fault_stats.count_fault();
            }
            match result {
                Err(failure) if failure.is_fault() && version_index < self.new_versions.len() => {
                    faulted.push((version_index, failure, began))
                }
                result => {
                    break Some(ChainResult {
                        plugin,
                        version_index,
                        is_canary: self.is_canary(version_index),
                        result,
                    });
                }
            }
            version_index +=
                1 + self.new_versions[version_index + 1..].iter().take_while(|version| !version.takes(record)).count();
            began = Instant::now();
        };
        let last_failure = answer.as_ref().and_then(|it| it.result.as_ref().err());
        // The service may be down. What an older version then makes of the record must not park it.
        if last_failure.is_some()
            && let Some(at) = faulted.iter().position(|(_, failure, _)| failure.hint.is_some_and(Class::may_be_outage))
        {
            let (version_index, failure, _) = faulted.swap_remove(at);
            let plugin = &self.new_versions[version_index].plugin;
            plugin.fault_stats.count_shared_timeout();
            return Some(ChainResult {
                plugin,
                version_index,
                is_canary: self.is_canary(version_index),
                result: Err(failure),
            });
        }
        // Where every version faults, the record is to blame.
        if !faulted.is_empty() && !last_failure.is_some_and(|failure| failure.is_fault()) {
            let baseline_rate =
                answer.as_ref().map_or(0.0, |it| it.plugin.fault_stats.fault_rate(it.plugin.completed_calls()));
            for (version_index, failure, began) in &faulted {
                let plugin = &self.new_versions[*version_index].plugin;
                let completed_calls = plugin.completed_calls();
                plugin.fault_stats.count_regression(Regression {
                    failure,
                    began: *began,
                    completed_calls,
                    baseline_rate,
                });
            }
        }
        answer
    }
}

impl NewVersion {
    fn takes(&self, record: &Record) -> bool {
        self.plugin.rollback_reason().is_none() && self.share.is_none_or(|share| percentile(record) < share)
    }
}

/// A record's percentile is the same on every instance and attempt, so a canary that grows keeps its keys.
fn percentile(record: &Record) -> f64 {
    let place = [record.origin.offset, record.origin.partition.into()].map(i64::to_le_bytes);
    (xxh3_64(record.content.key().unwrap_or(place.as_flattened())) % 1_000_000) as f64 / 10_000.0
}
