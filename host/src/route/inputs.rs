//! The topics that a route reads, numbered as in a `PartitionId`.

use std::sync::Arc;

use crate::config::{Route, Start};
use crate::kafka::Subscription;
use crate::record::{MemberRole, Millis, PartitionId, Record};
use crate::setup::ClusterSnapshot;

pub struct Input {
    pub topic: Arc<str>,
    pub source: Arc<str>,
    /// The number of the retry topic, or 0 for a source.
    pub retry_tier: usize,
    /// The longest that a record may wait on it.
    pub delay: Millis,
}

pub fn of(route: &Route, snapshot: &ClusterSnapshot) -> Vec<Input> {
    let delays = route.delays();
    let longest = delays.iter().copied().max().unwrap_or(0);
    let mut inputs = Vec::<Input>::new();
    for source in &route.topics {
        let source = Arc::<str>::from(source.as_str());
        inputs.push(Input { topic: source.clone(), source: source.clone(), retry_tier: 0, delay: 0 });
        for (index, topic) in snapshot.retry_topics(route, &source).into_iter().enumerate() {
            // Sources may share their retry topics.
            if inputs.iter().all(|input| *input.topic != *topic) {
                let delay = delays.get(index).copied().unwrap_or(longest);
                inputs.push(Input { topic: topic.into(), source: source.clone(), retry_tier: index + 1, delay });
            }
        }
    }
    inputs
}

/// The origin decides where sources share a retry topic. It is a header, so it cannot name another topic.
pub fn source<'a>(inputs: &'a [Input], partition: PartitionId, record: &Record) -> &'a Arc<str> {
    &inputs.iter().find(|input| input.source == record.origin.topic).unwrap_or(&inputs[partition.topic]).source
}

pub fn subscription(route: &Route, inputs: &[Input]) -> Subscription {
    let topic = |Input { topic, retry_tier, .. }: &Input| match retry_tier {
        0 => (topic.clone(), route.start, MemberRole::Sources),
        _ => (topic.clone(), Start::Earliest, MemberRole::Retries),
    };
    Subscription {
        route: route.name.clone(),
        group: route.group().into(),
        topics: inputs.iter().map(topic).collect(),
        out_of_range: route.out_of_range,
        has_topic_ids: true,
    }
}
