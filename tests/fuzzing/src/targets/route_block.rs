//! What a route makes of any record on a source or a retry topic.

use nixie_core::letter::{self, ReadContext};
use nixie_core::record::{Content, RetryState};

use super::round_trip;
use crate::input::{self, NOW, place};

pub const CONTEXT: ReadContext = ReadContext { group: "billing", retry_tier: 1, delay: 10_000, now: NOW };

pub fn check(input: &[u8]) {
    let stored = input::content(&input::fields(input));
    for topic in ["orders", "orders.retry.1"] {
        let Some(record) = letter::read(place(topic), stored.clone(), &CONTEXT) else {
            let groups = stored.headers().filter(|header| header.name == b"kafka_dlt-original-consumer-group");
            let is_for_another = groups.filter_map(|header| header.value).any(|group| group != b"billing");
            assert!(is_for_another && without_block(&stored, topic).is_some(), "a record was passed over");
            continue;
        };
        assert_eq!(record.offset, place(topic).offset);
        if record.hop.is_none() {
            assert_eq!((&record.content, &record.origin), (&stored, &place(topic)));
            assert_eq!((record.retry_state, record.due_at, &record.redrive), (RetryState::default(), None, &None));
            continue;
        }
        assert_eq!(Some(&record.content), without_block(&stored, topic).as_ref());
        assert!(record.due_at <= Some(NOW + CONTEXT.delay) && record.retry_state.first_failure_at <= Some(NOW));
        // Whatever was believed, the record must survive failing again.
        round_trip::survives(&record, &round_trip::evidence("failed", 1, 0));
    }
}

/// Applies the documented rule for whether the last block is for a route that reads this topic.
fn without_block(stored: &Content, topic: &str) -> Option<Content> {
    let mut headers = Vec::from_iter(stored.headers());
    let start = headers.iter().rposition(|header| header.name == b"x-nixie")?;
    let marker = str::from_utf8(headers[start].value?).ok()?;
    let property = |name| marker.split(',').find_map(|pair| pair.strip_prefix(name));
    matches!(property("kind=")?, "retry" | "redrive").then_some(())?;
    (property("version=")? == "1" && property("topic=")? == topic).then_some(())?;
    headers.drain(start..=start + property("count=")?.parse::<usize>().ok()?);
    Some(Content::new(stored.key(), stored.value(), headers))
}
