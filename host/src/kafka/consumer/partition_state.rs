//! Where each of a member's partitions stands, from the group's offer until its revoke.

use std::time::Instant;

pub enum PartitionState {
    /// The group has given it, and waits until the member has found where to start.
    Offered,
    Assigned,
    /// The broker has refused the fetch position, so nothing is read until a new one is found.
    PositionRefused {
        /// `None` if the partition had no position yet.
        position: Option<i64>,
        /// The partition that has waited longest is looked at first.
        since: Instant,
    },
    /// Its topic was recreated, and the route does not know yet. Until it does, its commits are for the old topic.
    Recreated {
        once_confirmed: Box<PartitionState>,
    },
    /// Its topic was recreated under `out_of_range = "hold"`. It stays paused, and what comes for it is dropped.
    Held,
}

impl PartitionState {
    pub fn is_held(&self) -> bool {
        match self {
            Self::Recreated { once_confirmed } => once_confirmed.is_held(),
            other => matches!(other, Self::Held),
        }
    }

    pub fn refuse_position(&mut self, position: Option<i64>) {
        match self {
            Self::Assigned | Self::PositionRefused { .. } => {
                *self = Self::PositionRefused { position, since: Instant::now() };
            }
            Self::Recreated { once_confirmed } => once_confirmed.refuse_position(position),
            Self::Offered | Self::Held => {}
        }
    }

    pub fn confirm_recreation(&mut self) {
        if let Self::Recreated { once_confirmed } = self {
            *self = std::mem::replace(once_confirmed, Self::Assigned);
        }
    }
}

#[test]
fn a_position_that_is_refused_during_a_recreation_waits_for_the_route() {
    let mut state = PartitionState::Recreated { once_confirmed: Box::new(PartitionState::Assigned) };
    state.refuse_position(Some(0));
    assert!(matches!(state, PartitionState::Recreated { .. }));
    state.confirm_recreation();
    assert!(matches!(state, PartitionState::PositionRefused { position: Some(0), .. }));
}
