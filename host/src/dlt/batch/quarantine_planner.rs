//! Plans a quarantine: each dead letter is copied as it is stored. Planning writes nothing.

use super::plan::{BatchPlan, OutgoingRecord, PlannedLetter};
use super::selector::SelectedLetter;
use crate::dlt::{DltError, LetterStates, Result};

pub(super) fn plan(states: &LetterStates, letters: Vec<SelectedLetter>, topic: Option<&str>) -> Result<BatchPlan> {
    let cluster = &states.context.cluster;
    let mut plan = BatchPlan::default();
    for selected in letters {
        let letter = selected.letter(states);
        let of_route =
            letter.route.map(|route| route.quarantine_topic(letter.source(route).unwrap_or(&route.topics[0])));
        let topic = topic.map(String::from).or(of_route).ok_or(DltError::QuarantineTopicUnknown)?;
        let topic = plan.add_destination(cluster, &topic)?.ok_or(DltError::NoQuarantineTopic { topic })?;
        let outgoing = (topic != selected.at.topic).then(|| OutgoingRecord {
            topic,
            partition: None,
            for_partition: None,
            original: selected.stored.clone(),
            fixed: None,
            already_at: None,
        });
        plan.letters.push(PlannedLetter { selected, outgoing });
    }
    plan.describe_destinations(cluster)?;
    if let Some(topic) = plan.compacted_topics().next() {
        return Err(DltError::QuarantineCompacted { topic: topic.into() });
    }
    Ok(plan)
}
