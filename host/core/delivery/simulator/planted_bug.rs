//! Bugs that are planted between the machine and its world, to show that the checkers notice each broken rule.

use super::violation::Violation;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    TrustsUnsentDeadLetters,
    CallsOutageADefect,
    IgnoresOrder,
    ForgetsFailedWrites,
    DrainsWithNoDeadline,
    KeepsAbandonedWrites,
    DropsResentWrites,
    ReversesResentWrites,
    SkipsRecommits,
    TrustsCommitsAfterStall,
    KeepsFloodHoldToItself,
    IgnoresFloodHoldOfOthers,
    KeepsFloodHoldAfterSwap,
    ClassifiesOutsideLimits,
    WaitsOnWallClock,
    TrustsUnsentCopies,
    TrustsFailedCheckpoints,
    LoadsNothingWithoutPointer,
    ClaimsOnlyWhenItWrites,
    ReadsInboxFromItsEnd,
    RunsPastFailureInBatch,
    SettlesWholeBatch,
}

/// Some run among the first must break the promise that `is_expected` names.
#[track_caller]
fn assert_caught(bug: Bug, is_expected: fn(&Violation) -> bool) {
    let is_caught = (0..400).any(|seed| super::run(seed, Some(bug)).is_err_and(|violation| is_expected(&violation)));
    assert!(is_caught, "{bug:?} went unnoticed");
}

#[test]
fn committing_before_the_dead_letter_is_acknowledged_is_caught() {
    assert_caught(Bug::TrustsUnsentDeadLetters, |it| matches!(it, Violation::CommittedUnsettled { .. }));
}

#[test]
fn blaming_records_for_an_outage_is_caught() {
    assert_caught(Bug::CallsOutageADefect, |it| matches!(it, Violation::WrongOutcome { .. }));
}

#[test]
fn ignoring_keys_is_caught() {
    assert_caught(Bug::IgnoresOrder, |it| matches!(it, Violation::CallOutOfOrder { .. }));
}

#[test]
fn forgetting_a_failed_write_is_caught() {
    assert_caught(Bug::ForgetsFailedWrites, |it| matches!(it, Violation::NeverSettled { .. }));
}

#[test]
fn a_drain_with_no_deadline_is_caught() {
    assert_caught(Bug::DrainsWithNoDeadline, |it| matches!(it, Violation::DrainOverdue));
}

#[test]
fn not_abandoning_the_writes_of_a_released_partition_is_caught() {
    assert_caught(Bug::KeepsAbandonedWrites, |it| matches!(it, Violation::WriteLandedAfterRelease { .. }));
}

#[test]
fn not_resending_abandoned_writes_is_caught() {
    assert_caught(Bug::DropsResentWrites, |it| matches!(it, Violation::NeverSettled { .. }));
}

#[test]
fn resending_abandoned_writes_out_of_order_is_caught() {
    assert_caught(Bug::ReversesResentWrites, |it| matches!(it, Violation::OutputOutOfOrder { .. }));
}

#[test]
fn leaving_a_late_commit_in_place_is_caught() {
    assert_caught(Bug::SkipsRecommits, |it| matches!(it, Violation::LateCommitNotRepaired { .. }));
}

#[test]
fn calling_after_a_stall_with_no_word_from_the_broker_is_caught() {
    assert_caught(Bug::TrustsCommitsAfterStall, |it| matches!(it, Violation::CalledAfterFence { .. }));
}

#[test]
fn not_publishing_a_flood_hold_is_caught() {
    assert_caught(Bug::KeepsFloodHoldToItself, |it| matches!(it, Violation::FloodHoldNotPublished));
}

#[test]
fn ignoring_the_flood_hold_of_another_instance_is_caught() {
    assert_caught(Bug::IgnoresFloodHoldOfOthers, |it| matches!(it, Violation::CalledDuringFloodHold));
}

#[test]
fn a_flood_hold_that_outlasts_a_swap_is_caught() {
    assert_caught(Bug::KeepsFloodHoldAfterSwap, |it| matches!(it, Violation::FloodHoldOutlastedSwap));
}

#[test]
fn classifying_a_refused_output_outside_the_limits_is_caught() {
    assert_caught(Bug::ClassifiesOutsideLimits, |it| matches!(it, Violation::TooManyCalls));
}

#[test]
fn waiting_on_the_wall_clock_is_caught() {
    assert_caught(Bug::WaitsOnWallClock, |it| matches!(it, Violation::DrainOverdue | Violation::NeverSettled { .. }));
}

#[test]
fn committing_before_a_follower_is_acknowledged_is_caught() {
    assert_caught(Bug::TrustsUnsentCopies, |it| matches!(it, Violation::CommittedUnsettled { .. }));
}

#[test]
fn pointing_to_a_checkpoint_that_was_not_stored_is_caught() {
    assert_caught(Bug::TrustsFailedCheckpoints, |it| matches!(it, Violation::CheckpointMissing { .. }));
}

#[test]
fn forgetting_the_waiting_records_after_a_reset_is_caught() {
    assert_caught(Bug::LoadsNothingWithoutPointer, |it| matches!(it, Violation::CommittedUnsettled { .. }));
}

#[test]
fn taking_over_with_no_claim_is_caught() {
    assert_caught(Bug::ClaimsOnlyWhenItWrites, |it| {
        matches!(it, Violation::CommittedUnsettled { .. } | Violation::CheckpointMissing { .. })
    });
}

#[test]
fn passing_over_the_redrives_from_before_a_takeover_is_caught() {
    assert_caught(Bug::ReadsInboxFromItsEnd, |it| matches!(it, Violation::CommittedUnsettled { .. }));
}

#[test]
fn running_a_key_past_its_failure_in_a_batch_is_caught() {
    assert_caught(Bug::RunsPastFailureInBatch, |it| matches!(it, Violation::OutOfOrderInBatch { .. }));
}

#[test]
fn settling_the_records_that_a_batch_left_out_is_caught() {
    assert_caught(Bug::SettlesWholeBatch, |it| matches!(it, Violation::CommittedUnsettled { .. }));
}
