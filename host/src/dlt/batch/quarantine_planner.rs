//! Plans a quarantine: each dead letter is copied as it is stored. Planning writes nothing.

use super::plan::{BatchPlan, OutgoingRecord, PlannedLetter};
use super::selector::SelectedLetter;
use crate::dlt::{DltContext, DltError, LetterStates, Result};

pub(super) fn plan(states: &LetterStates, letters: Vec<SelectedLetter>, topic: Option<&str>) -> Result<BatchPlan> {
    let DltContext { cluster, topics, archive, .. } = &states.context;
    if archive.is_some() {
        return Err(DltError::QuarantineFromArchive);
    }
    let mut plan = BatchPlan::default();
    for selected in letters {
        let letter = selected.letter(states);
        let of_route =
            letter.route.map(|route| route.quarantine_topic(letter.source(route).unwrap_or(&route.topics[0])));
        let topic = topic.map(String::from).or(of_route.clone()).ok_or(DltError::QuarantineTopicUnknown)?;
        let is_unfit = || topics.is_internal(&topic) || (topics.is_source(&topic) && of_route.as_ref() != Some(&topic));
        if letter.metadata.topic.as_ref().is_some_and(|source| *source == topic)
            || (!plan.destinations.contains_key(&*topic) && is_unfit())
        {
            return Err(DltError::UnfitQuarantine { topic });
        }
        let topic = plan.add_destination(cluster, &topic)?.ok_or(DltError::NoQuarantineTopic { topic })?;
        let outgoing = (topic != selected.at.topic).then(|| OutgoingRecord {
            topic,
            partition: None,
            for_partition: None,
            original: selected.stored.clone(),
            fixed: None,
            already_at: None,
            lacks_headers: false,
        });
        plan.letters.push(PlannedLetter { selected, outgoing });
    }
    plan.describe_destinations(cluster)?;
    if let Some(topic) = plan.compacted_topics().next() {
        return Err(DltError::QuarantineCompacted { topic: topic.into() });
    }
    Ok(plan)
}
