//! Plans a redrive: fetches each dead letter's original record, picks its destination and applies the fix. Planning
//! writes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::already_sent::mark_already_sent;
use super::plan::{BatchPlan, OutgoingRecord, PlannedLetter};
use super::selector::SelectedLetter;
use super::{MAX_BATCH_BYTES, RedriveOptions, RedriveTarget};
use crate::dlt::fix::{FIX_TIMEOUT, FixError, JqError};
use crate::dlt::{CancelToken, DltError, LeftOutReason, Letter, LetterStates, OriginalFetcher, RecordId, Result};
use crate::kafka::usual_partitions;
use crate::letter::redrive;
use crate::record::Content;
use crate::registry::DecodeError;

const MAX_NAMED_FAILURES: usize = 5;

/// The outer error fails the whole batch. The inner one leaves out a single dead letter.
type PerLetter<T> = Result<Result<T, LeftOutReason>>;

pub(super) struct RedrivePlanner<'a> {
    states: &'a LetterStates,
    options: &'a RedriveOptions,
    cancel: &'a CancelToken,
    originals: OriginalFetcher,
    source_partitions: BTreeMap<String, i32>,
    plan: BatchPlan,
}

impl<'a> RedrivePlanner<'a> {
    pub fn new(states: &'a LetterStates, options: &'a RedriveOptions, cancel: &'a CancelToken) -> Self {
        Self {
            states,
            options,
            cancel,
            originals: OriginalFetcher::new(&states.context),
            source_partitions: BTreeMap::new(),
            plan: BatchPlan::default(),
        }
    }

    pub fn plan(mut self, letters: Vec<SelectedLetter>) -> Result<BatchPlan> {
        self.add_letters(letters)?;
        mark_already_sent(self.states, &mut self.plan.letters)?;
        self.plan.describe_destinations(&self.states.context.cluster)?;
        Ok(self.plan)
    }

    fn add_letters(&mut self, letters: Vec<SelectedLetter>) -> Result<()> {
        let mut progress = self.states.context.progress("dead letters prepared", letters.len() as i64);
        let mut failures = Vec::new();
        let mut bytes = 0;
        for selected in letters {
            self.cancel.check()?;
            progress.advance(1);
            let id = RecordId::from(&selected.at);
            let letter = selected.letter(self.states);
            let mut outgoing = match self.unfixed_record(&letter)? {
                Ok(outgoing) => outgoing,
                Err(reason) => {
                    self.plan.left_out.push((id, reason));
                    continue;
                }
            };
            let began = Instant::now();
            let masker = letter.masker_for_storage(&[&outgoing.original]);
            match self.options.fix.apply(&id, &outgoing.original, &self.states.context.registry, masker.as_ref()) {
                Ok(fixed) => outgoing.fixed = fixed,
                Err(FixError::Schema(DecodeError::Outage(outage))) => return Err(anyhow::Error::from(outage).into()),
                Err(error) => {
                    let quotes_value =
                        matches!(error, FixError::Jq(JqError::Failed { .. }) | FixError::Pipe(_) | FixError::Schema(_));
                    let masker = masker.filter(|_| quotes_value && !letter.is_revealed);
                    let masked = masker.map(|masker| FixError::Masked(masker.message(&error.to_string())));
                    failures.push((id, masked.unwrap_or(error)));
                    // After a timeout the next value would wait as long.
                    if failures.len() >= MAX_NAMED_FAILURES || began.elapsed() >= FIX_TIMEOUT {
                        break;
                    }
                    continue;
                }
            }
            bytes += outgoing.original.size() + outgoing.fixed.as_ref().map_or(0, Content::size);
            if bytes > MAX_BATCH_BYTES {
                return Err(DltError::BatchTooLarge);
            }
            self.plan.letters.push(PlannedLetter { selected, outgoing: Some(outgoing) });
        }
        if failures.is_empty() { Ok(()) } else { Err(DltError::FixFailed { failures }) }
    }

