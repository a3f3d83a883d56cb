//! Writes a quarantined dead letter's overflow chunks again, so that they last as long as its new copy.

use std::time::Instant;

use super::WRITE_TIMEOUT;
use crate::dlt::batch::plan::BatchPlan;
use crate::dlt::{DltError, LetterStates, OriginalFetcher, Result};
use crate::kafka::Producer;

/// This comes before any dead letter is claimed, since chunks that nothing needs do no harm.
pub fn copy_chunks(states: &LetterStates, plan: &BatchPlan) -> Result<()> {
    let context = &states.context;
    let mut originals = OriginalFetcher::new(context);
    let producer = Producer::new(context.cluster.settings(), None, None);
    for (selected, _) in plan.outgoing() {
        let mut sent = Vec::new();
        originals.each_chunk(&selected.letter(states), |at, chunk| {
            sent.push((at.topic.to_string(), producer.send_to(&at.topic, at.partition, chunk)));
        })?;
        let deadline = Instant::now() + WRITE_TIMEOUT;
        for (topic, delivery) in sent {
            match delivery.wait_until(deadline) {
                Some(Ok(_)) => {}
                Some(Err(error)) => return Err(DltError::WriteFailed { topic, error }),
                None => return Err(DltError::WriteTimeout { topic }),
            }
        }
    }
    Ok(())
}
