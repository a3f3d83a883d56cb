//! What came of a batch.

use serde::Serialize;

use crate::dlt::DltError;

/// `stopped` is a [`DltError`] until a front end has worded it.
#[derive(Serialize)]
pub struct BatchOutcome<E = DltError> {
    pub batch: String,
    pub done_before: usize,
    pub left_out: usize,
    #[serde(flatten)]
    pub counts: BatchCounts,
    /// The service has refused them all again, maybe with answers that it stored under their idempotency keys.
    #[serde(skip)]
    pub may_be_replayed: bool,
    /// This says why the run ended early.
    pub stopped: Option<E>,
}

#[derive(Default, Serialize)]
pub struct BatchCounts {
    pub done: usize,
    /// Another run acted on these first.
    pub taken: usize,
    /// These wait behind an earlier dead letter of their key, which is not known to be sent.
    pub held_back: usize,
    pub refused: usize,
    pub uncertain: usize,
    pub not_reached: usize,
    pub parked_again: usize,
}

impl<E> BatchOutcome<E> {
    pub fn is_complete(&self) -> bool {
        let BatchCounts { held_back, refused, uncertain, not_reached, .. } = self.counts;
        [held_back, refused, uncertain, not_reached, self.left_out] == [0; 5] && self.stopped.is_none()
    }

    pub fn worded(self, describe: impl FnOnce(&E) -> String) -> BatchOutcome<String> {
        let Self { batch, done_before, left_out, counts, may_be_replayed, stopped } = self;
        BatchOutcome { batch, done_before, left_out, counts, may_be_replayed, stopped: stopped.as_ref().map(describe) }
    }
}