    fn unfixed_record(&mut self, letter: &Letter) -> PerLetter<OutgoingRecord> {
        if !self.options.unaudited && self.states.may_have_expired_events(letter) {
            return Ok(Err(LeftOutReason::EventsMayHaveExpired));
        }
        let original = match self.originals.fetch_whole(letter)? {
            Ok(original) => original,
            Err(cause) => return Ok(Err(LeftOutReason::OriginalUnavailable { cause })),
        };
        let redrives = redrive::count(&letter.metadata, &original);
        if redrives >= self.options.max_redrives {
            return Ok(Err(LeftOutReason::TooManyRedrives { redrives }));
        }
        let destination = self.destination(letter)?;
        let is_for_route = self.options.target == RedriveTarget::Route && destination.is_ok();
        let for_partition = is_for_route.then(|| self.source_partition(letter, &original)).transpose()?.flatten();
        Ok(destination.map(|(topic, partition)| OutgoingRecord {
            topic,
            partition,
            for_partition,
            original,
            fixed: None,
            already_at: None,
            lacks_headers: self.originals.lacks_headers,
        }))
    }

    /// Returns the partition that has the record's key, as `TOPIC:PARTITION`.
    fn source_partition(&mut self, letter: &Letter, original: &Content) -> Result<Option<String>> {
        let Some(source) = letter.route.and_then(|route| letter.source(route)) else { return Ok(None) };
        let count = match self.source_partitions.get(source) {
            Some(count) => *count,
            None => self.states.context.cluster.partitions(source)? as i32,
        };
        self.source_partitions.insert(source.into(), count);
        let by_key = || original.key().map_or(0, |key| usual_partitions(key, count)[0]);
        let partition = letter.metadata.partition.filter(|it| (0..count).contains(it)).unwrap_or_else(by_key);
        Ok(Some(format!("{source}:{partition}")))
    }

    /// Returns the topic that the record goes to, and the partition unless the key decides.
    fn destination(&mut self, letter: &Letter) -> PerLetter<(Arc<str>, Option<i32>)> {
        let target = &self.options.target;
        let (topic, partition) = match (target, letter.route, letter.metadata.topic.as_deref()) {
            (RedriveTarget::Topic(topic), ..) => (topic.clone(), None),
            (RedriveTarget::Source, _, None) => return Ok(Err(LeftOutReason::SourceUnknown)),
            // Anybody who can write to a DLT can put a topic's name into a header.
            (RedriveTarget::Source, Some(route), Some(topic)) if letter.source(route).is_none() => {
                return Ok(Err(LeftOutReason::TargetNotOfRoute { topic: topic.into() }));
            }
            (RedriveTarget::Source, _, Some(topic)) => (topic.into(), letter.metadata.partition),
            (RedriveTarget::Route, None, _) => return Err(DltError::RouteUnknown),
            (RedriveTarget::Route, Some(route), _) if route.delays().is_empty() => {
                return Err(DltError::NoRetryTopic { route: route.name.clone() });
            }
            (RedriveTarget::Route, Some(route), _) => match letter.source(route) {
                Some(_) => (route.checkpoint_topic(), Some(0)),
                None => return Ok(Err(LeftOutReason::SourceNotOfRoute)),
            },
        };
        let context = &self.states.context;
        // What the name is need only be found out once.
        let is_dlt = context.topics.all().any(|own| own == topic)
            || (*target != RedriveTarget::Route
                && !self.plan.destinations.contains_key(&*topic)
                && context.topics.is_internal(&topic));
        let found = if is_dlt { None } else { self.plan.add_destination(&context.cluster, &topic)? };
        let reason = match found {
            None if is_dlt => LeftOutReason::TargetIsDlt { topic },
            None => LeftOutReason::NoSuchTarget { topic },
            Some(found) if partition >= Some(self.plan.destinations[&found].partitions) => {
                LeftOutReason::NoSuchPartition { topic }
            }
            Some(found) => return Ok(Ok((found, partition))),
        };
        // Sources differ from one dead letter to the next, but any other target would fail them all.
        if *target == RedriveTarget::Source { Ok(Err(reason)) } else { Err(DltError::UnusableTarget(reason)) }
    }
}
